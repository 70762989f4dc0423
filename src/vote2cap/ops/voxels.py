"""Sparse voxel grids and submanifold sparse convolution in PyTorch."""

from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.ops.linear import apply_linear

# This many rows fit the CPU cache, and padding limits the shapes that bfloat16 products compile.
ROW_MULTIPLE = 256
_AXIS_BITS = 16  # per axis of a voxel key; the batch index is in the higher bits
_KERNEL_OFFSETS = torch.tensor(list(product((-1, 0, 1), repeat=3)))
_AXIS_STRIDES = torch.tensor([1 << 2 * _AXIS_BITS, 1 << _AXIS_BITS, 1])
_LOWEST_BITS = int(_AXIS_STRIDES.sum())
_MARGIN = 1 << 8  # prevents neighbour keys from overflowing an axis at any level
MAX_GRID_SIZE = (1 << _AXIS_BITS) - 2 * _MARGIN  # voxels


class VoxelLevel(NamedTuple):
    """One resolution level of a batch's voxels, sorted by scene and padded to R rows."""

    neighbours: Tensor  # int32 [R, 27]; R for a missing neighbour
    slots: Tensor  # for each voxel of the finer level: 8 * its parent's index + its octant
    scenes: Tensor  # [voxels], the batch index


def voxelise_points(
    xyz: Tensor, voxel_size: float, level_count: int
) -> tuple[Tensor, list[VoxelLevel]]:
    """Return each point's voxel index [B * N] and `level_count` levels, from fine to coarse.

    xyz [B, N, 3] is relative to the minimum corner of each scene.
    """
    axis_strides = _AXIS_STRIDES.to(xyz.device)
    cells = (xyz / voxel_size).long().clamp(max=MAX_GRID_SIZE) + _MARGIN
    x, y, z = (cells * axis_strides).unbind(-1)
    scene_keys = torch.arange(len(xyz), device=xyz.device)[:, None] << 3 * _AXIS_BITS
    keys, point_to_voxel = (scene_keys + x + y + z).flatten().unique(return_inverse=True)
    pyramid = [_build_level(keys, keys[:0], 0)]
    for depth in range(level_count - 1):
        parity = keys >> depth & _LOWEST_BITS
        octant = (parity >> 2 * _AXIS_BITS - 2 | parity >> _AXIS_BITS - 1 | parity) & 7
        keys, parent = (keys - (parity << depth)).unique(return_inverse=True)
        pyramid.append(_build_level(keys, 8 * parent + octant, depth + 1))
    return point_to_voxel, pyramid


def _build_level(keys: Tensor, slots: Tensor, depth: int) -> VoxelLevel:
    row_count, stride = len(keys) + -len(keys) % ROW_MULTIPLE, 1 << depth
    column_offsets = (_KERNEL_OFFSETS[::3] @ _AXIS_STRIDES * stride).to(keys.device)
    target_keys, padded_keys = column_offsets[:, None] + keys, F.pad(keys, (0, 1), value=-1)
    index = torch.searchsorted(keys, target_keys, out_int32=True)
    neighbour_indices = []
    for _ in range(3):  # the three neighbours along z are consecutive in `keys`
        exists = padded_keys.index_select(0, index.flatten()).view_as(target_keys) == target_keys
        neighbour_indices.append(index.where(exists, row_count))
        index, target_keys = index + exists, target_keys + stride
    neighbours = torch.stack(neighbour_indices, 1).flatten(0, 1).T
    neighbours = F.pad(neighbours, (0, 0, 0, row_count - len(keys)), value=row_count)
    return VoxelLevel(neighbours, slots, keys >> 3 * _AXIS_BITS)


def apply_sparse_convolution(x: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """Apply a 3x3x3 convolution: x [R, C], weight [D, 27 * C] -> [R, D]."""
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    return _SparseConvolution.apply(x, weight.to(x.dtype), neighbours.contiguous())


class _SparseConvolution(torch.autograd.Function):
    """Sparse convolution whose backward pass uses symmetric adjacency to share one gather."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, neighbours)
        padded = F.pad(x, (0, 0, 0, 1))
        chunks = _split_rows(neighbours)
        return torch.cat([apply_linear(_gather_neighbours(padded, c), weight) for c in chunks])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        x, weight, neighbours = ctx.saved_tensors
        out_channels, padded = len(weight), F.pad(dy, (0, 0, 0, 1))
        flipped_weight = weight.view(out_channels, 27, -1).flip(1).transpose(0, 1).flatten(0, 1)
        dx_chunks = []
        d_weight = torch.zeros_like(flipped_weight.T.contiguous(), dtype=torch.float32)
        for chunk, x_chunk in zip(_split_rows(neighbours), _split_rows(x)):
            gathered = _gather_neighbours(padded, chunk)
            dx_chunks.append(gathered @ flipped_weight)
            d_weight += x_chunk.T @ gathered
        d_weight = d_weight.view(-1, 27, out_channels).flip(1).permute(2, 1, 0).flatten(1)
        return torch.cat(dx_chunks), d_weight.to(weight.dtype), None


def _split_rows(rows: Tensor) -> tuple[Tensor, ...]:
    return rows.split(4 * ROW_MULTIPLE if rows.is_cpu else len(rows))


def _gather_neighbours(x: Tensor, neighbours: Tensor) -> Tensor:
    return x.index_select(0, neighbours.flatten()).view(len(neighbours), -1)
