"""Padding that limits the number of distinct shapes.

On a CPU, bfloat16 matrix multiplication compiles a kernel for each new shape.
"""

import torch
from torch import Tensor

_BUCKET_SIZES = {"cpu": 48, "cuda": 2048}


def pad_to_multiple(tensor: Tensor, multiple: int) -> Tensor:
    """Pad dimension 0 to a multiple of `multiple` by repeating `tensor[0]`."""
    return torch.cat([tensor, tensor[:1].expand(-len(tensor) % multiple, *tensor.shape[1:])])


def bucket_by_length(lengths: Tensor) -> list[tuple[Tensor, int]]:
    """Sort sequences by `lengths`, and split them into buckets.

    Returns each bucket's indices and its maximum length, rounded up to a multiple of 4.
    """
    bucket_size = _BUCKET_SIZES.get(lengths.device.type, _BUCKET_SIZES["cpu"])
    buckets = lengths.argsort(stable=True).split(bucket_size)
    return [(indices, (int(lengths[indices[-1]]) + 3) // 4 * 4) for indices in buckets]
