"""Voxel hashing and voxel-grid downsampling."""

import numpy as np

_AXIS_BITS = 21


def compute_voxel_keys(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return an int64 key [N] for the voxel that contains each point of `xyz` [N, 3]."""
    size, period = np.float64(voxel_size), 2**_AXIS_BITS
    x, y, z = (np.floor(values / size).astype(np.int64) % period for values in xyz.T)
    return x << 2 * _AXIS_BITS | y << _AXIS_BITS | z


def voxel_downsample(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the ascending indices of the first point of `xyz` in each occupied voxel."""
    keys = compute_voxel_keys(xyz, voxel_size)
    order = keys.argsort()  # `np.unique` would use a stable sort, which is slower
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return np.sort(np.minimum.reduceat(order, starts))
