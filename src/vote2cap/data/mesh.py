"""Meshes and point clouds, and their construction from the elements of a PLY file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from plyfile import PlyElement

from vote2cap.data.ply import VERTEX_INDEX_PROPERTIES, get_columns, read_elements
from vote2cap.data.scene import Scene
from vote2cap.errors import InputError

NO_TRIANGLES = np.empty((0, 3), np.int32)


class Mesh(NamedTuple):
    xyz: np.ndarray  # float32 [N, 3]
    rgb: np.ndarray | None  # uint8 [N, 3]
    normal: np.ndarray | None  # float32 [N, 3], if the file stores normals
    triangles: np.ndarray  # int32 [F, 3]; empty for a point cloud
    flat_axis: np.ndarray | None = None  # [N, 3], a flat splat's unoriented normal, or zeros

    @property
    def has_normals(self) -> bool:
        """Return whether normals are stored or can be computed from faces."""
        return len(self.triangles) > 0 or self.normal is not None

    def select_vertices(self, mask: np.ndarray) -> "Mesh":
        """Return a mesh of the vertices where `mask` [N] is True, and the triangles among them."""
        new_indices = (mask.cumsum() - 1).astype(np.int32)
        triangles = new_indices[self.triangles[mask[self.triangles].all(1)]]
        rgb, normal, flat_axis = (
            None if array is None else array[mask]
            for array in (self.rgb, self.normal, self.flat_axis)
        )
        return Mesh(self.xyz[mask], rgb, normal, triangles, flat_axis)


def scene_to_point_cloud(scene: Scene) -> Mesh:
    return Mesh(scene.xyz, scene.rgb if scene.coloured else None, scene.normal, NO_TRIANGLES)


def read_ply(path: Path) -> Mesh:
    mesh = parse_mesh(read_elements(path), path)
    if not (finite := np.isfinite(mesh.xyz)).all():
        raise InputError(f"{path}: vertex {finite.all(1).argmin()} is NaN or infinite")
    return mesh._replace(xyz=mesh.xyz.astype(np.float32, copy=False))


def parse_mesh(elements: dict[str, PlyElement], path: Path) -> Mesh:
    """Build a mesh from the PLY `elements` that were read from `path`.

    float64 coordinates stay float64: a georeferenced scan can lie 1e6 metres from the origin.
    """
    xyz = get_columns(elements["vertex"], "x", "y", "z") if "vertex" in elements else None
    if xyz is None or not len(xyz):
        raise InputError(f"{path}: no vertices with the properties x, y and z")
    normal = get_columns(elements["vertex"], "nx", "ny", "nz")
    has_normals = normal is not None and normal.any() and np.isfinite(normal).all()
    rgb = _parse_colours(elements["vertex"])
    triangles = _triangulate_faces(elements.get("face"), len(xyz), path)
    if rgb is None and len(triangles):
        rgb = _convert_face_colours(elements["face"], len(xyz), path)
    xyz = xyz.astype(np.result_type(xyz.dtype, np.float32), copy=False)
    return Mesh(xyz, rgb, np.asarray(normal, np.float32) if has_normals else None, triangles)


def _parse_colours(element: PlyElement) -> np.ndarray | None:
    for names in ("red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue"):
        if (rgb := get_columns(element, *names.split())) is not None:
            return to_uint8_colours(rgb)
    for name in ("rgb", "rgba"):
        if (packed := get_columns(element, name)) is not None:
            return unpack_rgb(packed[:, 0])
    return None


def unpack_rgb(packed: np.ndarray) -> np.ndarray:
    """Unpack PCL colours `packed` [N], 24 bits of an integer or a float, to uint8 [N, 3]."""
    is_int = packed.dtype.kind != "f" or (packed.max(initial=0) >= 1 and (packed % 1 == 0).all())
    bits = packed.astype(np.int64) if is_int else packed.astype(np.float32).view(np.uint32)
    return (bits[:, None] >> np.array([16, 8, 0])).astype(np.uint8)


def _convert_face_colours(face: PlyElement, vertex_count: int, path: Path) -> np.ndarray | None:
    """Return vertex colours [vertex_count, 3] copied from `face`, or None if it has no colours."""
    if (colours := _parse_colours(face)) is None:
        return None
    indices, rgb = _get_vertex_indices(face, path), np.full((vertex_count, 3), 128, np.uint8)
    if indices.dtype == object:
        rgb[np.hstack(list(indices))] = colours.repeat(list(map(len, indices)), 0)
    else:
        rgb[indices.ravel()] = colours.repeat(indices.shape[1], 0)
    return rgb


def to_uint8_colours(rgb: np.ndarray) -> np.ndarray:
    """Convert `rgb` to uint8, inferring whether its full-scale value is 1, 255 or 65,535."""
    if rgb.dtype == np.uint8:
        return rgb
    rgb, is_float = np.nan_to_num(rgb), rgb.dtype.kind == "f"
    maximum = rgb.max(initial=0)
    full_scale = 1 if is_float and maximum < 2 else 255 if maximum < 256 else 65_535
    return (rgb * (255 / full_scale)).round().clip(0, 255).astype(np.uint8)


def _get_vertex_indices(face: PlyElement, path: Path) -> np.ndarray:
    for name in face.data.dtype.names:
        if name.lower() in VERTEX_INDEX_PROPERTIES:
            return face.data[name]
    raise InputError(f"{path}: the face element has no vertex_indices property")


def _triangulate_faces(face: PlyElement | None, vertex_count: int, path: Path) -> np.ndarray:
    if face is None or not face.count:
        return NO_TRIANGLES
    indices = _get_vertex_indices(face, path)
    if indices.dtype == object:  # polygons: fan triangulation
        fans = [(p[0], p[i], p[i + 1]) for p in indices for i in range(1, len(p) - 1)]
        indices = np.array(fans, np.int64).reshape(-1, 3)
    indices = np.ascontiguousarray(indices)
    if indices.size and not 0 <= indices.min() <= indices.max() < vertex_count:
        raise InputError(f"{path}: a face has a vertex index outside [0, {vertex_count})")
    return indices.astype(np.int32, copy=False)
