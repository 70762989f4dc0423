"""Rotation matrices."""

import numpy as np


def build_z_rotation(angle: float) -> np.ndarray:
    """Return the matrix [3, 3] of a counterclockwise rotation about z by `angle` radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
