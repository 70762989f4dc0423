"""Fused batch norm, ReLU and max pooling over neighbour pairs.

These are the model's largest tensors. Batch norm is monotonic, so only the extreme input of each
centre and channel has to be normalised. Padding entries count in the batch statistics.
"""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.ops.pairs import NeighbourPairs


def apply_norm_relu(
    x: Tensor, norm: nn.BatchNorm1d, pairs: NeighbourPairs, pool: bool = False
) -> Tensor:
    """Apply batch norm and ReLU to x [P, C].

    With `pool`, also max-pool each neighbour list. Only `apply_linear_norm_relu_max` sets it, and
    never on CPU.
    """
    if x.is_cuda:
        from vote2cap.ops import pooling_triton

        return apply_fused_norm_relu(x, norm, pairs, pool, pooling_triton)
    if x.is_cpu and not pool:
        from vote2cap.ops import pooling_numba

        return apply_fused_norm_relu(x, norm, pairs, pool, pooling_numba)
    return apply_norm_relu_reference(x, norm, pairs, pool)


def apply_linear_norm_relu_max(
    x: Tensor, weight: Tensor, norm: nn.BatchNorm1d, pairs: NeighbourPairs
) -> Tensor:
    """Apply linear, batch norm, ReLU and max pooling: x [P, I], weight [C, I] -> [B * M, C]."""
    if not x.is_cpu:
        return apply_norm_relu(F.linear(x, weight), norm, pairs, pool=True)
    from vote2cap.ops.linear_max import LinearMax

    sign = torch.ones_like(norm.weight).copysign(norm.weight.detach())
    pooled, mean, variance = LinearMax.apply(x, sign[:, None] * weight, pairs, norm.training)
    mean, inverse_std = _update_statistics(norm, pairs, sign * mean, variance)
    scale = norm.weight * inverse_std
    return torch.addcmul(norm.bias - mean * scale, pooled, sign * scale).relu()


def apply_norm_relu_reference(
    x: Tensor, norm: nn.BatchNorm1d, pairs: NeighbourPairs, pool: bool
) -> Tensor:
    """Compute `apply_norm_relu` in PyTorch. `pairs` must come from `build_all_pairs`."""
    x = norm(x).relu()
    return x.unflatten(0, (-1, pairs.list_length)).amax(1) if pool else x


def apply_fused_norm_relu(
    x: Tensor, norm: nn.BatchNorm1d, pairs: NeighbourPairs, pool: bool, kernels: ModuleType
) -> Tensor:
    # Sums are shifted by the first row to avoid cancellation in the variance.
    mean = variance = pivot = x[0].detach().float()
    if norm.training:
        moment1, moment2 = kernels.sum_powers(x, pivot, pairs).sum(0) / pairs.entry_count
        mean, variance = pivot + moment1, moment2 - moment1 * moment1
    statistics = *_update_statistics(norm, pairs, mean, variance), norm.training
    return _NormReluMax.apply(x, norm.weight, norm.bias, *statistics, pairs, pool, kernels)


def _update_statistics(
    norm: nn.BatchNorm1d, pairs: NeighbourPairs, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Update the running statistics of `norm`; return the mean and inverse standard deviation.

    In training mode the returned values derive from the batch `mean` and `variance`. In evaluation
    mode they are the running statistics, which are not updated.
    """
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum
    if not norm.training:
        return norm.running_mean, (norm.running_var + norm.eps).rsqrt()
    variance = variance.clamp(min=0)
    unbiased_variance = variance.detach() * (pairs.entry_count / max(pairs.entry_count - 1, 1))
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(unbiased_variance, norm.momentum)
    return mean, (variance + norm.eps).rsqrt()


class _NormReluMax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor,
        training: bool, pairs: NeighbourPairs, pool: bool, kernels: ModuleType,
    ) -> Tensor:  # fmt: skip
        scale = weight * inverse_std
        shift = bias - mean * scale
        pooled = kernels.compute_signed_maxima(x, scale, pairs) if pool else x
        ctx.save_for_backward(x, pooled, scale, shift, mean, inverse_std)
        ctx.settings = training, pairs, kernels
        return kernels.apply_affine_relu(pooled, scale, shift)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, pooled, scale, shift, mean, inverse_std = ctx.saved_tensors
        training, pairs, kernels = ctx.settings
        shared_arguments = dy.contiguous(), pooled, scale, shift
        d_bias, d_weight = kernels.sum_gradients(*shared_arguments, mean).sum(0)
        d_weight = d_weight * inverse_std
        # The gradient of a row through the batch statistics is linear in that row.
        coefficient = scale * (-1 / pairs.entry_count if training else 0.0)
        slope = coefficient * d_weight * inverse_std
        offset = coefficient * d_bias - slope * mean
        dx = kernels.compute_input_gradient(*shared_arguments, x, slope, offset, pairs)
        return dx, d_weight, d_bias, *[None] * 6
