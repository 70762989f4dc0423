"""Reading of points, with any colours and normals, from every supported scan format."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from vote2cap.data.mesh import Mesh, scene_to_point_cloud
from vote2cap.data.ply import MAX_BYTES, read_elements
from vote2cap.data.splats import Splats, parse_splats, read_npy, read_scenesplat, read_splat
from vote2cap.data.store import read_points
from vote2cap.errors import InputError
from vote2cap.files import check_file
from vote2cap.scans.formats.gltf import read_gltf_submeshes
from vote2cap.scans.formats.materials import merge_submeshes
from vote2cap.scans.formats.ply_obj import parse_ply_submeshes, read_obj_submeshes
from vote2cap.scans.formats.point_tables import (
    build_point_cloud,
    parse_point_array,
    read_npz,
    read_raw_floats,
    read_text_cloud,
)
from vote2cap.scans.formats.survey import read_e57, read_las, read_pcd
from vote2cap.scans.paths import SUPPORTED_FORMATS, get_mesh_candidates

_MIN_POINTS = 100
_CONVERSION_HINTS = {
    ".usdz": "export it as GLB or OBJ, from the scanning app or from Blender",
    ".spz": "export it as PLY, from the scanning app or from SuperSplat",
}


def _read_ply(path: Path) -> Mesh | Splats:
    elements = read_elements(path)
    if "vertex" in elements and (splats := parse_splats(elements["vertex"], path)):
        return splats
    return merge_submeshes(parse_ply_submeshes(elements, path), path)


_READERS: dict[str, Callable[[Path], Mesh | Splats]] = {
    ".ply": _read_ply,
    ".obj": lambda path: merge_submeshes(read_obj_submeshes(path), path),
    **dict.fromkeys(
        (".glb", ".gltf"), lambda path: merge_submeshes(read_gltf_submeshes(path), path)
    ),
    ".npy": lambda path: parse_point_array(read_npy(path, records=True), path),
    ".npz": read_npz,
    ".bin": read_raw_floats,
    **dict.fromkeys((".xyz", ".xyzrgb", ".pts", ".txt", ".csv", ".asc"), read_text_cloud),
    ".pcd": read_pcd,
    **dict.fromkeys((".las", ".laz"), read_las),
    ".e57": read_e57,
    ".splat": read_splat,
}


def read_any(path: Path) -> Mesh:
    """Read the scan file or scene directory `path`, keeping its coordinate frame and precision."""
    if (path / "zarr.json").exists():
        return scene_to_point_cloud(read_points(path))
    if path.is_dir() and not (path / "coord.npy").exists():
        candidates = get_mesh_candidates(path)
        for candidate in candidates:
            if candidate.exists():
                return read_any(candidate)
        raise InputError(
            f"{path}: contains no {candidates[0].name}; supported formats: {SUPPORTED_FORMATS}"
        )
    content = read_mesh_or_splats(path)
    if isinstance(content, Splats):
        content = content.select_visible().to_point_cloud()
    return remove_invalid_points(content, path)


def read_mesh_or_splats(path: Path) -> Mesh | Splats:
    """Read the file `path` by its suffix, or a directory of Pointcept or SceneSplat arrays."""
    if path.is_dir():
        return read_scenesplat(path) if (path / "opacity.npy").exists() else read_pointcept(path)
    check_file(path, MAX_BYTES)
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        hint = _CONVERSION_HINTS.get(suffix, f"supported formats: {SUPPORTED_FORMATS}")
        raise InputError(f"{path}: unsupported file suffix {suffix!r}; {hint}")
    try:
        return _READERS[suffix](path)
    except InputError:
        raise
    except Exception as error:  # third-party readers raise arbitrary exceptions on corrupted files
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{path}: corrupted or truncated ({cause})") from None


def read_pointcept(directory: Path) -> Mesh:
    """Read a point cloud from `directory`: coord.npy, and optionally color.npy and normal.npy."""
    xyz = read_npy(directory / "coord.npy")

    def read_attribute(name: str) -> np.ndarray | None:
        path = directory / f"{name}.npy"
        if not path.exists():
            return None
        values = read_npy(path)
        if values.shape != (len(xyz), 3):
            raise InputError(f"{path}: has shape {list(values.shape)}; expected {[len(xyz), 3]}")
        return values

    # `coord` is included so that its shape is validated too.
    _, rgb, normal = map(read_attribute, ("coord", "color", "normal"))
    return build_point_cloud(xyz, rgb, normal, directory)


def remove_invalid_points(mesh: Mesh, source: object) -> Mesh:
    """Return `mesh` without NaN or very large coordinates, which mark missing depth values."""
    is_valid = abs(mesh.xyz).max(1) < 1e15
    if is_valid.sum() < _MIN_POINTS:
        raise InputError(
            f"{source}: has {is_valid.sum()} valid points; at least {_MIN_POINTS} are required"
        )
    if not np.ptp(mesh.xyz[is_valid][:: len(is_valid) // 1000 + 1], axis=0).any():
        raise InputError(
            f"{source}: all points have the same coordinates; if compressed, export it uncompressed"
        )
    return mesh if is_valid.all() else mesh.select_vertices(is_valid)
