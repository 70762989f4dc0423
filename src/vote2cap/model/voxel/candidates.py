"""Clustering of per-voxel predictions into candidate objects."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.ops.boxes import compute_box_gap, compute_iou
from vote2cap.ops.clusters import cluster_boxes

STATISTIC_COUNT, RELATION_COUNT = 16, 8
_MIN_SCORE, _SAME_OBJECT_IOU = 0.03, 0.3


class VoxelPredictions(NamedTuple):
    """The predictions of V voxels."""

    boxes: Tensor  # [V, 6]
    logits: Tensor  # [V, classes + 1]
    quality: Tensor  # [V], the logit of the box's predicted IoU
    features: Tensor  # [V, W]
    xyz: Tensor  # [V, 3]
    batch_index: Tensor  # [V]


class Candidates(NamedTuple):
    """Candidate objects as weighted means of voxel clusters. Only `features` has a gradient."""

    boxes: Tensor  # [B, Q, 6]
    probabilities: Tensor  # [B, Q, classes]
    features: Tensor  # [B, Q, W]
    weight_sum: Tensor  # [B, Q]; 0 marks padding
    statistics: Tensor  # [B, Q, STATISTIC_COUNT]: box size, voxel confidence and voxel distribution


def pool_candidates(
    voxels: VoxelPredictions, floor_z: Tensor, max_count: int, view_count: int
) -> Candidates:
    """Cluster the voxels' boxes into at most `max_count` candidates per scene.

    `floor_z` [B] is each scene's floor height. `voxels` holds `view_count` views of each scene.
    """
    boxes, probabilities = voxels.boxes.detach(), voxels.logits.detach().softmax(1)
    score = (1 - probabilities[:, -1]) * voxels.quality.detach().sigmoid()
    rank = cluster_boxes(boxes, score, voxels.batch_index, max_count, _MIN_SCORE, _SAME_OBJECT_IOU)
    keep = (rank >= 0).nonzero()[:, 0]
    cluster, weight = voxels.batch_index[keep] * max_count + rank[keep], score[keep, None] ** 3

    def scatter_sum(values: Tensor) -> Tensor:
        zeros = values.new_zeros(len(floor_z) * max_count, values.shape[1])
        return zeros.index_add(0, cluster, values).unflatten(0, (-1, max_count))

    weight_sum = scatter_sum(weight)
    fraction = weight / weight_sum.flatten(0, 1)[cluster]

    def scatter_mean(values: Tensor) -> Tensor:
        return scatter_sum(values.index_select(0, keep) * fraction)

    fused, centroid = scatter_mean(boxes), scatter_mean(voxels.xyz)
    size, offsets = fused[..., 3:] + 0.02, voxels.xyz[keep] - centroid.flatten(0, 1)[cluster]
    statistics = [
        size[..., :2].sort().values.log(),
        size[..., 2:].log(),
        fused[..., 2:3] - floor_z[:, None, None] - 1,
        scatter_mean(torch.stack([score, probabilities[:, -1], probabilities.amax(1)], 1)) * 4 - 2,
        (weight_sum / view_count + 1e-4).log() / 2,
        (scatter_sum(torch.ones_like(weight)) / view_count + 1).log() - 2,
        4 * (centroid - fused[..., :3]).abs() / size,
        6 * scatter_sum(fraction * offsets**2).sqrt() / (size + 0.2),
        torch.ones_like(weight_sum),
    ]
    means = scatter_mean(probabilities[:, :-1]), scatter_mean(voxels.features)
    return Candidates(fused, *means, weight_sum[..., 0], torch.cat(statistics, -1))


def compute_relations(candidates: Candidates) -> Tensor:
    """Return features [B, Q, Q, RELATION_COUNT] of each pair's second box relative to its first."""
    first, second = candidates.boxes[:, :, None], candidates.boxes[:, None]
    log_weight = (candidates.weight_sum + 1e-4).log()
    gaps = compute_box_gap(first, second)
    overlap = (-gaps).clamp(min=0).minimum(first[..., 3:].minimum(second[..., 3:]))
    relations = [
        4 * compute_iou(first, second),
        *(3 * (overlap / (box[..., 3:] + 1e-3)).prod(-1) for box in (first, second)),
        3 * (-4 * gaps.amax(-1).clamp(min=0)).exp(),
        (second - first)[..., :2].norm(dim=-1).log1p(),
        (second - first)[..., 2],
        (log_weight[:, None] - log_weight[:, :, None]).tanh(),
        F.relu(gaps[..., 2]).log1p(),
    ]
    return torch.stack(relations, -1)
