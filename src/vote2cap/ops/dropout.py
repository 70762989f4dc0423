"""Dropout that dispatches to a Numba kernel on CPU."""

import torch.nn.functional as F
from torch import Tensor


def apply_dropout(x: Tensor, p: float) -> Tensor:
    if p == 0 or not x.is_cpu:
        return F.dropout(x, p)
    from vote2cap.ops.dropout_numba import HashedDropout

    return HashedDropout.apply(x, p)
