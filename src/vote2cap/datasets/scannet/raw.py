"""Reader for a scene directory in ScanNet's raw layout."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vote2cap.data.classes import NYU40_WITHOUT_BOX
from vote2cap.data.delimited import parse_integer, read_table
from vote2cap.data.mesh import read_ply
from vote2cap.data.scan import Scan, transform_points
from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.data.scene import Objects, compute_boxes_by_label
from vote2cap.errors import InputError
from vote2cap.files import MAX_TEXT_BYTES, check_file, read_json, read_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelMap:
    """The mapping from raw labels to NYU40 ids in scannetv2-labels.combined.tsv."""

    path: Path
    nyu40_by_label: dict[str, str]  # unparsed, so that only the labels in use are validated

    @classmethod
    def from_file(cls, path: Path) -> "LabelMap":
        rows = read_table(path, ("raw_category", "nyu40id"))
        return cls(path, {row["raw_category"].lower(): row["nyu40id"] for _, row in rows})

    def get_nyu40_id(self, label: str, scene: str) -> int:
        text = self.nyu40_by_label.get(label.strip().lower())
        if not text:
            problem = "is missing from" if text is None else "has a blank nyu40id in"
            raise InputError(f"{scene}: the label {label!r} {problem} {self.path}")
        location = f"{scene}: the nyu40id of {label!r} in {self.path}"
        nyu40_id = parse_integer(text, location)
        if nyu40_id > 40:
            raise InputError(f"{location} must be at most 40; got {nyu40_id}")
        return nyu40_id


class SegmentGroup(NamedTuple):
    """An entry of `segGroups`: the mesh segments of one annotated object."""

    object_id: int
    label: str
    segments: frozenset[int]


def read_scan(directory: Path, label_map: LabelMap) -> Scan:
    """Read and align the mesh in the scene `directory`, and compute boxes if it is annotated."""
    files = ScanFiles.from_directory(directory)
    mesh = read_ply(files.mesh)
    is_annotated = files.groups.exists() or files.segments.exists()
    alignment = read_alignment(files.info)
    if alignment is None:
        alignment = np.eye(4)
        if is_annotated:
            log.warning("%s: no axisAlignment, so boxes are aligned to the mesh's axes", files.info)
    xyz = transform_points(mesh.xyz, alignment).astype(np.float32)

    groups, aliases = _deduplicate_groups(read_segment_groups(files.groups) if is_annotated else [])
    if aliases:
        log.warning(
            "%s: %d duplicate segGroups; keeping the first objectId", directory.name, len(aliases)
        )
    ids, nyu40, labels = _collect_labels(groups, label_map, directory.name)
    vertex_object = np.full(len(xyz), -1)
    if is_annotated:
        vertex_object = _assign_vertices(groups, ids, files, len(xyz))
    boxes = compute_boxes_by_label(xyz, vertex_object, len(ids))
    objects, box_indices = build_objects(boxes, ids, nyu40, labels)
    objects = replace(objects, aliases=aliases)
    vertex_nyu40 = np.append(nyu40, 0)[vertex_object]
    return Scan(mesh, alignment, xyz, objects, box_indices[vertex_object], vertex_nyu40)


def read_object_metadata(directory: Path, label_map: LabelMap) -> Objects:
    """Return the object ids and labels in `directory`, with zero boxes; the mesh is not read."""
    files = ScanFiles.from_directory(directory)
    read_alignment(files.info)
    check_file(files.segments, MAX_TEXT_BYTES)
    groups, aliases = _deduplicate_groups(read_segment_groups(files.groups))
    ids, nyu40, labels = _collect_labels(groups, label_map, directory.name)
    objects, _ = build_objects(np.zeros((len(ids), 6)), ids, nyu40, labels)
    return replace(objects, aliases=aliases)


def build_objects(
    boxes: np.ndarray, ids: np.ndarray, nyu40: np.ndarray, labels: Sequence[str]
) -> tuple[Objects, np.ndarray]:
    """Build `Objects` from K instances, dropping NaN boxes and the classes in NYU40_WITHOUT_BOX.

    Also returns [K + 1] indices: each instance's new index or -1, and a final -1, so that
    indexing with -1 yields -1.
    """
    is_structural = np.isin(nyu40, list(NYU40_WITHOUT_BOX))
    keep = ~np.isnan(boxes[:, 0]) & ~is_structural
    objects = Objects.from_nyu40(boxes[keep], ids[keep], nyu40[keep], list(compress(labels, keep)))
    box_indices = np.append(np.where(keep, keep.cumsum() - 1, -1), -1).astype(np.int32)
    return replace(objects, unboxed=tuple(compress(labels, is_structural))), box_indices


def _collect_labels(
    groups: list[SegmentGroup], label_map: LabelMap, scene: str
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the sorted object ids of `groups`, with their NYU40 ids and labels."""
    label_by_id = dict(sorted({group.object_id: group.label for group in groups}.items()))
    labels = list(label_by_id.values())
    nyu40 = [label_map.get_nyu40_id(label, scene) for label in labels]
    return np.array(list(label_by_id), np.int64), np.array(nyu40, np.int64), labels


