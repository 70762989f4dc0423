"""Reader for ScanNet++: ROOT/splits/*.txt, and ROOT/data/SCENE/scans/."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vote2cap.data.mesh import read_ply
from vote2cap.data.scan import Scan, transform_points
from vote2cap.data.scannet_paths import read_scene_list
from vote2cap.data.scene import Objects
from vote2cap.datasets.scannet.raw import read_segment_groups, read_segment_ids
from vote2cap.geometry.boxes import compute_bounding_box

_OTHER_PROP = 40  # the NYU40 id of objects that have no class of their own
_IGNORED_LABELS = {"wall", "floor", "ceiling", "split", "remove"}


class ScanNetPPFiles(NamedTuple):
    mesh: Path
    segments: Path
    groups: Path

    @classmethod
    def from_directory(cls, directory: Path) -> "ScanNetPPFiles":
        names = "mesh_aligned_0.05.ply", "segments.json", "segments_anno.json"
        return cls(*(directory / "scans" / name for name in names))


def list_split_directories(split_file: Path) -> list[Path]:
    """Return the directory of each scene in `split_file`, which is ROOT/splits/SPLIT.txt."""
    return [split_file.parent.parent / "data" / name for name in read_scene_list(split_file)]


def read_scannetpp(directory: Path, compute_alignment: Callable[[np.ndarray], np.ndarray]) -> Scan:
    """Read the ScanNet++ scene in `directory`. Objects may share vertices.

    `compute_alignment` maps the vertices [N, 3] to the alignment [4, 4].
    """
    files = ScanNetPPFiles.from_directory(directory)
    mesh, boxes, groups = read_ply(files.mesh), list[np.ndarray](), []
    alignment = compute_alignment(mesh.xyz)
    xyz = transform_points(mesh.xyz, alignment).astype(np.float32)
    vertex_box = np.full(len(mesh.xyz), -1, np.int32)
    if files.groups.exists():
        vertex_segment = read_segment_ids(files.segments, files.mesh, len(mesh.xyz))
        order = vertex_segment.argsort(kind="stable")
        for group in read_segment_groups(files.groups):
            segment_ids = np.fromiter(group.segments, np.int64)
            starts = vertex_segment.searchsorted(segment_ids, "left", order)
            counts = vertex_segment.searchsorted(segment_ids, "right", order) - starts
            # Concatenate order[start : start + count] over the segments, without a Python loop.
            offsets = (starts - counts.cumsum() + counts).repeat(counts)
            indices = order[np.arange(counts.sum()) + offsets]
            if len(indices) and group.label.strip().lower() not in _IGNORED_LABELS:
                vertex_box[indices] = len(boxes)
                boxes.append(compute_bounding_box(xyz[indices]))
                groups.append(group)
    object_ids, labels = [group.object_id for group in groups], [group.label for group in groups]
    objects = Objects.from_nyu40(boxes, object_ids, [_OTHER_PROP] * len(groups), labels)
    return Scan(mesh, alignment, xyz, objects, vertex_box, np.where(vertex_box < 0, 0, _OTHER_PROP))
