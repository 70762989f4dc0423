"""The voxel detector, whose dense per-voxel supervision makes CPU training fast.

Each voxel predicts its object's class and box. Voxels with overlapping boxes are clustered into
candidates, which self-attention then rescores.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.model.config import DetectorConfig
from vote2cap.model.layers import EncoderLayer, OutputHead
from vote2cap.model.voxel.candidates import (
    RELATION_COUNT,
    STATISTIC_COUNT,
    VoxelPredictions,
    compute_relations,
    pool_candidates,
)
from vote2cap.model.voxel.encoder import VoxelEncoder, VoxelGrid
from vote2cap.ops.linear import Linear

_PRIOR_BOX_SIZE = 0.5  # metres
_MAX_OFFSET = 0.7  # from a voxel to its box's centre, as a fraction of the box size
_MASK_LOGIT = 30.0  # large enough to saturate a softmax


class VoxelDetections(NamedTuple):
    """The voxel detector's outputs. The first three fields are as in `Detections`."""

    boxes: Tensor  # [1, B, Q, 6]
    logits: Tensor  # [1, B, Q, classes + 1]
    caption_features: Tensor  # [B, Q, W]
    weight_sum: Tensor  # [B, Q], over each candidate's voxels; 0 marks padding
    voxel_predictions: VoxelPredictions


class VoxelDetector(nn.Module):
    def __init__(self, config: DetectorConfig, class_count: int) -> None:
        super().__init__()
        assert config.voxels is not None
        self.config, width, in_width = config.voxels, config.width, config.voxels.widths[1]
        self.encoder = VoxelEncoder(config.voxels)
        self.neck = nn.Sequential(nn.LayerNorm(in_width), Linear(in_width, width), nn.ReLU())
        self.voxel_label, self.voxel_box = OutputHead(width, class_count + 1), OutputHead(width, 7)
        self.pooled, self.traits = Linear(width, width), Linear(STATISTIC_COUNT, width)
        self.relations = nn.Sequential(
            Linear(RELATION_COUNT, 16), nn.ReLU(), Linear(16, config.heads)
        )
        self.layers = nn.ModuleList(
            EncoderLayer(width, config.heads, 0) for _ in range(config.decoder_layers)
        )
        self.norm, self.label = nn.LayerNorm(width), OutputHead(width, class_count + 1)

    def forward(self, cloud: Tensor, grid: VoxelGrid | None = None) -> VoxelDetections:
        """Return the detections for `cloud` [B, N, 7]. `grid` is computed if None."""
        view_count = 1 if self.training else self.config.views
        voxels = self._predict_voxels(grid or self.encoder.find_patches(cloud))
        if view_count > 1:
            other_views = (self._predict_view(cloud, view) for view in range(1, view_count))
            voxels = VoxelPredictions(*map(torch.cat, zip(voxels, *other_views)))
        with torch.autocast(cloud.device.type, enabled=False):
            floor_z = cloud[:, 0, 2] - cloud[:, 0, -1]
            candidates = pool_candidates(voxels, floor_z, self.config.candidates, view_count)
        is_padding, prior = candidates.weight_sum == 0, candidates.probabilities

        x = self.pooled(candidates.features) + self.traits(candidates.statistics)
        bias = self.relations(compute_relations(candidates)).permute(0, 3, 1, 2)
        bias = bias - _MASK_LOGIT * is_padding[:, None, None]
        for layer in self.layers:
            x = layer(x, bias)
        x = self.norm(x)
        # The head predicts a residual on the voxels' class log-probabilities, and a logit for
        # "no object".
        residual, no_object = self.label(x).float().split([prior.shape[-1], 1], -1)
        class_logits = (residual + (prior + 1e-4).log()).log_softmax(-1)
        no_object = no_object.masked_fill(is_padding[..., None], _MASK_LOGIT)
        logits = torch.cat([class_logits, no_object], -1)[None]
        return VoxelDetections(candidates.boxes[None], logits, x, candidates.weight_sum, voxels)

    def _predict_voxels(self, grid: VoxelGrid) -> VoxelPredictions:
        features, count = self.neck(self.encoder(grid)), len(grid.xyz)
        logits, features = self.voxel_label(features)[:count].float(), features[:count].float()
        with torch.autocast(features.device.type, enabled=False):
            offset, log_size, quality = self.voxel_box(features).split([3, 3, 1], 1)
        size = _PRIOR_BOX_SIZE * log_size.clamp(-5, 4).exp()
        boxes = torch.cat([grid.xyz + _MAX_OFFSET * (size + 0.02) * offset.tanh(), size], 1)
        batch_index = grid.levels[1].scenes
        return VoxelPredictions(boxes, logits, quality[:, 0], features, grid.xyz, batch_index)

    def _predict_view(self, cloud: Tensor, view: int) -> VoxelPredictions:
        """Return voxel predictions for test-time augmentation `view`, in the frame of `cloud`.

        The rotation is `view` times 90 degrees. Odd views have no colour; views 4-7 are flipped.
        """
        flip = [-1 if view > 3 else 1, 1, 1]
        transform = cloud.new_tensor(build_z_rotation(view * math.pi / 2).round() * flip)
        xyz, colour, height = cloud.split([3, 3, 1], -1)
        if view % 2:
            colour = torch.zeros_like(colour)
        augmented = torch.cat([xyz @ transform, colour, height], -1)
        voxels = self._predict_voxels(self.encoder.find_patches(augmented))
        boxes = voxels.boxes @ torch.block_diag(transform.T, transform.T.abs())
        return voxels._replace(boxes=boxes, xyz=voxels.xyz @ transform.T)
