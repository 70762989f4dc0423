"""Axis-aligned boxes as (centre, size), in NumPy."""

import numpy as np


def find_points_in_box(columns: np.ndarray, box: np.ndarray, margin: float = 0) -> np.ndarray:
    """Return the indices of the points `columns` [3, N] inside `box` [6], expanded by `margin`."""
    half_extent = box[3:] / 2 + margin
    indices = np.flatnonzero(abs(columns[0] - box[0]) <= half_extent[0])
    return indices[(abs(columns[1:, indices] - box[1:3, None]) <= half_extent[1:, None]).all(0)]


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the axis-aligned bounding box [..., 6] of `points` [..., K, 3]."""
    low, high = points.min(-2), points.max(-2)
    return np.concatenate([(low + high) / 2, high - low], -1)
