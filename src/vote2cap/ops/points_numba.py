"""Farthest point sampling and ball query in Numba.

Both use a uniform grid to skip distant points, and process scenes in parallel.
"""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from vote2cap.ops.threads import cpu_kernel

Array = np.ndarray
_POINTS_PER_CELL = 96
_CELLS_PER_CENTRE = 8


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    sample_indices = torch.zeros(len(xyz), count, dtype=torch.int64)
    _farthest_points_kernel(xyz, sample_indices)
    return sample_indices


def ball_query(xyz: Tensor, centres: Tensor, squared_radius: float, count: int) -> Tensor:
    neighbours = torch.empty(*centres.shape[:2], count, dtype=torch.int64)
    _ball_query_kernel(xyz, centres, np.float32(squared_radius), neighbours)
    return neighbours


@cpu_kernel()
def _farthest_points_kernel(xyz: Array, sample_indices: Array) -> None:
    for scene in prange(len(xyz)):
        _sample_scene(xyz[scene], sample_indices[scene])


@cpu_kernel()
def _ball_query_kernel(
    xyz: Array, centres: Array, squared_radius: float, neighbours: Array
) -> None:
    for scene in prange(len(xyz)):
        _query_scene(xyz[scene], centres[scene], squared_radius, neighbours[scene])


@njit(cache=True, error_model="numpy")
def _build_grid(xyz: Array, max_cells: int, min_cell_size: float) -> tuple[Array, float, Array]:
    """Return a grid of cubic cells over `xyz`: its minimum corner, cells per metre and shape."""
    low, extent, shape = np.empty(3), np.empty(3), np.ones(3, np.int64)
    for axis in range(3):
        low[axis] = xyz[:, axis].min()
        extent[axis] = xyz[:, axis].max() - low[axis]
    cell_size = extent[0] + extent[1] + extent[2]
    while np.inf > cell_size > min_cell_size:
        finer_size = cell_size / 1.1
        if (extent[0] // finer_size + 1) * (extent[1] // finer_size + 1) * (
            extent[2] // finer_size + 1
        ) > max_cells:
            break
        cell_size = finer_size
        for axis in range(3):
            shape[axis] = extent[axis] // cell_size + 1
    return low, 1 / cell_size, shape


@njit(cache=True, inline="always")
def _quantise_coordinate(value: float, axis: int, grid: tuple[Array, float, Array]) -> int:
    """Return the cell index of a coordinate along `axis`, clamped to the grid."""
    low, cells_per_metre, shape = grid
    cell = (value - low[axis]) * cells_per_metre
    return int(min(cell, shape[axis] - 1)) if cell > 0 else 0  # NaN maps to cell 0


@njit(cache=True, inline="always")
def _get_cell_index(x: float, y: float, z: float, grid: tuple[Array, float, Array]) -> int:
    shape = grid[2]
    return (_quantise_coordinate(x, 0, grid) * shape[1] + _quantise_coordinate(y, 1, grid)) * shape[
        2
    ] + _quantise_coordinate(z, 2, grid)


