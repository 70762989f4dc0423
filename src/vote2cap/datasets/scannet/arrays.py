"""Reader for the ScanNet .npy arrays of Vote2Cap-DETR, ScanRefer, VoteNet and MMDetection3D.

These layouts differ in whether `_vert` is aligned, and in whether boxes end in an object id.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vote2cap.data.classes import NYU40
from vote2cap.data.mesh import Mesh, to_uint8_colours
from vote2cap.data.scan import Scan, transform_points
from vote2cap.data.scene import Objects, compute_boxes_by_label
from vote2cap.data.splats import read_npy
from vote2cap.datasets.base import Scans
from vote2cap.datasets.scannet.meshes import SidecarFiles
from vote2cap.datasets.scannet.raw import build_objects
from vote2cap.digests import Files
from vote2cap.errors import InputError, MissingFileError

_ARRAY_NAMES = (
    "aligned_vert", "vert", "ins_label", "sem_label", "bbox", "axis_align_matrix", "aligned_bbox",
)  # fmt: skip
_FILE_NAME = re.compile(r"(\w[\w.-]*?)_(?:(?:un)?aligned_)?(?:vert|bbox)\.npy")
_TOLERANCE = 0.02  # metres
_MIN_FRACTION_IN_BOXES = 0.9


@dataclass
class ArrayScans(Scans):
    directory: Path
    boxes_directory: Path | None = None  # of SCENE_aligned_bbox.npy, if it is not `directory`

    def names(self) -> list[str]:
        matches = [m for path in self.directory.iterdir() if (m := _FILE_NAME.fullmatch(path.name))]
        with_points = {match[1] for match in matches if match[0].endswith("vert.npy")}
        return sorted(with_points or {match[1] for match in matches})

    def files(self, scene: str) -> Files:
        arrays = [self._get_path(scene, name) for name in _ARRAY_NAMES]
        return Files([*arrays, *self._get_sidecars(scene).list_paths()], "arrays")

    def get_point_file(self, scene: str) -> Path:
        has_aligned = self._has_array(scene, "aligned_vert")
        return self._get_path(scene, "aligned_vert" if has_aligned else "vert")

    def objects(self, scene: str) -> Objects:
        table = self._read_box_table(scene)
        has_ids = table.shape[1] == 8
        return self._build_objects(scene, table)[0] if has_ids else self.read(scene).objects

    def outline(self, scene: str) -> Objects:
        self._read_vertices(scene)  # only to validate them
        return self.objects(scene)

    def read(self, scene: str) -> Scan:
        vertices, xyz = self._read_vertices(scene)
        table, alignment = self._read_box_table(scene), self.alignment(scene)
        alignment_known, has_ids = alignment is not None, table.shape[1] == 8
        if alignment is None:
            alignment = np.eye(4)
        rgb = to_uint8_colours(vertices[:, 3:6]) if vertices.shape[1] > 3 else None
        normal = vertices[:, 6:9] if vertices.shape[1] > 6 else None
        unaligned_xyz = transform_points(xyz, np.linalg.inv(alignment)).astype(np.float32)
        mesh = Mesh(unaligned_xyz, rgb, normal, np.empty((0, 3), np.int32))
        if has_ids and not self._has_array(scene, "ins_label"):
            scan = Scan.from_boxes(mesh, self._build_objects(scene, table)[0], alignment)
            return scan._replace(alignment_known=alignment_known)

        point_ids = read_point_labels(self._get_path(scene, "ins_label"), len(xyz)) - 1
        semantic_path = self._get_path(scene, "sem_label")
        if not has_ids:
            point_nyu40 = read_point_labels(semantic_path, len(xyz))
            table = _assign_object_ids(table, *compute_instances(xyz, point_ids, point_nyu40))
        objects, box_indices = self._build_objects(scene, table)
        point_object = find_indices(point_ids, table[:, 7].astype(np.int64))
        is_labelled = point_object >= 0
        self._check_points_in_boxes(scene, xyz[is_labelled], table[point_object[is_labelled], :6])
        if semantic_path.exists():
            point_nyu40 = read_point_labels(semantic_path, len(xyz)).clip(0, len(NYU40) - 1)
        else:
            point_nyu40 = np.append(table[:, 6], 0).astype(np.int64)[point_object]
        vertex_box = box_indices[point_object]
        return Scan(mesh, alignment, xyz, objects, vertex_box, point_nyu40, alignment_known)

    def alignment(self, scene: str) -> np.ndarray | None:
        """Return the alignment matrix [4, 4] of `scene`, or None if it is unknown.

        Sources, in order: `axis_align_matrix`, a least-squares fit of `vert` to `aligned_vert`,
        and SCENE.txt.
        """
        matrix_path = self._get_path(scene, "axis_align_matrix")
        if matrix_path.exists():
            return _read_matrix(matrix_path, (4,), "a 4 x 4 matrix").astype(float)
        paths = self._get_path(scene, "vert"), self._get_path(scene, "aligned_vert")
        if not all(map(Path.exists, paths)):
            return self._get_sidecars(scene).read_alignment()
        unaligned, aligned = (_read_points(path)[:, :3].astype(float) for path in paths)
        if len(unaligned) == len(aligned):
            affine = np.linalg.lstsq(np.c_[unaligned, np.ones(len(unaligned))], aligned)[0].T
            alignment = np.vstack([affine.round(6), [0, 0, 0, 1]])  # ScanNet stores six decimals
            if abs(transform_points(unaligned, alignment) - aligned).max() < _TOLERANCE:
                return alignment
        raise InputError(f"{paths[0]} and {paths[1]} are not related by an affine transform")

    def described(self, path: Path) -> tuple[str, np.ndarray | None]:
        match = _FILE_NAME.fullmatch(path.name)
        if not match:
            return super().described(path)
        scene = match[1]
        is_votenet_layout = self._has_array(scene, "vert") and not (
            self._has_array(scene, "aligned_vert") or self._has_array(scene, "axis_align_matrix")
        )
        is_aligned = is_votenet_layout or path.name.endswith("_aligned_vert.npy")
        return scene, np.eye(4) if is_aligned else self.alignment(scene)

    def _get_path(self, scene: str, array_name: str) -> Path:
        if self.boxes_directory and array_name == "aligned_bbox":
            return self.boxes_directory / f"{scene}_{array_name}.npy"
        return self.directory / f"{scene}_{array_name}.npy"

    def _has_array(self, scene: str, array_name: str) -> bool:
        return self._get_path(scene, array_name).exists()

    def _get_sidecars(self, scene: str) -> SidecarFiles:
        return SidecarFiles.from_directory(self.directory, scene)

    def _read_vertices(self, scene: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the vertex array [N, 3, 6 or 9] of `scene` and its aligned coordinates [N, 3]."""
        vertices = _read_points(self.get_point_file(scene))
        xyz = vertices[:, :3]
        is_aligned = self._has_array(scene, "aligned_vert")
        if not is_aligned and self._has_array(scene, "axis_align_matrix"):
            xyz = transform_points(xyz, np.asarray(self.alignment(scene)))
        return vertices, np.ascontiguousarray(xyz, np.float32)

    def _read_box_table(self, scene: str) -> np.ndarray:
        """Return the boxes [K, 7 or 8]: centre, size, NYU40 id and optionally object id."""
        path, votenet_path = self._get_path(scene, "aligned_bbox"), self._get_path(scene, "bbox")
        expected = "boxes [K, 8] (centre, size, NYU40 id, object id), or [K, 7]"
        if not path.exists() and not self.boxes_directory and votenet_path.exists():
            if _read_matrix(votenet_path, (7, 8), expected).shape[1] == 8:
                raise MissingFileError(
                    f"{path}: no such file, and {votenet_path.name} is not aligned"
                )
            path = votenet_path
        table = _read_matrix(path, (7, 8), expected).astype(float)
        if not np.isin(table[:, 6], range(len(NYU40))).all():
            raise InputError(f"{path}: column index 6 must contain NYU40 ids, from 0 to 40")
        return table[table[:, 6] > 0]  # rows of zeros are placeholders for absent objects

    def _build_objects(self, scene: str, table: np.ndarray) -> tuple[Objects, np.ndarray]:
        ids, nyu40 = table[:, 7].astype(np.int64), table[:, 6].astype(np.int64)
        labels = self._get_sidecars(scene).read_labels(ids, nyu40)
        return build_objects(table[:, :6], ids, nyu40, labels)

    def _check_points_in_boxes(self, scene: str, xyz: np.ndarray, boxes: np.ndarray) -> None:
        """Raise InputError unless most points `xyz` [K, 3] are in their row of `boxes` [K, 6]."""
        is_inside = (abs(xyz - boxes[:, :3]) <= boxes[:, 3:] / 2 + _TOLERANCE).all(1)
        if len(is_inside) and is_inside.mean() < _MIN_FRACTION_IN_BOXES:
            raise InputError(
                f"{scene}: only {is_inside.mean():.0%} of the labelled points are in their boxes. "
                f"The arrays in {self.directory} are from different exports, or not aligned"
            )