def read_alignment(path: Path) -> np.ndarray | None:
    """Return `axisAlignment` [4, 4] from SCENE.txt, or None if the file or the key is absent."""
    text = read_text(path) if path.is_file() and path.stat().st_size else ""
    match = re.search(r"^\s*axisAlignment\s*[=:]?(.*)", text, re.IGNORECASE | re.MULTILINE)
    if match is None:
        return None
    try:
        matrix = np.array([float(number) for number in match[1].split()]).reshape(4, 4)
    except ValueError:
        raise InputError(f"{path}: axisAlignment must be 16 floats: {match[1]!r}") from None
    if not (np.isfinite(matrix).all() and np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4)):
        raise InputError(f"{path}: axisAlignment must be finite, row-major, and end in 0 0 0 1")
    if abs(np.linalg.det(matrix)) < 1e-12:
        raise InputError(f"{path}: axisAlignment is a singular matrix: {matrix.tolist()}")
    return matrix


def read_segment_groups(path: Path) -> list[SegmentGroup]:
    content = read_json(path)
    try:
        return [
            SegmentGroup(
                parse_integer(group["objectId"], f"{path}: objectId"),
                str(group["label"]),
                frozenset(map(int, group.get("segments") or ())),
            )
            for group in content["segGroups"]
        ]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path}: expected segGroups with objectId, label and segments") from None


def _deduplicate_groups(groups: list[SegmentGroup]) -> tuple[list[SegmentGroup], dict[int, int]]:
    """Return the unique, non-empty `groups`, and a map from duplicate ids to canonical ids."""
    unique_groups: dict[tuple[str, frozenset[int]], SegmentGroup] = {}
    aliases = {}
    for group in groups:
        if group.segments:
            original = unique_groups.setdefault((group.label, group.segments), group)
            if original.object_id != group.object_id:
                aliases[group.object_id] = original.object_id
    return list(unique_groups.values()), aliases


def _assign_vertices(
    groups: list[SegmentGroup], ids: np.ndarray, files: ScanFiles, vertex_count: int
) -> np.ndarray:
    """Return each vertex's index into `ids`, or -1. A shared segment belongs to the later group."""
    vertex_segment = read_segment_ids(files.segments, files.mesh, vertex_count)
    index_by_id = {object_id: index for index, object_id in enumerate(ids.tolist())}
    index_by_segment = {s: index_by_id[group.object_id] for group in groups for s in group.segments}
    segments, inverse = np.unique(vertex_segment, return_inverse=True)
    return np.array([index_by_segment.get(s, -1) for s in segments.tolist()])[inverse]


def read_segment_ids(path: Path, mesh_path: Path, vertex_count: int) -> np.ndarray:
    """Return the segment id of each vertex, from `segIndices` in the JSON file `path`."""
    content = read_json(path)
    try:
        ids = np.fromiter(content["segIndices"], np.int64)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path}: segIndices must be a list of integers") from None
    if len(ids) != vertex_count:
        raise InputError(
            f"{path} has {len(ids):,} segIndices, but {mesh_path} has {vertex_count:,} vertices"
        )
    return ids
