"""PointNet++'s set abstraction: a shared MLP over each centre's neighbours, then max pooling."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.model.config import GroupingConfig
from vote2cap.ops.linear import Linear, apply_linear
from vote2cap.ops.pairs import NeighbourPairs, build_pairs
from vote2cap.ops.points import ball_query
from vote2cap.ops.pooling import apply_linear_norm_relu_max, apply_norm_relu


class SetAbstraction(nn.Module):
    def __init__(self, grouping: GroupingConfig, in_width: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.grouping = grouping
        linears = [Linear(a, b, bias=False) for a, b in pairwise([3 + in_width, *widths])]
        for layer in linears:
            nn.init.kaiming_normal_(layer.weight)
        self.linears: Any = nn.ModuleList(linears)
        self.norms: Any = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    def find_neighbours(self, xyz: Tensor, centres: Tensor) -> Tensor:
        return ball_query(xyz, centres, self.grouping.radius, self.grouping.neighbours)

    def forward(
        self, xyz: Tensor, features: Tensor, centres: Tensor, neighbours: Tensor | None = None
    ) -> Tensor:
        """Pool points xyz [B, N, 3] with features [B, N, C] at centres [B, M, 3], to [B, M, W]."""
        if neighbours is None:
            neighbours = self.find_neighbours(xyz, centres)
        pairs = build_pairs(neighbours, xyz.shape[1])
        offsets = _select_rows(xyz, pairs.point_index) - _select_rows(centres, pairs.centre_index)
        x = self._project_inputs(offsets / self.grouping.radius, features, pairs)
        for depth in range(1, len(self.linears) - 1):
            x = self.linears[depth](apply_norm_relu(x, self.norms[depth - 1], pairs))
        x = apply_norm_relu(x, self.norms[-2], pairs)
        x = apply_linear_norm_relu_max(x, self.linears[-1].weight, self.norms[-1], pairs)
        return x.float().unflatten(0, centres.shape[:2])

    def _project_inputs(self, offsets: Tensor, features: Tensor, pairs: NeighbourPairs) -> Tensor:
        """Apply the first linear layer to each pair's concatenated offset and features."""
        weight = self.linears[0].weight
        if features.shape[-1] < len(weight):
            # Matrix multiplication is several times slower if the width is not a multiple of 16.
            padding = offsets.new_zeros(len(offsets), -weight.shape[1] % 16)
            inputs = torch.cat([offsets, _select_rows(features, pairs.point_index), padding], 1)
            return apply_linear(inputs, F.pad(weight, (0, padding.shape[1])))
        # Wide features are projected once per point instead of once per pair.
        projected = apply_linear(features, weight[:, 3:])
        return torch.addmm(_select_rows(projected, pairs.point_index), offsets, weight[:, :3].T)


def _select_rows(values: Tensor, flat_index: Tensor) -> Tensor:
    return values.flatten(0, 1).index_select(0, flat_index)
