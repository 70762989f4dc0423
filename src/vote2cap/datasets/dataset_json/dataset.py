"""A custom data set: scan files, and a dataset.json with their boxes, classes and captions."""

import logging
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from vote2cap.data.annotations import Caption
from vote2cap.data.mesh import Mesh
from vote2cap.data.proposals import to_colour_array
from vote2cap.data.scan import Scan, transform_points
from vote2cap.data.scene import Objects
from vote2cap.datasets.base import DataSet
from vote2cap.datasets.config import DataConfig
from vote2cap.datasets.dataset_json.boxes import AnnotationFrame
from vote2cap.datasets.dataset_json.schema import Manifest, SceneAnnotation, read_manifest
from vote2cap.digests import Files
from vote2cap.errors import InputError
from vote2cap.geometry.boxes import find_points_in_box
from vote2cap.scans.paths import find_point_file, get_default_up_axis, list_scan_files
from vote2cap.utils.progress import format_truncated_list

log = logging.getLogger(__name__)

MANIFEST_NAME = "dataset.json"
_BOX_MARGIN = 0.05  # metres


class DatasetJson(DataSet):
    def __init__(self, config: DataConfig, root: Path, manifest_name: str = MANIFEST_NAME) -> None:
        super().__init__(config, root)
        self.manifest_path = root / manifest_name

    @property
    def name(self) -> str:
        return self._manifest.name

    def listings(self) -> list[Path]:
        return [self.manifest_path]

    def listed(self) -> dict[str, list[str]]:
        scenes = self._manifest.scenes
        return {split: [s.name for s in scenes if s.split == split] for split in ("train", "val")}

    def names(self) -> list[str]:
        return sorted(self._scenes.keys() - set(self.raw.exclude))

    def files(self, scene: str) -> Files:
        file = self._scenes[scene].file
        return Files(list_scan_files(self.root / file) if file else [], file or "")

    def get_point_file(self, scene: str) -> Path | None:
        file = self._scenes[scene].file
        return find_point_file(self.root / file) if file else None

    def recipe(self, scene: str) -> object:
        entry = self._scenes[scene]
        boxes = [(obj.label, obj.center, obj.size, obj.heading) for obj in entry.objects]
        colours = [obj.colour for obj in entry.objects]
        proposals = list(map(asdict, entry.proposals or ()))
        classes = self._manifest.classes
        return boxes, (colours, proposals), entry.proposals is None, entry.units, entry.up, classes

    def captions(self, caption_set: str) -> Iterator[Caption]:
        for scene in self._manifest.scenes:
            for object_id, obj in enumerate(scene.objects):
                for index, (caption, tokens) in enumerate(zip(obj.captions, obj.tokens)):
                    text = caption if isinstance(caption, str) else " ".join(caption)
                    yield Caption(
                        scene.name, object_id, obj.label, str(index), text, tokens, scene.split
                    )

    def scenes_with_proposals(self) -> set[str]:
        return {name for name, scene in self._scenes.items() if scene.proposals is not None}

    def scenes_without_points(self) -> set[str]:
        return {name for name, scene in self._scenes.items() if not scene.file}

    def objects(self, scene: str) -> Objects:
        annotations = self._scenes[scene].objects
        labels, colours = [obj.label for obj in annotations], [obj.colour for obj in annotations]
        boxes = self._compute_annotation_frame(scene).compute_boxes(annotations)
        objects = Objects.of(boxes, labels, self._manifest.classes)
        return replace(objects, colours=to_colour_array(colours)) if any(colours) else objects

    def outline(self, scene: str) -> Objects:
        return self.read(scene).objects

    def alignment(self, scene: str) -> np.ndarray:
        return self._compute_annotation_frame(scene).alignment

    def described(self, path: Path) -> tuple[str, np.ndarray | None]:
        """Return the scene name and alignment for `path`, matched to `file` by path suffix."""
        files = {name: Path(s.file).parts for name, s in self._scenes.items() if s.file}
        for length in range(1, len(path.parts) + 1):
            suffix = path.parts[-length:]
            matches = [name for name, parts in files.items() if parts[-length:] == suffix]
            if len(matches) == 1:
                return matches[0], self.alignment(matches[0])
        return super().described(path)

    def read(self, scene: str) -> Scan:
        entry, frame = self._scenes[scene], self._compute_annotation_frame(scene)
        if entry.file:
            mesh = self._read_mesh(entry, frame)
        else:
            mesh = Mesh(np.empty((0, 3), np.float32), None, None, np.empty((0, 3), np.int32))
        scan = Scan.from_boxes(mesh, self.objects(scene), frame.alignment)
        if entry.file:
            _check_boxes_contain_points(scan, f"{self.manifest_path}: scene {scene}")
        if entry.proposals is None:
            return scan
        return scan._replace(proposals=frame.to_proposals(entry.proposals))

    def _read_mesh(self, entry: SceneAnnotation, frame: AnnotationFrame) -> Mesh:
        """Read the scan without its outliers, and validate `entry.units` and `entry.up`."""
        from vote2cap.geometry.outliers import select_inliers
        from vote2cap.scans.alignment import estimate_alignment
        from vote2cap.scans.reading import read_any
        from vote2cap.scans.tiling import fix_face_orientation

        path = self.root / str(entry.file)
        try:
            mesh = read_any(path)
            estimate_alignment(
                mesh.xyz, path, entry.units, entry.up, get_default_up_axis(path), auto_correct=False
            )
        except InputError as error:
            # Rewrite hints as keys of dataset.json: `--units cm` becomes `"units": "cm"`.
            cause = re.sub(r"--(units|up)[ =](-?[a-z]+)", r'"\1": "\2"', str(error))
            raise InputError(f"{self.manifest_path}: scene {entry.name}: {cause}") from None
        aligned_xyz = transform_points(mesh.xyz, frame.alignment)
        mesh = fix_face_orientation(mesh, aligned_xyz[:, 2], frame.up_rotation[2])
        return _select_points(mesh, select_inliers(aligned_xyz.astype(np.float32)))

    def _compute_annotation_frame(self, scene: str) -> AnnotationFrame:
        """Return the annotation frame of `scene`, from its proposals or else from its objects.

        Proposals take precedence so that no ground truth leaks into them.
        """
        entry = self._scenes[scene]
        up = entry.up or get_default_up_axis(Path(entry.file or ""))
        return AnnotationFrame.from_objects(entry.proposals or entry.objects, up, entry.units)

    @cached_property
    def _manifest(self) -> Manifest:
        return read_manifest(self.manifest_path)

    @cached_property
    def _scenes(self) -> dict[str, SceneAnnotation]:
        return {scene.name: scene for scene in self._manifest.scenes}


