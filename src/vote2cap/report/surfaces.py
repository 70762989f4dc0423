"""Encoding of a scan for the viewer, as a triangle mesh or as point splats."""

from base64 import b64encode
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from vote2cap.data.mesh import Mesh
from vote2cap.data.normals import compute_vertex_normals
from vote2cap.geometry.voxel_grid import voxel_downsample

_SPLAT_SCALE, _NEIGHBOUR_RANK = 2.5, 5  # a splat is 2.5 x the distance to the 5th nearest neighbour
_LIGHT_DIRECTION = np.array([0.36, 0.24, 0.9])
_GRID_SIZE, _MIN_CEILING_HEIGHT, _CEILING_THICKNESS = 0.5, 1.9, 0.3  # metres


def encode_surface(scan: Mesh, max_points: int) -> dict[str, Any]:
    """Return `scan`, downsampled to `max_points`, as the JSON object that renderer.js loads.

    The arrays are base64: `xyz` has uint16 fractions of the bounding box (`low`, `span`), and
    `paint` has uint8 RGB and a splat width in units of 2 mm. `cut` is the initial clip height.
    """
    scan = _downsample_scan(scan, max_points)
    xyz, count = scan.xyz, len(scan.xyz)
    low, span = (xyz.min(0), np.ptp(xyz, axis=0).clip(1e-3)) if count else (np.zeros(3), np.ones(3))
    attributes = np.zeros((count, 4), np.uint8)
    if count:
        attributes[:, :3] = _compute_shading(scan) if scan.rgb is None else scan.rgb
    if count and not len(scan.triangles):
        spacing = KDTree(xyz, balanced_tree=False).query(xyz, [_NEIGHBOUR_RANK + 1])[0][:, 0]
        spacing = spacing.clip(max=min(1.5 * np.median(spacing), 1))  # limits outliers' splats
        attributes[:, 3] = (500 * _SPLAT_SCALE * spacing).clip(1, 255)
    arrays = {
        "xyz": ((xyz - low) / span * 65535).round().astype("<u2"),
        "paint": attributes,
        "triangles": scan.triangles.astype("<u4"),
    }
    clip_height = _estimate_clip_height(xyz) if count else None
    return {"low": low.tolist(), "span": span.tolist(), "count": count, "cut": clip_height} | {
        name: b64encode(values.tobytes()).decode() for name, values in arrays.items()
    }


def _downsample_scan(scan: Mesh, max_points: int) -> Mesh:
    """Return `scan` voxel-downsampled to `max_points`, with faces remapped to nearest vertices."""
    keep, voxel_size = np.arange(len(scan.xyz)), 0.01
    while len(keep) > max_points:
        keep = voxel_downsample(scan.xyz, voxel_size)
        voxel_size *= max(np.sqrt(len(keep) / max_points), 1.05)
    if len(keep) == len(scan.xyz):
        return scan
    triangles = scan.triangles
    if len(triangles):
        triangles = KDTree(scan.xyz[keep]).query(scan.xyz)[1][triangles].astype(np.int32)
        triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(1)]
    return Mesh(scan.xyz[keep], None if scan.rgb is None else scan.rgb[keep], None, triangles)


def _compute_shading(scan: Mesh) -> np.ndarray:
    """Return grey levels [N, 1] from normals and height, for a scan without vertex colours."""
    normals, _ = compute_vertex_normals(scan, np.arange(len(scan.xyz)))
    height = (scan.xyz[:, 2] - scan.xyz[:, 2].min()).clip(max=1)
    return (70 + 100 * abs(normals @ _LIGHT_DIRECTION) + 50 * height)[:, None]


def _estimate_clip_height(xyz: np.ndarray) -> float | None:
    """Return the z of a clipping plane below the ceiling of `xyz`, or None without a ceiling.

    A ceiling must cover most cells of the xy grid.
    """
    x, y = ((xyz[:, :2] - xyz[:, :2].min(0)) // _GRID_SIZE).astype(np.int64).T
    _, grid_indices = np.unique(x * (y.max() + 1) + y, return_inverse=True)
    max_heights = np.full(grid_indices.max() + 1, -np.inf)
    np.maximum.at(max_heights, grid_indices, xyz[:, 2])
    ceiling, floor = float(np.quantile(max_heights, 0.3)), np.quantile(xyz[:, 2], 0.01)
    return ceiling - _CEILING_THICKNESS if ceiling - floor > _MIN_CEILING_HEIGHT else None
