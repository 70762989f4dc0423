"""Sparse attention over explicit (query, key) pairs, in Numba."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from vote2cap.ops.threads import cpu_kernel

Array = np.ndarray


class SparseAttention(torch.autograd.Function):
    """Attention in which token i attends to the tokens `key_index[starts[i]:starts[i + 1]]`.

    query, key and value are [B * M, heads, D], and both tokens of a pair must be in the same scene.
    `dropout_scale` [P, heads] is the dropout multiplier of each pair.
    """

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, starts: Tensor, key_index: Tensor,
        dropout_scale: Tensor, batch_size: int,
    ) -> Tensor:  # fmt: skip
        weights = torch.empty_like(dropout_scale)
        output = torch.zeros_like(query)
        _forward_kernel(query, key, value, starts, key_index, dropout_scale, weights, output)
        ctx.save_for_backward(query, key, value, starts, key_index, dropout_scale, weights, output)
        ctx.batch_size = batch_size
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = d_output.new_zeros(3, *d_output.shape)
        _backward_kernel(*ctx.saved_tensors, d_output.contiguous(), ctx.batch_size, gradients)
        return *gradients, None, None, None, None


@njit(cache=True, inline="always")
def _compute_dot(a: Array, i: int, b: Array, j: int, head: int) -> np.float32:
    total = np.float32(0)
    for d in range(a.shape[2]):
        total += a[i, head, d] * b[j, head, d]
    return total


@njit(cache=True, inline="always")
def _add_scaled(a: Array, i: int, factor: float, b: Array, j: int, head: int) -> None:
    for d in range(a.shape[2]):
        a[i, head, d] += factor * b[j, head, d]


@cpu_kernel(reorder_sums=True)
def _forward_kernel(
    query: Array, key: Array, value: Array, starts: Array, key_index: Array, dropout_scale: Array,
    weights: Array, output: Array,
) -> None:  # fmt: skip
    scale = np.float32(query.shape[2] ** -0.5)
    for i in prange(len(query)):
        for head in range(query.shape[1]):
            max_score, total = np.float32(-np.inf), np.float32(0)
            for pair in range(starts[i], starts[i + 1]):
                weights[pair, head] = scale * _compute_dot(query, i, key, key_index[pair], head)
                max_score = max(max_score, weights[pair, head])
            for pair in range(starts[i], starts[i + 1]):
                weights[pair, head] = np.exp(weights[pair, head] - max_score)
                total += weights[pair, head]
            for pair in range(starts[i], starts[i + 1]):
                weights[pair, head] /= total
                factor = weights[pair, head] * dropout_scale[pair, head]
                _add_scaled(output, i, factor, value, key_index[pair], head)


@cpu_kernel(reorder_sums=True)
def _backward_kernel(
    query: Array, key: Array, value: Array, starts: Array, key_index: Array, dropout_scale: Array,
    weights: Array, output: Array, d_output: Array, batch_size: int, gradients: Array,
) -> None:  # fmt: skip
    d_query, d_key, d_value = gradients[0], gradients[1], gradients[2]
    scale = np.float32(query.shape[2] ** -0.5)
    head_count = query.shape[1]
    token_count = len(query) // batch_size
    for task in prange(batch_size * head_count):  # tasks write to disjoint elements
        scene, head = np.int64(task) // head_count, np.int64(task) % head_count
        for i in range(scene * token_count, (scene + 1) * token_count):
            mean_d_weight = _compute_dot(d_output, i, output, i, head)
            for pair in range(starts[i], starts[i + 1]):
                j, weight = key_index[pair], weights[pair, head]
                d_weight = dropout_scale[pair, head] * _compute_dot(d_output, i, value, j, head)
                d_score = scale * weight * (d_weight - mean_d_weight)
                _add_scaled(d_query, i, d_score, key, j, head)
                _add_scaled(d_key, j, d_score, query, i, head)
                _add_scaled(d_value, j, weight * dropout_scale[pair, head], d_output, i, head)