def read_point_labels(path: Path, point_count: int) -> np.ndarray:
    """Read one integer label per point from `path`, as int64 [point_count]."""
    labels = read_npy(path)
    if labels.size != point_count:
        raise InputError(f"{path}: has {labels.size:,} labels for {point_count:,} points")
    return labels.astype(np.int64).ravel()


def find_indices(queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the index in `ids` of each element of `queries`, or -1 if it is absent."""
    index_by_id = {object_id: index for index, object_id in enumerate(ids.tolist())}
    unique_queries, inverse = np.unique(queries, return_inverse=True)
    return np.array([index_by_id.get(i, -1) for i in unique_queries.tolist()], np.int64)[inverse]


def compute_instances(
    xyz: np.ndarray, point_ids: np.ndarray, point_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each instance's bounding box, id and majority label. The id -1 means no instance."""
    ids, labels = np.unique(point_ids[point_ids >= 0]), np.unique(point_labels)
    point_object = find_indices(point_ids, ids)
    bins = (point_object * len(labels) + labels.searchsorted(point_labels))[point_object >= 0]
    votes = np.bincount(bins, minlength=len(ids) * len(labels)).reshape(len(ids), len(labels))
    return compute_boxes_by_label(xyz, point_object, len(ids)), ids, labels[votes.argmax(1)]


def _assign_object_ids(
    votenet_table: np.ndarray, instance_boxes: np.ndarray, ids: np.ndarray, nyu40: np.ndarray
) -> np.ndarray:
    """Match VoteNet's boxes [K, 7] to the nearest instances of their class, and return [M, 8].

    Unmatched instances keep their `instance_boxes`, and unmatched boxes get new ids.
    """
    from scipy.optimize import linear_sum_assignment

    table = np.c_[instance_boxes, nyu40.clip(0, len(NYU40) - 1), ids]
    distances = abs(votenet_table[:, None, :6] - instance_boxes).sum(-1)
    rows, columns = linear_sum_assignment(distances + 1e3 * (votenet_table[:, 6:] != nyu40))
    is_same_class = votenet_table[rows, 6] == nyu40[columns]
    rows, columns = rows[is_same_class], columns[is_same_class]
    table[columns, :6] = votenet_table[rows, :6]
    unmatched = np.delete(votenet_table, rows, 0)  # subsampling removed all their points
    return np.r_[table, np.c_[unmatched, ids.max(initial=-1) + 1 + np.arange(len(unmatched))]]


def _read_points(path: Path) -> np.ndarray:
    points = _read_matrix(path, (3, 6, 9), "xyz, colour and optionally normals: [N, 6 or 9]")
    if not len(points):
        raise InputError(f"{path}: has no points")
    return points


def _read_matrix(path: Path, column_counts: tuple[int, ...], expected: str) -> np.ndarray:
    """Read a finite 2D array from `path`, with a column count in `column_counts`.

    `expected` describes the required shape in the error message.
    """
    values = read_npy(path)
    if values.ndim != 2 or values.shape[1] not in column_counts:
        raise InputError(f"{path}: has shape {list(values.shape)}; expected {expected}")
    if not np.isfinite(values).all():
        raise InputError(f"{path}: contains NaN or infinite values")
    return values
