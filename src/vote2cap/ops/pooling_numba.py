"""Numba batch norm and ReLU kernels over distinct pairs. `linear_max` implements max pooling."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from vote2cap.ops.floats_numba import cast_like, to_float32
from vote2cap.ops.pairs import NeighbourPairs
from vote2cap.ops.threads import cpu_kernel

Array = np.ndarray
# Blockwise sums limit float32 rounding error and do not depend on the thread count.
_BLOCK_ROWS = 512


def _allocate_block_sums(x: Tensor) -> Tensor:
    return x.new_zeros(-(-len(x) // _BLOCK_ROWS), 2, x.shape[1], dtype=torch.float32)


def sum_powers(x: Tensor, pivot: Tensor, pairs: NeighbourPairs) -> Tensor:
    """Return partial sums [blocks, 2, C] of `x - pivot` and its square over all list entries."""
    sums = _allocate_block_sums(x)
    _sum_powers_kernel(x, pivot, pairs.repeats, sums)
    return sums


def apply_affine_relu(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    y = torch.empty_like(x)
    _affine_relu_kernel(x, scale, shift, y)
    return y


def sum_gradients(dy: Tensor, pooled: Tensor, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    """Return partial sums [blocks, 2, C] of g and `g * (pooled - mean)`; g is ReLU-masked `dy`."""
    sums = _allocate_block_sums(dy)
    _sum_gradients_kernel(dy, pooled, scale, shift, mean, sums)
    return sums


def compute_input_gradient(
    dy: Tensor, pooled: Tensor, scale: Tensor, shift: Tensor,
    x: Tensor, slope: Tensor, offset: Tensor, pairs: NeighbourPairs,
) -> Tensor:  # fmt: skip
    """Return dx: ReLU-masked `dy` times `scale`, plus `offset + slope * x` per list entry."""
    dx = torch.empty_like(x)
    _input_gradient_kernel(dy, x, scale, shift, slope, offset, pairs.repeats, dx)
    return dx


@cpu_kernel(reorder_sums=True)
def _sum_powers_kernel(x: Array, pivot: Array, repeats: Array, sums: Array) -> None:
    for block in prange(len(sums)):
        first_sum, second_sum = np.zeros_like(pivot), np.zeros_like(pivot)
        for row in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(x))):
            repeat = repeats[row]
            for c in range(x.shape[1]):
                value = to_float32(x[np.uint64(row), c]) - pivot[c]
                first_sum[c] += repeat * value
                second_sum[c] += repeat * value * value
        for c in range(x.shape[1]):
            sums[block, 0, c], sums[block, 1, c] = first_sum[c], second_sum[c]


@cpu_kernel(reorder_sums=True)
def _affine_relu_kernel(x: Array, scale: Array, shift: Array, y: Array) -> None:
    for row in prange(len(x)):
        for c in range(x.shape[1]):
            y[row, c] = cast_like(
                y, max(to_float32(x[row, c]) * scale[c] + shift[c], np.float32(0))
            )


@cpu_kernel(reorder_sums=True)
def _sum_gradients_kernel(
    dy: Array, pooled: Array, scale: Array, shift: Array, mean: Array, sums: Array
) -> None:
    for block in prange(len(sums)):
        first_sum, second_sum = np.zeros_like(mean), np.zeros_like(mean)
        for row in range(
            np.uint64(block * _BLOCK_ROWS), np.uint64(min((block + 1) * _BLOCK_ROWS, len(dy)))
        ):
            for c in range(dy.shape[1]):
                value = to_float32(pooled[row, c])
                grad = to_float32(dy[row, c]) * np.float32(value * scale[c] + shift[c] > 0)
                first_sum[c] += grad
                second_sum[c] += grad * (value - mean[c])
        for c in range(dy.shape[1]):
            sums[block, 0, c], sums[block, 1, c] = first_sum[c], second_sum[c]


@cpu_kernel(reorder_sums=True)
def _input_gradient_kernel(
    dy: Array, x: Array, scale: Array, shift: Array, slope: Array, offset: Array, repeats: Array,
    dx: Array,
) -> None:  # fmt: skip
    for row in prange(len(x)):
        repeat = repeats[row]
        for c in range(x.shape[1]):
            value = to_float32(x[row, c])
            grad = to_float32(dy[row, c]) * np.float32(value * scale[c] + shift[c] > 0)
            dx[row, c] = cast_like(dx, grad * scale[c] + repeat * (offset[c] + slope[c] * value))
