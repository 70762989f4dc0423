"""A fused linear layer and max pooling over neighbour lists, for CPU.

The linear layer's output is never materialised. The batch norm that follows needs only its mean and
variance, whose gradient is linear in the input, and max pooling passes gradients to one row per
list. So the backward pass needs no full-size matrix product.
"""

from typing import Any

import torch
from torch import Tensor

from vote2cap.ops.linear_max_numba import compute_gradients, compute_maxima
from vote2cap.ops.pairs import NeighbourPairs


class LinearMax(torch.autograd.Function):
    """Compute the per-list maxima [B * M, C], mean [C] and variance [C] of `x @ weight.T`.

    x is [P, I] and weight is [C, I]; products use x's dtype. The mean and variance are over all
    list entries, and are computed only if `with_statistics` is true.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, pairs: NeighbourPairs, with_statistics: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        pivot = weight @ x[0].float()  # shifted sums avoid cancellation in the variance
        maxima, argmax, sums = compute_maxima(x, weight.to(x.dtype), pivot, pairs, with_statistics)
        moment1, moment2 = sums.sum(0) / pairs.entry_count
        mean = pivot + moment1
        ctx.save_for_backward(x, weight, argmax, mean)
        ctx.pairs = pairs
        return maxima, mean, moment2 - moment1 * moment1

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(
        ctx: Any, d_maxima: Tensor, d_mean: Tensor, d_variance: Tensor
    ) -> tuple[Tensor | None, ...]:
        (x, weight, argmax, mean), pairs = ctx.saved_tensors, ctx.pairs
        # Through the statistics, each entry's output y gets the gradient offset + slope * y.
        slope = 2 * d_variance / pairs.entry_count
        offset = d_mean / pairs.entry_count - slope * mean
        scaled_weight = slope[:, None] * weight
        dx_offset, dx_slope = offset @ weight, weight.T @ scaled_weight
        dx, d_weight, x_sum, gram_matrix = compute_gradients(
            x, weight, d_maxima.contiguous(), argmax, dx_offset, dx_slope, pairs
        )
        return dx, d_weight + offset[:, None] * x_sum + scaled_weight @ gram_matrix, None, None
