"""Farthest point sampling and ball query: Numba on CPU, Triton on CUDA, PyTorch elsewhere.

All three backends return the same indices, including for ties.
"""

from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from vote2cap.errors import InputError
from vote2cap.ops import points_reference

_gpu_backend: ModuleType | None = None  # overrides the Triton backend


def select_point_ops(name: str, device: torch.device) -> None:
    """Set this process's point-ops backend to `name`: "builtin" or "pointnet2"."""
    global _gpu_backend
    if name == "builtin":
        _gpu_backend = None
        return
    if name != "pointnet2":
        raise InputError(f"point_ops must be builtin or pointnet2, not {name!r}")
    try:
        from vote2cap.ops import points_pointnet2
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(
            f"point_ops=pointnet2, but pointnet2-ops failed to import ({error}). Build it from "
            "github.com/erikwijmans/Pointnet2_PyTorch, or set point_ops=builtin"
        ) from None
    if device.type != "cuda":
        raise InputError(f"point_ops=pointnet2 requires CUDA, but device={device}; use builtin")
    _gpu_backend = points_pointnet2


def _get_backend(xyz: Tensor) -> ModuleType:
    if xyz.is_cuda:
        from vote2cap.ops import points_triton

        return _gpu_backend or points_triton
    if xyz.is_cpu:
        from vote2cap.ops import points_numba

        return points_numba
    return points_reference


def _to_contiguous_float32(xyz: Tensor) -> Tensor:
    return xyz.detach().float().contiguous()


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    """Return the indices [B, count] of a farthest point sample of xyz [B, N, 3].

    Sampling starts at point 0, and ties go to the lowest index.
    """
    return _get_backend(xyz).sample_farthest_points(_to_contiguous_float32(xyz), count)


def ball_query(xyz: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Return the `count` lowest indices of the points closer than `radius` to each centre.

    xyz [B, N, 3], centres [B, M, 3] -> indices [B, M, count]. A short list is padded with its first
    entry, and an empty list with index 0.
    """
    squared_radius = float(np.float32(radius) ** 2)
    xyz, centres = _to_contiguous_float32(xyz), _to_contiguous_float32(centres)
    return _get_backend(xyz).ball_query(xyz, centres, squared_radius, count)


def gather_points(values: Tensor, index: Tensor) -> Tensor:
    """Gather rows of each scene: values [B, N, C], index [B, M] -> [B, M, C]."""
    return torch.gather(values, 1, index[..., None].expand(-1, -1, values.shape[-1]))