def _select_points(mesh: Mesh, indices: np.ndarray) -> Mesh:
    """Return the vertices at `indices` as a point cloud, with normals from the full mesh."""
    from vote2cap.data.normals import compute_vertex_normals

    if len(indices) == len(mesh.xyz):
        return mesh
    normal = compute_vertex_normals(mesh, indices)[0] if mesh.has_normals else None
    rgb = None if mesh.rgb is None else mesh.rgb[indices]
    flat_axis = None if mesh.flat_axis is None else mesh.flat_axis[indices]
    return Mesh(mesh.xyz[indices], rgb, normal, mesh.triangles[:0], flat_axis)


def _check_boxes_contain_points(scan: Scan, location: str) -> None:
    """Raise InputError if most boxes of `scan` contain no points; warn if only some are empty."""
    xyz_columns, objects = np.ascontiguousarray(scan.xyz.T), scan.objects
    empty_boxes = [
        f"object {index} ({objects.labels[index]})"
        for index, box in enumerate(objects.boxes)
        if not len(find_points_in_box(xyz_columns, box, _BOX_MARGIN))
    ]
    message = f"{location}: no scan point is inside the box of {format_truncated_list(empty_boxes)}"
    if 2 * len(empty_boxes) > len(objects.boxes):
        raise InputError(f"{message}. Boxes must be in the frame and units of the scan file")
    if empty_boxes:
        log.warning("%s", message)
