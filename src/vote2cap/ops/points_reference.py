"""Slow PyTorch reference implementations, which the point kernels must match exactly."""

import torch
from torch import Tensor


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the squared distances [..., M, N] between a [..., M, 3] and b [..., N, 3].

    The order of operations matches the kernels, so the rounding is identical.
    """
    x, y, z = (a[..., :, None, axis] - b[..., None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    batch_index = torch.arange(len(xyz), device=xyz.device)
    sample_indices = xyz.new_zeros(len(xyz), count, dtype=torch.int64)
    distance = torch.full_like(xyz[..., 0], torch.inf)
    for step in range(1, count):
        last_sample = xyz[batch_index, sample_indices[:, step - 1], None]
        distance = torch.minimum(distance, compute_squared_distances(last_sample, xyz)[:, 0])
        sample_indices[:, step] = distance.argmax(1)
    return sample_indices


def ball_query(xyz: Tensor, centres: Tensor, squared_radius: float, count: int) -> Tensor:
    sentinel = xyz.shape[1]
    in_radius = compute_squared_distances(centres, xyz) < squared_radius
    index = torch.where(in_radius, torch.arange(sentinel, device=xyz.device), sentinel)
    index = torch.nn.functional.pad(index, (0, count), value=sentinel)
    neighbours = index.topk(count, largest=False).values
    return torch.where(neighbours == sentinel, neighbours[..., :1] % sentinel, neighbours)
