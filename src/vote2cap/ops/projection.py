"""Projection of points into depth frames, and max pooling of pixel features onto the points."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from vote2cap.ops.threads import cpu_kernel

Array = np.ndarray
MIN_DEPTH, MAX_DEPTH, DEPTH_TOLERANCE = map(np.float32, (0.1, 4.0, 0.05))  # metres
_BLOCK_POINTS = 4096


def find_visible_pixels(points: Tensor, cameras: Tensor, depth: Tensor) -> Tensor:
    """Return each point's pixel [F, N] in each frame as `row * width + column`; -1 if not visible.

    points is [3, N], and cameras [F, 3, 4] map a point to (column * z, row * z, z). A point is
    visible if it projects between the centres of the outermost pixels and depth [F, H, W] matches z
    within DEPTH_TOLERANCE.
    """
    if not points.is_cpu:
        return find_visible_pixels_reference(points, cameras, depth)
    pixels = torch.empty(len(depth), points.shape[1], dtype=torch.int32)
    _project_kernel(points, cameras, depth, pixels)
    return pixels


def pool_pixel_features(pooled: Tensor, pixels: Tensor, features: Tensor) -> None:
    """Max-pool features [F, H * W, C] at the points' pixels [F, N] into pooled [N, C] in place."""
    pool = _pool_kernel if pooled.is_cpu else pool_pixel_features_reference
    pool(pooled, pixels, features)


def find_visible_pixels_reference(points: Tensor, cameras: Tensor, depth: Tensor) -> Tensor:
    height, width = depth.shape[1:]
    x, y, z = (cameras[..., :3] @ points + cameras[..., 3:]).unbind(1)
    column, row = x / z, y / z
    inside = (z > 0) & (column >= 0) & (column <= width - 1) & (row >= 0) & (row <= height - 1)
    pixel = torch.where(inside, row.round() * width + column.round(), 0).long()
    measured = depth.flatten(1).gather(1, pixel)
    in_range = (measured >= float(MIN_DEPTH)) & (measured <= float(MAX_DEPTH))
    visible = inside & in_range & ((measured - z).abs() <= float(DEPTH_TOLERANCE))
    return torch.where(visible, pixel, -1).int()


def pool_pixel_features_reference(pooled: Tensor, pixels: Tensor, features: Tensor) -> None:
    frame, point = (pixels >= 0).nonzero(as_tuple=True)
    values = features[frame, pixels[frame, point]]
    pooled.scatter_reduce_(0, point[:, None].expand_as(values), values, "amax")


@cpu_kernel()
def _project_kernel(points: Array, cameras: Array, depth: Array, pixels: Array) -> None:
    height, width = depth.shape[1:]
    last_row, last_column = np.float32(height - 1), np.float32(width - 1)
    xs, ys, zs = points[0], points[1], points[2]
    for frame in prange(len(depth)):
        (a, b, c, d), (e, f, g, h), (i, j, k, m) = cameras[frame]
        frame_pixels, measured = pixels[frame], depth[frame].reshape(-1)
        for n in range(len(frame_pixels)):  # branch-free, so that it vectorises
            z = i * xs[n] + j * ys[n] + k * zs[n] + m
            column = (a * xs[n] + b * ys[n] + c * zs[n] + d) / z
            row = (e * xs[n] + f * ys[n] + g * zs[n] + h) / z
            inside = (
                (z > 0) & (column >= 0) & (column <= last_column) & (row >= 0) & (row <= last_row)
            )
            pixel = np.rint(row) * np.float32(width) + np.rint(column)
            frame_pixels[n] = np.int32(pixel if inside else np.float32(-1))
        for n in range(len(frame_pixels)):
            if frame_pixels[n] >= 0:
                z, value = i * xs[n] + j * ys[n] + k * zs[n] + m, measured[frame_pixels[n]]
                valid = (
                    (value >= MIN_DEPTH)
                    & (value <= MAX_DEPTH)
                    & (abs(value - z) <= DEPTH_TOLERANCE)
                )
                frame_pixels[n] = frame_pixels[n] if valid else -1


@cpu_kernel()
def _pool_kernel(pooled: Array, pixels: Array, features: Array) -> None:
    for block in prange(-(-len(pooled) // _BLOCK_POINTS)):
        for n in range(
            np.uint64(block * _BLOCK_POINTS),
            np.uint64(min((block + 1) * _BLOCK_POINTS, len(pooled))),
        ):
            for frame in range(len(pixels)):
                if pixels[frame, n] >= 0:
                    pixel = np.uint64(pixels[frame, n])
                    for c in range(pooled.shape[1]):
                        pooled[n, c] = max(pooled[n, c], features[frame, pixel, c])
