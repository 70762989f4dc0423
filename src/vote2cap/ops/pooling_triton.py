"""Triton kernels of `pooling`, over all pairs. They compute in float32."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from vote2cap.ops.pairs import NeighbourPairs

_TILE_ELEMENTS = 2048  # loaded by a program at a time
_TILES_PER_SUM = 16


def _launch_kernel(
    kernel: Any, layout: Tensor, *tensors: Tensor, tiles: int = 1, **constants: int
) -> None:
    """Launch `kernel` over `layout` [rows, C], with `tiles` tiles of full rows per program."""
    row_count, channels = layout.shape
    padded_channels = triton.next_power_of_2(channels)
    tile_rows = max(_TILE_ELEMENTS // padded_channels, 1)
    kernel[(triton.cdiv(row_count, tile_rows * tiles),)](
        *tensors, row_count, C=channels, COLUMNS=padded_channels, ROWS=tile_rows, **constants
    )


def _compute_partial_sums(dy: Tensor, *others: Tensor, powers: bool) -> Tensor:
    tile_rows = max(_TILE_ELEMENTS // triton.next_power_of_2(dy.shape[1]), 1)
    tiles = _TILES_PER_SUM
    program_count = triton.cdiv(len(dy), tile_rows * tiles)
    sums = dy.new_empty(program_count, 2, dy.shape[1], dtype=torch.float32)
    _launch_kernel(_sum_kernel, dy, dy, *others, sums, tiles=tiles, TILES=tiles, POWERS=powers)
    return sums


def sum_powers(x: Tensor, pivot: Tensor, pairs: NeighbourPairs) -> Tensor:
    return _compute_partial_sums(x, x, pivot, pivot, pivot, powers=True)


def sum_gradients(dy: Tensor, pooled: Tensor, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    return _compute_partial_sums(dy, pooled, scale, shift, mean, powers=False)


def compute_signed_maxima(x: Tensor, scale: Tensor, pairs: NeighbourPairs) -> Tensor:
    """Return the maximum of each neighbour list, or its minimum in channels where `scale` < 0."""
    pooled = x.new_empty(len(x) // pairs.list_length, x.shape[1])
    _launch_kernel(_signed_maxima_kernel, pooled, x, scale, pooled, LIST_LENGTH=pairs.list_length)
    return pooled


def apply_affine_relu(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    y = torch.empty_like(x)
    _launch_kernel(_affine_relu_kernel, x, x, scale, shift, y)
    return y


def compute_input_gradient(
    dy: Tensor, pooled: Tensor, scale: Tensor, shift: Tensor,
    x: Tensor, slope: Tensor, offset: Tensor, pairs: NeighbourPairs,
) -> Tensor:  # fmt: skip
    dx = torch.empty_like(x)
    tensors = dy, pooled, scale, shift, x, slope, offset, dx
    _launch_kernel(_input_gradient_kernel, dy, *tensors, LIST_LENGTH=len(x) // len(dy))
    return dx


@triton.jit
def _locate_tile(
    tile: tl.tensor, row_count: tl.tensor,
    C: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the row offsets [ROWS, 1], channels [1, COLUMNS] and bounds mask of a tile."""
    row = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.arange(0, COLUMNS)[None, :]
    return row * C, channel, (row < row_count) & (channel < C)


@triton.jit
def _load_fp32(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def _sum_kernel(
    dy: tl.tensor, x: tl.tensor, scale: tl.tensor, shift: tl.tensor, mean: tl.tensor,
    sums: tl.tensor, row_count: tl.tensor, C: tl.constexpr, COLUMNS: tl.constexpr,
    ROWS: tl.constexpr, TILES: tl.constexpr, POWERS: tl.constexpr,
) -> None:  # fmt: skip
    """Sum w and `w * (x - mean)`, where w is `x - mean` if POWERS, otherwise ReLU-masked `dy`."""
    first_sum = tl.zeros([ROWS, COLUMNS], tl.float32)
    second_sum = tl.zeros([ROWS, COLUMNS], tl.float32)
    c = tl.arange(0, COLUMNS)[None, :]
    scale_c, shift_c = _load_fp32(scale + c, c < C), _load_fp32(shift + c, c < C)
    mean_c = _load_fp32(mean + c, c < C)
    for tile in range(TILES):
        row, _, mask = _locate_tile(tl.program_id(0) * TILES + tile, row_count, C, COLUMNS, ROWS)
        value = _load_fp32(x + row + c, mask)
        if POWERS:
            weight = tl.where(mask, value - mean_c, 0.0)
        else:
            weight = tl.where(value * scale_c + shift_c > 0, _load_fp32(dy + row + c, mask), 0.0)
        first_sum += weight
        second_sum += weight * (value - mean_c)
    sums += tl.program_id(0) * 2 * C + c
    tl.store(sums, tl.sum(first_sum, 0, keep_dims=True), c < C)
    tl.store(sums + C, tl.sum(second_sum, 0, keep_dims=True), c < C)


@triton.jit
def _signed_maxima_kernel(
    x: tl.tensor, scale: tl.tensor, pooled: tl.tensor, row_count: tl.tensor,
    C: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, LIST_LENGTH: tl.constexpr,
) -> None:  # fmt: skip
    row, c, mask = _locate_tile(tl.program_id(0), row_count, C, COLUMNS, ROWS)
    sign = tl.where(_load_fp32(scale + c, c < C) < 0, -1.0, 1.0)
    max_x = tl.full([ROWS, COLUMNS], -float("inf"), tl.float32)
    for entry in range(LIST_LENGTH):
        max_x = tl.maximum(max_x, sign * _load_fp32(x + row * LIST_LENGTH + entry * C + c, mask))
    tl.store(pooled + row + c, sign * max_x, mask)


@triton.jit
def _affine_relu_kernel(
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, y: tl.tensor, row_count: tl.tensor,
    C: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row, c, mask = _locate_tile(tl.program_id(0), row_count, C, COLUMNS, ROWS)
    value = _load_fp32(x + row + c, mask)
    normalised = value * _load_fp32(scale + c, c < C) + _load_fp32(shift + c, c < C)
    tl.store(y + row + c, tl.where(normalised < 0, 0.0, normalised), mask)


@triton.jit
def _input_gradient_kernel(
    dy: tl.tensor, pooled: tl.tensor, scale: tl.tensor, shift: tl.tensor, x: tl.tensor,
    slope: tl.tensor, offset: tl.tensor, dx: tl.tensor, row_count: tl.tensor,
    C: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, LIST_LENGTH: tl.constexpr,
) -> None:  # fmt: skip
    row, c, mask = _locate_tile(tl.program_id(0), row_count, C, COLUMNS, ROWS)
    scale_c, shift_c = _load_fp32(scale + c, c < C), _load_fp32(shift + c, c < C)
    slope_c, offset_c = _load_fp32(slope + c, c < C), _load_fp32(offset + c, c < C)
    max_x = _load_fp32(pooled + row + c, mask)
    # The gradient goes to the first entry of the list that equals the pooled value.
    pending = tl.where(max_x * scale_c + shift_c > 0, scale_c * _load_fp32(dy + row + c, mask), 0.0)
    for entry in range(LIST_LENGTH):
        index = row * LIST_LENGTH + entry * C + c
        value = max_x if LIST_LENGTH == 1 else _load_fp32(x + index, mask)
        max_gradient = tl.where(value == max_x, pending, 0.0)
        pending -= max_gradient
        tl.store(dx + index, max_gradient + offset_c + slope_c * value, mask)
