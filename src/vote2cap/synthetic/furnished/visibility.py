"""Numba kernels for the scan simulation: visibility and neighbourhood averages."""

import numpy as np
from numba import njit

from vote2cap.synthetic.furnished.surfels import VOXEL_SIZE

_WIDTH, _HEIGHT, _FOCAL = 96, 76, 70.0  # pixels; the field of view includes hand motion
_MIN_DEPTH, _MIN_COSINE, _MAX_TOLERANCE = 0.3, 0.17, 0.24


@njit(cache=True, fastmath=True, error_model="numpy")
def count_views(
    xyz: np.ndarray, normal: np.ndarray, eyes: np.ndarray, targets: np.ndarray, max_depth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each surfel's view count [N] and its normal [N, 3], oriented towards a camera.

    `eyes` and `targets` [V, 3] are the camera positions and look-at points.
    """
    view_counts, oriented = np.zeros(len(xyz), np.int64), normal.copy()
    in_frustum, pixels = np.empty(len(xyz), np.int64), np.empty((len(xyz), 3), np.float32)
    for eye, target in zip(eyes, targets):
        forward = (target - eye) / np.sqrt(((target - eye) ** 2).sum())
        right = np.array([forward[1], -forward[0], 0]) / (np.hypot(forward[0], forward[1]) + 1e-9)
        up, z_buffer, count = np.cross(right, forward), np.full((_HEIGHT, _WIDTH), np.inf), 0
        for index in range(len(xyz)):
            x, y, z = xyz[index, 0] - eye[0], xyz[index, 1] - eye[1], xyz[index, 2] - eye[2]
            depth = x * forward[0] + y * forward[1] + z * forward[2]
            if not 0.05 < depth < max_depth:
                continue
            u = _FOCAL * (x * right[0] + y * right[1]) / depth + _WIDTH / 2
            v = _FOCAL * (x * up[0] + y * up[1] + z * up[2]) / depth + _HEIGHT / 2
            if not (0 <= u < _WIDTH and 0 <= v < _HEIGHT):
                continue
            radius = 0.62 * VOXEL_SIZE * _FOCAL / depth
            for j in range(max(int(v - radius + 0.3), 0), min(int(v + radius + 0.7), _HEIGHT)):
                for i in range(max(int(u - radius + 0.3), 0), min(int(u + radius + 0.7), _WIDTH)):
                    z_buffer[j, i] = min(z_buffer[j, i], depth)
            in_frustum[count], pixels[count], count = index, (u, v, depth), count + 1
        for entry in range(count):
            index, depth = in_frustum[entry], pixels[entry, 2]
            x, y, z = eye[0] - xyz[index, 0], eye[1] - xyz[index, 1], eye[2] - xyz[index, 2]
            dot = normal[index, 0] * x + normal[index, 1] * y + normal[index, 2] * z
            cos = abs(dot) / np.sqrt(x * x + y * y + z * z)
            # An oblique surface is partly occluded by its own nearer surfels.
            tangent = np.sqrt(max(1 - cos**2, 0)) / cos
            tolerance = min(0.02 + (0.7 * VOXEL_SIZE + depth / _FOCAL) * tangent, _MAX_TOLERANCE)
            nearest_depth = z_buffer[int(pixels[entry, 1]), int(pixels[entry, 0])]
            if depth > _MIN_DEPTH and cos > _MIN_COSINE and depth < nearest_depth + tolerance:
                view_counts[index] += 1
                for axis in range(3):
                    oriented[index, axis] = normal[index, axis] * np.sign(dot)
    return view_counts, oriented


@njit(cache=True)
def average_neighbours(
    xyz: np.ndarray, rgb: np.ndarray, source: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Average `xyz` and `rgb` over each point's 3 x 3 x 3 voxel neighbourhood.

    Returns the mean position [N, 3], the mean colour [N, 3], the neighbour count [N], and the
    count [N] of neighbours with the same `source`.
    """
    voxel_ids, shape = np.zeros(len(xyz), np.int64), np.empty(3, np.int64)
    for axis in range(3):
        coordinates = ((xyz[:, axis] - xyz[:, axis].min()) / VOXEL_SIZE).astype(np.int64) + 1
        shape[axis] = coordinates.max() + 2
        voxel_ids[:] = voxel_ids * shape[axis] + coordinates
    grid = np.zeros(shape.prod(), np.int32)
    for index, voxel_id in enumerate(voxel_ids):
        grid[voxel_id] = index + 1
    xyz_sums, rgb_sums = np.zeros_like(xyz), np.zeros_like(rgb)
    counts, same_source_counts = np.zeros(len(xyz), np.float32), np.zeros(len(xyz), np.float32)
    for index in range(len(xyz)):
        for n in range(27):
            offset = ((n // 9 - 1) * shape[1] + n // 3 % 3 - 1) * shape[2] + n % 3 - 1
            neighbour = grid[voxel_ids[index] + offset] - 1
            if neighbour >= 0:
                counts[index] += 1
                same_source_counts[index] += source[neighbour] == source[index]
                for axis in range(3):
                    xyz_sums[index, axis] += xyz[neighbour, axis]
                    rgb_sums[index, axis] += rgb[neighbour, axis]
    return xyz_sums / counts[:, None], rgb_sums / counts[:, None], counts, same_source_counts
