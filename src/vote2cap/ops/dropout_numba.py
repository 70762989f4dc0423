"""CPU dropout whose mask is a hash of the element index and two seeds.

torch samples its mask slowly on CPU, and stores it for the backward pass.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from vote2cap.ops.floats_numba import cast_like, to_float32
from vote2cap.ops.threads import cpu_kernel


class HashedDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        seeds = torch.randint(2**32, (2,)).numpy().astype(np.uint32)
        ctx.mask_arguments = p, seeds
        return _apply_mask(x, p, seeds)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _apply_mask(dy, *ctx.mask_arguments), None


def _apply_mask(x: Tensor, p: float, seeds: np.ndarray) -> Tensor:
    y = x.new_empty(x.shape)
    threshold, scale = np.uint32(p * 2**32), np.float32(1 / (1 - p))
    _dropout_kernel(x.reshape(-1), *seeds, threshold, scale, y.view(-1))
    return y


@njit(cache=True, inline="always")
def _mix_bits(bits: np.uint32, odd_multiplier: int) -> np.uint32:
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(odd_multiplier))


@cpu_kernel()
def _dropout_kernel(
    x: np.ndarray, seed0: np.uint32, seed1: np.uint32, threshold: np.uint32, scale: float,
    y: np.ndarray,
) -> None:  # fmt: skip
    for i in prange(len(x)):
        bits = _mix_bits(np.uint32(np.uint32(i) + seed0), 0x85EBCA6B)
        bits = _mix_bits(_mix_bits(np.uint32(bits ^ seed1), 0xC2B2AE35), 0x9E3779B1)
        y[i] = cast_like(y, to_float32(x[i]) * (scale if bits >= threshold else np.float32(0)))
