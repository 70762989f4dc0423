"""Numba kernels of `linear_max`. They process distinct pairs in chunks that fit the CPU cache."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from numba import prange
from torch import Tensor

from vote2cap.ops.floats_numba import cast_like, to_float32
from vote2cap.ops.linear import apply_linear
from vote2cap.ops.pairs import NeighbourPairs
from vote2cap.ops.pooling_numba import sum_powers
from vote2cap.ops.threads import cpu_kernel

Array = np.ndarray
_CHUNK_ELEMENTS = 2**21
_GRADIENT_SHARDS = 8  # fixed, so that d_weight does not depend on the thread count
_ROW_MULTIPLE = 512  # limits the number of shapes for which oneDNN compiles a kernel


def compute_maxima(
    x: Tensor, weight: Tensor, pivot: Tensor, pairs: NeighbourPairs, with_sums: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the per-list maxima of `x @ weight.T`, their argmax indices, and partial sums.

    The partial sums [blocks, 2, C] are `sum_powers` about `pivot`, or zero if `with_sums` is false.
    """
    maxima = pivot.new_empty(pairs.entry_count // pairs.list_length, len(weight))
    argmax = torch.empty_like(maxima, dtype=torch.int32)
    sums = [pivot.new_zeros(1, 2, len(weight))]
    for lists, starts, rows, repeats in _iterate_chunks(pairs, len(weight)):
        y = apply_linear(x[rows], weight)
        _max_pool_kernel(y, starts, maxima[lists], argmax[lists])
        if with_sums:
            sums.append(sum_powers(y, pivot, pairs._replace(repeats=repeats)))
    return maxima, argmax, torch.cat(sums)


def compute_gradients(
    x: Tensor, weight: Tensor, d_maxima: Tensor, argmax: Tensor, offset: Tensor, slope: Tensor,
    pairs: NeighbourPairs,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Return `(dx, d_weight, x_sum, gram_matrix)` for the backward pass of `LinearMax`.

    Each list entry adds `offset + x @ slope` to dx, with offset [I] and slope [I, I]. d_weight is
    the gradient through the maxima only. x_sum and gram_matrix are the sums over all entries of x
    and of its outer product with itself.
    """
    dx, d_weight = torch.empty_like(x), weight.new_zeros(_GRADIENT_SHARDS, *weight.shape)
    x_sum, gram_matrix = weight.new_zeros(_GRADIENT_SHARDS, len(slope)), torch.zeros_like(slope)
    slope = slope.to(x)
    for lists, starts, rows, repeats in _iterate_chunks(pairs, len(weight)):
        x_chunk = x[rows]
        weighted_x = torch.zeros_like(x_chunk)
        _backward_kernel(
            x_chunk, apply_linear(x_chunk, slope), offset, repeats, starts, d_maxima[lists],
            argmax[lists], weight, dx[rows], weighted_x, d_weight, x_sum,
        )  # fmt: skip
        gram_matrix += weighted_x.T @ x_chunk
    return dx, d_weight.sum(0), x_sum.sum(0), gram_matrix


def _iterate_chunks(
    pairs: NeighbourPairs, channels: int
) -> Iterator[tuple[slice, Tensor, slice, Tensor]]:
    """Yield `(lists, starts, rows, repeats)` for each chunk of neighbour lists.

    `rows` covers the chunk's pairs, extended to a multiple of _ROW_MULTIPLE. `starts` is relative
    to `rows`, and `repeats` is 0 for rows that belong to another chunk.
    """
    assert pairs.starts is not None and pairs.repeats is not None
    list_count, pair_count = len(pairs.starts) - 1, len(pairs.repeats)
    lists_per_chunk = max(_CHUNK_ELEMENTS * list_count // (pair_count * channels), 1)
    for first_list, end_list in pairwise([*range(0, list_count, lists_per_chunk), list_count]):
        start, stop = pairs.starts[[first_list, end_list]].tolist()
        row_count = min(stop - start + (start - stop) % _ROW_MULTIPLE, pair_count)
        first_row = min(start, pair_count - row_count)
        rows = slice(first_row, first_row + row_count)
        padding = start - first_row, rows.stop - stop
        repeats = torch.nn.functional.pad(pairs.repeats[start:stop], padding)
        starts = pairs.starts[first_list : end_list + 1] - first_row
        yield slice(first_list, end_list), starts, rows, repeats


@cpu_kernel()
def _max_pool_kernel(y: Array, starts: Array, maxima: Array, argmax: Array) -> None:
    for list_index in prange(len(maxima)):
        list_max = np.full(y.shape[1], -np.inf, np.float32)
        list_argmax = np.zeros(y.shape[1], np.int32)
        for row in range(starts[list_index], starts[list_index + 1]):
            unsigned_row, entry = np.uint64(row), np.int32(row - starts[list_index])
            for c in range(y.shape[1]):
                value, old_max = to_float32(y[unsigned_row, c]), list_max[c]
                list_argmax[c] = max(list_argmax[c], entry if value > old_max else np.int32(0))
                list_max[c] = max(value, old_max)
        for c in range(y.shape[1]):
            maxima[list_index, c], argmax[list_index, c] = list_max[c], list_argmax[c]


@cpu_kernel(reorder_sums=True)
def _backward_kernel(
    x: Array, x_slope: Array, offset: Array, repeats: Array, starts: Array, d_maxima: Array,
    argmax: Array, weight: Array, dx: Array, weighted_x: Array, d_weight: Array, x_sum: Array,
) -> None:  # fmt: skip
    list_count, channels = len(d_maxima), x.shape[1]
    for task in prange(_GRADIENT_SHARDS):
        shard = np.int64(task)
        for list_index in range(
            shard * list_count // _GRADIENT_SHARDS, (shard + 1) * list_count // _GRADIENT_SHARDS
        ):
            first_row = np.uint64(starts[list_index])
            length = np.uint64(starts[list_index + 1] - starts[list_index])
            x_list = np.empty((length, channels), np.float32)
            dx_list = np.empty((length, channels), np.float32)
            for entry in range(length):
                row, repeat = first_row + entry, repeats[first_row + entry]
                for i in range(channels):  # a loop with one store vectorises
                    x_list[entry, i] = to_float32(x[row, i])
                for i in range(channels):
                    weighted_x[row, i] = cast_like(weighted_x, repeat * x_list[entry, i])
                for i in range(channels):
                    x_sum[task, i] += repeat * x_list[entry, i]
                for i in range(channels):
                    dx_list[entry, i] = repeat * (to_float32(x_slope[row, i]) + offset[i])
            for c in range(len(weight)):
                gradient, max_entry = d_maxima[list_index, c], np.uint64(argmax[list_index, c])
                if gradient != 0:
                    for i in range(channels):
                        dx_list[max_entry, i] += gradient * weight[c, i]
                        d_weight[task, c, i] += gradient * x_list[max_entry, i]
            for entry in range(length):
                for i in range(channels):
                    dx[first_row + entry, i] = cast_like(dx, dx_list[entry, i])
