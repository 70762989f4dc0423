"""Reader for Pointcept's ScanNet layout: SPLIT/SCENE/{coord,color,normal,segment20,instance}.npy

The arrays contain every vertex, unaligned, and no boxes.
"""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from vote2cap.data.classes import NYU40, OTHERS, SCANNET_CLASSES
from vote2cap.data.scan import Scan, transform_points
from vote2cap.datasets.base import Scans
from vote2cap.datasets.scannet.arrays import compute_instances, find_indices, read_point_labels
from vote2cap.datasets.scannet.meshes import SidecarFiles
from vote2cap.datasets.scannet.raw import build_objects
from vote2cap.digests import Files

log = logging.getLogger(__name__)

_ARRAY_NAMES = ("coord", "color", "normal", "segment20", "segment200", "instance")
# The last entry is for -1, which Pointcept assigns to points outside the 20 classes.
_SEGMENT20_CLASSES = ("wall", "floor", *SCANNET_CLASSES[:-1], "other furniture", OTHERS)
_SEGMENT200_CEILING = 35


@dataclass
class PointceptScans(Scans):
    directory: Path  # contains splits, scenes, or the arrays of one scene
    _has_warned: bool = field(default=False, init=False, compare=False, repr=False)

    def names(self) -> list[str]:
        return sorted(self._scene_directories)

    def files(self, scene: str) -> Files:
        arrays = [self._get_scene_directory(scene) / f"{name}.npy" for name in _ARRAY_NAMES]
        return Files([*arrays, *self._get_sidecars(scene).list_paths()], "pointcept")

    def get_point_file(self, scene: str) -> Path:
        return self._get_scene_directory(scene) / "coord.npy"

    def read(self, scene: str) -> Scan:
        from vote2cap.scans.alignment import estimate_alignment
        from vote2cap.scans.reading import read_pointcept

        directory, sidecars = self._get_scene_directory(scene), self._get_sidecars(scene)
        mesh, alignment = read_pointcept(directory), sidecars.read_alignment()
        if alignment is None:
            self._log_alignment_warning_once()
            alignment = estimate_alignment(mesh.xyz, directory, "m", "z", checked=False).to_matrix()
        xyz = transform_points(mesh.xyz, alignment).astype(np.float32)
        point_ids, point_nyu40 = np.full(len(xyz), -1), np.zeros(len(xyz), np.int64)
        if (directory / "instance.npy").exists() or directory.parent.name in ("train", "val"):
            point_ids = read_point_labels(directory / "instance.npy", len(xyz))
            point_nyu40 = np.where(point_ids >= 0, _read_nyu40_ids(directory, len(xyz)), 0)
        boxes, ids, nyu40 = compute_instances(xyz, point_ids, point_nyu40)
        objects, box_indices = build_objects(boxes, ids, nyu40, sidecars.read_labels(ids, nyu40))
        vertex_box = box_indices[find_indices(point_ids, ids)]
        return Scan(mesh, alignment, xyz, objects, vertex_box, point_nyu40)

    def _get_scene_directory(self, scene: str) -> Path:
        return self._scene_directories.get(scene, self.directory / scene)

    def _get_sidecars(self, scene: str) -> SidecarFiles:
        return SidecarFiles.from_directory(self.directory, scene, self._get_scene_directory(scene))

    @cached_property
    def _scene_directories(self) -> dict[str, Path]:
        if (self.directory / "coord.npy").exists():
            return {self.directory.resolve().name: self.directory}
        paths = [*self.directory.glob("*/coord.npy"), *self.directory.glob("*/*/coord.npy")]
        return {path.parent.name: path.parent for path in paths}

    def _log_alignment_warning_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: without ScanNet's SCENE.txt the alignment is estimated, so boxes differ from "
                "those of published scores. Put scans/SCENE/SCENE.txt next to this directory.",
                self.directory,
            )


def _read_nyu40_ids(directory: Path, point_count: int) -> np.ndarray:
    """Return each point's NYU40 id from segment20.npy, and from segment200.npy for ceilings."""
    segment20 = read_point_labels(directory / "segment20.npy", point_count)
    segment200 = read_point_labels(directory / "segment200.npy", point_count)
    is_valid = (segment20 >= 0) & (segment20 < 20)
    nyu40 = np.array(list(map(NYU40.index, _SEGMENT20_CLASSES)))[np.where(is_valid, segment20, -1)]
    return np.where(segment200 == _SEGMENT200_CEILING, NYU40.index("ceiling"), nyu40)