@njit(cache=True)
def _sort_by_key(keys: Array, key_count: int) -> tuple[Array, Array]:
    """Return the order of a stable counting sort of `keys`, and each key's start offset in it."""
    starts = np.zeros(key_count + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    for key in range(key_count):
        starts[key + 1] += starts[key]
    order, next_slot = np.empty(len(keys), np.int64), starts.copy()
    for index, key in enumerate(keys):
        order[next_slot[key]] = index
        next_slot[key] += 1
    return order, starts


@njit(cache=True)
def _build_buckets(xyz: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Sort the points into buckets, one per occupied grid cell.

    Returns the point order, the buckets' start offsets, the sorted coordinates [3, N], and the
    buckets' minimum and maximum corners [3, buckets].
    """
    grid = _build_grid(xyz, len(xyz) // _POINTS_PER_CELL, 1e-6)
    cells = np.empty(len(xyz), np.int64)
    for point in range(len(xyz)):
        cells[point] = _get_cell_index(xyz[point, 0], xyz[point, 1], xyz[point, 2], grid)
    order, starts = _sort_by_key(cells, grid[2].prod())
    bucket_count = 0
    for start in starts[1:]:
        if start > starts[bucket_count]:
            bucket_count += 1
            starts[bucket_count] = start
    coords = np.empty((3, len(xyz)), np.float32)
    low, high = np.empty((3, bucket_count), np.float32), np.empty((3, bucket_count), np.float32)
    for axis in range(3):
        for row, point in enumerate(order):
            coords[axis, row] = xyz[point, axis]
        for bucket in range(bucket_count):
            values = coords[axis, starts[bucket] : starts[bucket + 1]]
            low[axis, bucket], high[axis, bucket] = values.min(), values.max()
    return order, starts[: bucket_count + 1].astype(np.uint64), coords, low, high


@njit(cache=True)
def _sample_scene(xyz: Array, sample_indices: Array) -> None:
    """Write the farthest point sample of one scene to `sample_indices`.

    `distance` is each point's squared distance to its nearest sample. A new sample updates a bucket
    only if its squared distance to the bucket's bounding box is below `bucket_max`.
    """
    order, starts, coords, low, high = _build_buckets(xyz)
    bucket_count, zero = len(starts) - 1, np.float32(0)
    distance = np.full(len(xyz), np.inf, np.float32)
    bucket_max = np.full(bucket_count, np.inf, np.float32)
    # Non-negative floats have the same order as their bits, and integer maxima vectorise.
    distance_bits, bucket_max_bits = distance.view(np.int32), bucket_max.view(np.int32)
    box_distance = np.empty(bucket_count, np.float32)
    for step in range(1, len(sample_indices)):
        last_sample = sample_indices[step - 1]
        x, y, z = xyz[last_sample, 0], xyz[last_sample, 1], xyz[last_sample, 2]
        for b in range(bucket_count):
            dx = max(low[0, b] - x, x - high[0, b], zero)
            dy = max(low[1, b] - y, y - high[1, b], zero)
            dz = max(low[2, b] - z, z - high[2, b], zero)
            box_distance[b] = dx * dx + dy * dy + dz * dz
        for b in range(bucket_count):
            if box_distance[b] < bucket_max[b]:
                for row in range(starts[b], starts[b + 1]):
                    dx, dy, dz = x - coords[0, row], y - coords[1, row], z - coords[2, row]
                    distance[row] = min(distance[row], dx * dx + dy * dy + dz * dz)
                bucket_max_bits[b] = _find_max(distance_bits, starts[b], starts[b + 1])

        max_bits = _find_max(bucket_max_bits, np.uint64(0), np.uint64(bucket_count))
        farthest = len(xyz) - 1
        for b in range(bucket_count):
            if bucket_max_bits[b] == max_bits:
                for row in range(starts[b], starts[b + 1]):
                    if distance_bits[row] == max_bits:
                        farthest = min(farthest, order[row])
                        break
        sample_indices[step] = farthest


@njit(cache=True, inline="always")
def _find_max(values: Array, start: np.uint64, stop: np.uint64) -> np.int32:
    maximum = np.int32(0)
    for row in range(start, stop):
        maximum = max(maximum, values[row])
    return maximum


@njit(cache=True)
def _query_scene(xyz: Array, centres: Array, squared_radius: float, neighbours: Array) -> None:
    """Write the neighbour lists of one scene to `neighbours`.

    Each cell lists the balls that intersect it, so one pass over the points fills every neighbour
    list in index order.
    """
    margin = np.sqrt(squared_radius) * 1.001
    grid = _build_grid(centres, _CELLS_PER_CENTRE * len(centres), max(1.2 * margin, 1e-6))
    shape = grid[2]
    # The cell size exceeds the radius, so a ball intersects at most 3 cells along each axis.
    cells, balls = np.empty(27 * len(centres), np.int64), np.empty(27 * len(centres), np.int64)
    entry_count = 0
    for ball in range(len(centres)):
        x, y, z = centres[ball, 0], centres[ball, 1], centres[ball, 2]
        for i in range(
            _quantise_coordinate(x - margin, 0, grid), _quantise_coordinate(x + margin, 0, grid) + 1
        ):
            for j in range(
                _quantise_coordinate(y - margin, 1, grid),
                _quantise_coordinate(y + margin, 1, grid) + 1,
            ):
                for k in range(
                    _quantise_coordinate(z - margin, 2, grid),
                    _quantise_coordinate(z + margin, 2, grid) + 1,
                ):
                    cells[entry_count], balls[entry_count] = (i * shape[1] + j) * shape[2] + k, ball
                    entry_count += 1
    order, starts = _sort_by_key(cells[:entry_count], shape.prod())

    counts = np.zeros(len(centres), np.int64)
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0], xyz[point, 1], xyz[point, 2]
        cell = _get_cell_index(x, y, z, grid)
        for entry in range(starts[cell], starts[cell + 1]):
            ball = balls[order[entry]]
            dx, dy, dz = centres[ball, 0] - x, centres[ball, 1] - y, centres[ball, 2] - z
            if dx * dx + dy * dy + dz * dz < squared_radius and counts[ball] < neighbours.shape[1]:
                neighbours[ball, counts[ball]] = point
                counts[ball] += 1
    for ball in range(len(centres)):
        neighbours[ball, counts[ball] :] = neighbours[ball, 0] if counts[ball] else 0
