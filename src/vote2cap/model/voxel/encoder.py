"""A sparse U-Net. Its inputs are per-voxel means, so it needs no normals or uniform density."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.data.point_sampling import MEAN_COLOUR
from vote2cap.model.config import VoxelsConfig
from vote2cap.ops.linear import Linear
from vote2cap.ops.voxels import VoxelLevel, apply_sparse_convolution, voxelise_points

_INPUT_WIDTH = 16
_BLACK_LEVEL = 0.08  # a fraction of white, added before the logarithm to limit noise in dark areas


class VoxelGrid(NamedTuple):
    """Weight-independent encoder inputs. The detection heads run on the V voxels of level 1."""

    levels: list[VoxelLevel]
    inputs: Tensor  # [level 0's padded voxel count, _INPUT_WIDTH]
    voxel_index: Tensor  # [B * N], each point's voxel in level 1
    xyz: Tensor  # [V, 3], the centroid of each voxel's points


class SparseResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.out = nn.LayerNorm(width), Linear(width, width)
        self.kernel = Linear(27 * width, width, bias=False)

    def forward(self, x: Tensor, level: VoxelLevel) -> Tensor:
        hidden = apply_sparse_convolution(self.norm(x), self.kernel.weight, level.neighbours)
        return x + self.out(hidden.relu())


def _build_stages(widths: tuple[int, ...], block_counts: tuple[int, ...]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.ModuleList(SparseResidualBlock(width) for _ in range(count))
        for width, count in zip(widths, block_counts)
    )


class VoxelEncoder(nn.Module):
    def __init__(self, config: VoxelsConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.embed = nn.Sequential(
            Linear(_INPUT_WIDTH, widths[0]), nn.ReLU(), Linear(widths[0], widths[0])
        )
        self.coarsen = nn.ModuleList(Linear(8 * a, b) for a, b in pairwise(widths))
        self.refine = nn.ModuleList(Linear(b, 8 * a) for a, b in pairwise(widths[1:]))
        self.down = _build_stages(widths, config.blocks)
        self.up = _build_stages(widths[1:], config.blocks_up)
        self.coarsening_norms = nn.ModuleList(map(nn.LayerNorm, widths[:-1]))
        self.refining_norms = nn.ModuleList(map(nn.LayerNorm, widths[2:]))

    @torch.no_grad()
    def find_patches(self, cloud: Tensor) -> VoxelGrid:
        """Voxelise cloud [B, N, 7] (xyz, colour, height), and compute each voxel's statistics."""
        size, columns = self.config.size, cloud.permute(2, 0, 1).contiguous()  # [7, B, N]
        local_xyz = columns[:3] - columns[:3].amin(2, keepdim=True)
        index, levels = voxelise_points(local_xyz.permute(1, 2, 0), size, len(self.config.widths))
        x, y, z = offsets = (local_xyz / size).frac().flatten(1) * 2 - 1
        # Mean-centred log colours are invariant to exposure and white balance.
        mean = cloud.new_tensor(MEAN_COLOUR / 256)[:, None, None]
        red, green, blue = (columns[3:6] + mean + _BLACK_LEVEL).clamp(min=_BLACK_LEVEL).log()
        colour = torch.stack([(red + green + blue) / 1.5, 5 * (red - green), 4 * (green - blue)])
        colour = (colour - colour.mean(2, keepdim=True)).flatten(1)
        products = x * x, y * y, z * z, x * y, y * z, x * z, colour[0] ** 2
        height_xyz = columns[[6, 0, 1, 2]].flatten(1)
        channels = [*offsets, *colour, *products, *height_xyz, torch.ones_like(x)]
        sums = torch.stack([index.bincount(channel) for channel in channels])
        offsets, colour, products, height, _, ones = (sums / sums[-1]).split([3, 3, 7, 1, 3, 1])
        covariance = products[:6] - offsets[[0, 1, 2, 0, 1, 0]] * offsets[[0, 1, 2, 1, 2, 2]]
        contrast = (products[6:] - colour[:1] ** 2).clamp(min=0).sqrt()
        height_features = height - 1, (4 * height).cos()
        features = 2 * offsets, colour, 5 * covariance, 3 * contrast, *height_features, ones
        inputs = F.pad(torch.cat(features).T, (0, 0, 0, len(levels[0].neighbours) - sums.shape[1]))

        parent = levels[1].slots // 8
        totals = sums.new_zeros(4, len(levels[1].scenes)).index_add(1, parent, sums[-4:])
        return VoxelGrid(levels, inputs.contiguous(), parent[index], (totals[:3] / totals[3]).T)

    def forward(self, grid: VoxelGrid) -> Tensor:
        """Return level 1's features [padded voxel count, config.widths[1]]."""
        x, skips = self.embed(grid.inputs), []
        for depth, level in enumerate(grid.levels):
            if depth:
                children = self.coarsening_norms[depth - 1](x)[: len(level.slots)]
                slots = children.new_zeros(8 * len(level.neighbours), x.shape[1])
                slots = slots.index_copy_(0, level.slots, children)
                x = self.coarsen[depth - 1](slots.view(len(level.neighbours), -1))
            for block in self.down[depth]:  # type: ignore[attr-defined]
                x = block(x, level)
            skips.append(x)
        for stage in reversed(range(len(self.up))):
            skip, (level, coarser) = skips[stage + 1], grid.levels[stage + 1 : stage + 3]
            slots = self.refine[stage](self.refining_norms[stage](x)).view(-1, skip.shape[1])
            slot_index = F.pad(coarser.slots, (0, len(skip) - len(coarser.slots)))
            x = skip + slots.index_select(0, slot_index)
            for block in self.up[stage]:  # type: ignore[attr-defined]
                x = block(x, level)
        return x
