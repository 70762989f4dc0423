"""Data augmentation: random crops, flips, rotations and scaling."""

import numpy as np

from vote2cap.data.config import AugmentConfig
from vote2cap.geometry.rotations import build_z_rotation

_MAX_CROP_ATTEMPTS = 100
_MIN_SIDE_FRACTION = 0.5
_MIN_ASPECT_RATIO = 0.8


def sample_crop(
    xyz: np.ndarray, boxes: np.ndarray, min_points: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a cuboid crop of `xyz` with at least `min_points` points, or else keep all points.

    Return the indices of its points, and a mask [G] of the boxes centred within their bounds.
    """
    uncropped = np.arange(len(xyz)), np.ones(len(boxes), bool)
    if len(xyz) < min_points:
        return uncropped
    columns = np.ascontiguousarray(xyz.T)
    ascending = np.sort(columns)
    extent = ascending[:, -1] - ascending[:, 0]
    # Early rejection: a cuboid has fewer than `min_points` points if, along any axis, it ends
    # before `min_end` or starts after `max_start`.
    min_end, max_start = ascending[:, min_points - 1], ascending[:, -min_points]
    for _ in range(_MAX_CROP_ATTEMPTS):
        fractions = rng.uniform(_MIN_SIDE_FRACTION, 1, 3).astype(np.float32)
        small, middle, large = sorted(fractions)
        if max(small / middle, middle / large) < _MIN_ASPECT_RATIO:
            continue
        centre, half_extent = xyz[rng.integers(len(xyz))], extent * fractions / 2
        if (min_end - centre > half_extent).any() or (centre - max_start > half_extent).any():
            continue
        point_mask = (abs(columns - centre[:, None]) <= half_extent[:, None]).all(0)
        if np.count_nonzero(point_mask) < min_points:
            continue
        cropped = columns.compress(point_mask, axis=1)
        box_mask = ((boxes[:, :3] >= cropped.min(1)) & (boxes[:, :3] <= cropped.max(1))).all(1)
        if box_mask.any() or not len(boxes):
            return np.flatnonzero(point_mask), box_mask
    return uncropped


def sample_transform(config: AugmentConfig, rng: np.random.Generator) -> np.ndarray:
    """Sample a matrix [3, 3] that flips x and y and scales each axis, then rotates about z."""
    x_sign, y_sign = np.where((rng.random(2) < 0.5) & config.mirror, -1, 1)
    angle = np.radians(rng.uniform(-1, 1) * config.max_turn_degrees)
    if config.quarter_turns:
        angle += rng.integers(4) * np.pi / 2
    scale = 1 + config.max_stretch * rng.uniform(-1, 1, 3) if config.max_stretch else 1
    return (build_z_rotation(angle) * [x_sign, y_sign, 1] * scale).astype(np.float32)


def is_reflection(transform: np.ndarray) -> bool:
    """Return whether `transform` reverses handedness. Flipping both x and y is a rotation."""
    return bool(np.linalg.det(transform) < 0)


def transform_boxes(boxes: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return the axis-aligned bounding boxes of `boxes` [G, 6] after `transform` [3, 3]."""
    return np.concatenate([boxes[:, :3] @ transform.T, boxes[:, 3:] @ abs(transform).T], 1)
