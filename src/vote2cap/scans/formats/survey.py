"""Readers for PCD, LAS, LAZ and E57, which use the libraries of the `formats` extra."""

from pathlib import Path

import numpy as np

from vote2cap.data.mesh import Mesh, unpack_rgb
from vote2cap.data.ply import MAX_VERTICES
from vote2cap.errors import InputError
from vote2cap.scans.formats.point_tables import build_point_cloud
from vote2cap.utils.imports import import_optional

_CHUNK_SIZE = 2**20  # points


def read_pcd(path: Path) -> Mesh:
    cloud = import_optional("pypcd4", "formats").PointCloud.from_path(path)
    fields = {name.lower(): np.atleast_1d(cloud.pc_data[name]) for name in cloud.fields}
    _check_declared_count(len(fields["x"]), cloud.points, path)
    packed_rgb = fields.get("rgb", fields.get("rgba"))
    rgb = _stack_fields(fields, "r", "g", "b") if packed_rgb is None else unpack_rgb(packed_rgb)
    normal = _stack_fields(fields, "normal_x", "normal_y", "normal_z")
    return build_point_cloud(np.stack([fields[axis] for axis in "xyz"], 1), rgb, normal, path)


def read_las(path: Path) -> Mesh:
    with import_optional("laspy", "formats").open(path) as reader:
        point_count = reader.header.point_count
        _check_point_count(point_count, path)
        has_colours = {"red", "green", "blue"} <= set(reader.header.point_format.dimension_names)
        names = ["x", "y", "z", "red", "green", "blue"] if has_colours else ["x", "y", "z"]
        chunks = [
            np.stack([chunk[name] for name in names], 1)
            for chunk in reader.chunk_iterator(_CHUNK_SIZE)
        ]
    rows = np.concatenate(chunks)
    _check_declared_count(len(rows), point_count, path)
    rgb = rows[:, 3:].astype(np.uint16) if has_colours else None
    return build_point_cloud(rows[:, :3], rgb, None, path)


def read_e57(path: Path) -> Mesh:
    """Return all scans in the E57 file `path` as one point cloud, with their poses applied."""
    with import_optional("pye57", "formats").E57(str(path)) as file:
        indices = range(file.scan_count)
        _check_point_count(sum(file.get_header(index).point_count for index in indices), path)
        scans = [file.read_scan(i, colors=True, ignore_missing_fields=True) for i in indices]
    common_names = set.intersection(*map(set, scans))
    fields = {name: np.concatenate([scan[name] for scan in scans]) for name in common_names}
    xyz = np.stack([fields[f"cartesian{axis}"] for axis in "XYZ"], 1)
    rgb = _stack_fields(fields, "colorRed", "colorGreen", "colorBlue")
    return build_point_cloud(xyz, rgb, None, path)


def _stack_fields(fields: dict[str, np.ndarray], *names: str) -> np.ndarray | None:
    """Stack the fields `names` as columns, or return None if one is missing."""
    return np.stack([fields[name] for name in names], 1) if fields.keys() >= set(names) else None


def _check_point_count(count: int, path: Path) -> None:
    if not 0 < count <= MAX_VERTICES:
        raise InputError(f"{path}: has {count:,} points; expected 1 to {MAX_VERTICES:,}")


def _check_declared_count(count: int, declared_count: int, path: Path) -> None:
    if count < declared_count:
        raise InputError(f"{path}: truncated: has {count:,} of {declared_count:,} declared points")
