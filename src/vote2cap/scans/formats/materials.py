"""Merging of submeshes with vertex colours or textures into one coloured mesh or point cloud."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vote2cap.data.mesh import NO_TRIANGLES, Mesh
from vote2cap.errors import InputError

log = logging.getLogger(__name__)

_MIN_EFFECTIVE_TRIANGLES, _SURFACE_SAMPLE_COUNT = 4000, 200_000


class Submesh(NamedTuple):
    mesh: Mesh
    texture: Any = None  # a Pillow image; it multiplies the vertex colours, if there are any
    uv: np.ndarray | None = None  # [F, 3, 2], per triangle corner; v increases upwards


def merge_submeshes(submeshes: list[Submesh], path: Path) -> Mesh:
    """Merge `submeshes` into one mesh with baked textures; resample it to points if coarse."""
    clouds = [submesh for submesh in submeshes if not len(submesh.mesh.triangles)]
    surfaces = [submesh for submesh in submeshes if len(submesh.mesh.triangles)]
    if clouds and surfaces:  # the smaller group consists of markers, such as camera poses
        submeshes = max(clouds, surfaces, key=_count_vertices)
        ignored = "meshes" if submeshes is clouds else "unconnected points"
        log.warning("%s: ignoring its %s (the minority of vertices) as markers.", path, ignored)
    if not submeshes:
        raise InputError(f"{path}: contains no mesh and no points")
    merged = _concatenate_meshes([_bake_texture(submesh) for submesh in submeshes])
    if not _is_coarse(merged):
        return merged
    areas = np.array([_compute_face_areas(submesh.mesh).sum() for submesh in submeshes])
    counts = (areas / areas.sum() * _SURFACE_SAMPLE_COUNT).astype(int).tolist()
    return _concatenate_meshes(
        [_sample_surface(submesh, count) for submesh, count in zip(submeshes, counts) if count]
    )


def _count_vertices(submeshes: list[Submesh]) -> int:
    return sum(len(submesh.mesh.xyz) for submesh in submeshes)


def _compute_face_areas(mesh: Mesh, stride: int = 1) -> np.ndarray:
    a, b, c = mesh.xyz[mesh.triangles[::stride].T]
    return np.nan_to_num(np.linalg.norm(np.cross(b - a, c - a), axis=1).astype(float) / 2)


def _is_coarse(mesh: Mesh) -> bool:
    """Return whether `mesh` has fewer than _MIN_EFFECTIVE_TRIANGLES area-weighted triangles."""
    stride = len(mesh.triangles) // 100_000 + 1
    areas = _compute_face_areas(mesh, stride)
    return bool(stride * areas.sum() ** 2 < _MIN_EFFECTIVE_TRIANGLES * (areas**2).sum())


def _bake_texture(submesh: Submesh) -> Mesh:
    """Return `submesh.mesh` with the texture converted to vertex colours."""
    mesh = submesh.mesh
    if submesh.texture is None or submesh.uv is None:
        return mesh
    uv = np.zeros((len(mesh.xyz), 2))
    uv[mesh.triangles] = submesh.uv
    return mesh._replace(rgb=_sample_texture(submesh.texture, uv, mesh.rgb))


def _sample_surface(submesh: Submesh, count: int) -> Mesh:
    """Sample `count` points of `submesh` uniformly by area, with colours and face normals."""
    mesh, rng = submesh.mesh, np.random.default_rng(0)
    areas = _compute_face_areas(mesh)
    face_indices = rng.choice(len(areas), count, p=areas / areas.sum())
    barycentric, corners = rng.dirichlet(np.ones(3), count), mesh.triangles[face_indices]

    def interpolate_corners(corner_values: np.ndarray) -> np.ndarray:
        return np.einsum("nc,ncd->nd", barycentric, corner_values)

    rgb = None
    if mesh.rgb is not None:
        rgb = interpolate_corners(mesh.rgb[corners]).round().astype(np.uint8)
    if submesh.texture is not None and submesh.uv is not None:
        rgb = _sample_texture(submesh.texture, interpolate_corners(submesh.uv[face_indices]), rgb)
    a, b, c = mesh.xyz[corners.T]
    normal = np.cross(b - a, c - a) / (2 * areas[face_indices, None])
    return Mesh(interpolate_corners(mesh.xyz[corners]), rgb, normal, NO_TRIANGLES)


def _sample_texture(texture: Any, uv: np.ndarray, tint: np.ndarray | None) -> np.ndarray:
    """Return the nearest texels [N, 3] at `uv` [N, 2], multiplied by `tint` / 255."""
    pixels, uv = np.asarray(texture.convert("RGB")), np.nan_to_num(uv, posinf=0, neginf=0)
    u, v = np.where((uv < 0) | (uv > 1), uv % 1, uv).T  # wrap mode: repeat
    rows, columns = (
        (fraction * size).astype(int).clip(0, size - 1)
        for fraction, size in zip((1 - v, u), pixels.shape)
    )
    rgb = pixels[rows, columns]
    return rgb if tint is None else (rgb * (tint / 255)).round().astype(np.uint8)


def _concatenate_meshes(meshes: list[Mesh]) -> Mesh:
    """Concatenate `meshes`. Missing colours become grey; normals are kept only if all have them."""
    if len(meshes) == 1:
        return meshes[0]
    offsets = np.cumsum([0, *(len(mesh.xyz) for mesh in meshes)])
    colours = [np.full(m.xyz.shape, 128, np.uint8) if m.rgb is None else m.rgb for m in meshes]
    normals = [mesh.normal for mesh in meshes if mesh.normal is not None]
    return Mesh(
        np.concatenate([mesh.xyz for mesh in meshes]),
        np.concatenate(colours) if any(mesh.rgb is not None for mesh in meshes) else None,
        np.concatenate(normals) if len(normals) == len(meshes) else None,
        np.concatenate([mesh.triangles + offset for mesh, offset in zip(meshes, offsets)]),
    )
