"""Detection of the storage layout of a directory of ScanNet scans."""

from pathlib import Path

from vote2cap.datasets.base import Scans
from vote2cap.datasets.scannet.arrays import ArrayScans
from vote2cap.datasets.scannet.meshes import MeshScans
from vote2cap.datasets.scannet.pointcept import PointceptScans


def open_scans(
    directory: Path,
    labels_path: Path | None = None,
    boxes_directory: Path | None = None,
    require_annotation: bool = False,
) -> Scans:
    """Return a `Scans` reader for the layout of `directory`, defaulting to `MeshScans`.

    Only raw meshes use `labels_path` and `require_annotation`, and only arrays `boxes_directory`.
    """
    if any(directory.glob("*_vert.npy")) or any(directory.glob("*_bbox.npy")):
        return ArrayScans(directory, boxes_directory)
    prefixes = "", "*/", "train/*/", "val/*/"
    if any(any(directory.glob(f"{prefix}coord.npy")) for prefix in prefixes):
        return PointceptScans(directory)
    return MeshScans(directory, labels_path, require_annotation)
