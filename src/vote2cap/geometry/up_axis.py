"""Estimation of a scan's up axis from its points and normals, in any unit of length."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.geometry.voxel_grid import voxel_downsample

PARALLEL_COSINE = np.cos(np.radians(12))
_MAX_ROOM_HEIGHT = 4.2  # metres
_GRID_SIZE = 8  # cells along each side of the floor plan
# Conditional logit weights for `compute_up_features`, fitted on generated rooms.
_WEIGHTS = np.array([1.5, -4.2, 5.1, 2.6, 4.2, 1.6, -5.8, -3.6])


def compute_robust_extent(points: np.ndarray) -> np.ndarray:
    """Return the range between the 1st and 99th percentiles of `points` along each axis."""
    return np.ptp(np.quantile(points, [0.01, 0.99], axis=0), axis=0)


def downsample_points(points: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Voxel-downsample `points` and `normal` to a uniform density."""
    indices = voxel_downsample(points, float(np.sqrt(points.var(0).sum())) / 25)
    return points[indices], normal[indices]


def estimate_room_axes(normal: np.ndarray) -> np.ndarray:
    """Return the orthonormal axes [3, 3], as rows, that best align with `normal` [N, 3]."""
    is_parallel = abs(normal @ normal[:64].T) > PARALLEL_COSINE
    axes = estimate_axes_from_vertical(normal[is_parallel.sum(0).argmax()], normal)
    for _ in range(3):
        cosines = normal @ axes.T
        signed_assignment = np.sign(cosines) * (abs(cosines) > PARALLEL_COSINE)
        left, _, right = np.linalg.svd(signed_assignment.T @ normal + axes)
        axes = left @ right
    return axes


def estimate_axes_from_vertical(vertical: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the axes x, y, z as rows: z is `vertical`, and x and y are normal to most walls."""
    rotation = Rotation.align_vectors([0, 0, 1], vertical)[0].as_matrix()
    x, y, z = (normal @ rotation.T).T
    # Multiplying the azimuth by 4 maps all four wall directions to the same phase.
    votes = np.exp(4j * np.arctan2(y, x))[abs(z) < 0.3]
    mode = votes.sum()
    for concentration in (2, 5, 10, 10):  # mean shift from the circular mean to the mode
        mode = votes @ np.exp(concentration * np.cos(np.angle(votes) - np.angle(mode)))
    return build_z_rotation(-float(np.angle(mode)) / 4) @ rotation


def estimate_up_axis(
    points: np.ndarray, normal: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the most probable up direction [3] of `points`, and its probability.

    The prior favours `expected` and the positive coordinate axes; -z is rarely up in a file.
    """
    axes = estimate_room_axes(normal)
    candidates = np.r_[axes, -axes]
    prior = np.zeros(len(candidates))
    prior[candidates.max(1) > 0.8] += 2.5
    prior[candidates[:, 1:].max(1) > 0.8] += 0.5
    prior[candidates @ expected > 0.8] += 1
    extent = np.tile(compute_robust_extent(points @ axes.T), 2)
    if 1.2 < extent.min() < _MAX_ROOM_HEIGHT:  # the unit is then probably metres
        prior[extent > _MAX_ROOM_HEIGHT] -= 2
    features = compute_up_features(points @ axes.T, normal @ axes.T)
    probabilities = softmax(features @ _WEIGHTS + prior)
    return candidates[probabilities.argmax()], float(probabilities.max())


def compute_up_features(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return features [6, 8] for +x, +y, +z, -x, -y and -z as up, for an axis-aligned room.

    They encode that more floor than ceiling is scanned, furniture is low, and rooms are not tall.
    """
    extent = compute_robust_extent(points)
    extent = extent.clip(extent.max() / 100)
    normalized = (points - np.quantile(points, 0.01, axis=0)) / extent
    interior = (abs(normalized - 0.5) < 0.42).all(1)
    oblique = abs(normal).max(1) < 0.9
    features = []
    for direction in range(6):
        axis = direction % 3
        height = normalized[:, axis] if direction < 3 else 1 - normalized[:, axis]
        plan = np.delete(normalized, axis, 1).clip(0, 0.999)
        cells = (plan * _GRID_SIZE).astype(int) @ (1, _GRID_SIZE)
        horizontal, vertical = abs(normal[:, axis]) > 0.9, abs(normal[:, axis]) < 0.3
        depth = 1 - 2 * height  # 1 at the floor, -1 at the ceiling
        floor_area, ceiling_area, total_area = (
            np.count_nonzero(np.bincount(cells[mask]))
            for mask in (horizontal & (height < 0.07), horizontal & (height > 0.93), slice(None))
        )
        features.append([
            floor_area / total_area,
            ceiling_area / total_area,
            *(depth[mask].sum() / (mask.sum() + 0.02 * len(points))
              for mask in (interior, horizontal & (abs(depth) < 0.8), oblique, vertical)),
            np.log(extent[axis] / extent.min()),
            np.mean(horizontal & interior) * 10,
        ])  # fmt: skip
    return np.array(features)
