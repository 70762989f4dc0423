"""Removal of outlier points, such as sky and reflections, by distance and voxel density."""

import numpy as np

from vote2cap.geometry.voxel_grid import compute_voxel_keys, voxel_downsample

_MAX_DISTANCE_RATIO = 3  # relative to the 80th percentile of the distances from the median
_DENSITY_VOXEL_SIZE, _MIN_POINTS_PER_VOXEL = 0.5, 20
_MARGIN = 0.5  # metres
_MAX_POINTS, _DOWNSAMPLE_VOXEL_SIZE = 200_000, 0.02


def is_near_median(xyz: np.ndarray) -> np.ndarray:
    """Return a scale-invariant mask [N] of the points of `xyz` that are near their median."""
    distance = abs(xyz - np.median(xyz, 0)).max(1)
    return distance <= _MAX_DISTANCE_RATIO * np.quantile(distance, 0.8)


def select_inliers(xyz: np.ndarray) -> np.ndarray:
    """Return the inlier indices of `xyz` (metres), voxel-downsampled if over _MAX_POINTS."""
    subset = xyz[:: len(xyz) // _MAX_POINTS + 1]
    # A distant wall, which a laser scanner samples sparsely, is still denser than sky.
    keys = compute_voxel_keys(subset, _DENSITY_VOXEL_SIZE)
    _, voxel_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    inliers = subset[is_near_median(subset) | (counts[voxel_indices] >= _MIN_POINTS_PER_VOXEL)]
    low, high = np.quantile(inliers, [0.005, 0.995], axis=0)
    margin = _MARGIN + 0.05 * (high - low)
    indices = np.flatnonzero(((xyz >= low - margin) & (xyz <= high + margin)).all(1))
    if len(indices) <= _MAX_POINTS:
        return indices
    return indices[voxel_downsample(xyz[indices] - (low - margin), _DOWNSAMPLE_VOXEL_SIZE)]
