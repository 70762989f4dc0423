"""The voxel detector's losses: class, box and quality per voxel, and class per candidate."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.data.batches import Batch
from vote2cap.model.network import Vote2Cap
from vote2cap.model.voxel.candidates import VoxelPredictions
from vote2cap.model.voxel.detector import VoxelDetections
from vote2cap.model.voxel.encoder import VoxelGrid
from vote2cap.ops.boxes import compute_giou, compute_iou
from vote2cap.train.objectives import Objective
from vote2cap.utils.distributed import get_loss_normalizer

_BALANCING_EXPONENT = 0.6  # 1 would weight all objects equally, and 0 all voxels
_BACKGROUND_VOXEL_COUNT = 150  # background voxels are weighted like an object of this size
_LABEL_SMOOTHING = 0.05
_BOX_WEIGHT, _SIZE_WEIGHT, _CANDIDATE_WEIGHT = 2, 0.3, 0.5
_NEGATIVE_IOU, _POSITIVE_IOU = 0.15, 0.45  # the objectness target is linear between them


class VoxelDetectionObjective(Objective):
    def __init__(self, model: Vote2Cap) -> None:
        self.network = model
        self.model = model
        self.trainable_module = model

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        batch, grid = prepared
        outputs = self.network.detector(batch.cloud, grid)
        with torch.autocast(batch.cloud.device.type, enabled=False):
            box_indices = assign_voxels_to_boxes(grid, batch)
            losses = _compute_voxel_losses(outputs.voxel_predictions, batch, box_indices)
            losses["candidate"] = _CANDIDATE_WEIGHT * _compute_candidate_loss(outputs, batch)
            return losses


def assign_voxels_to_boxes(grid: VoxelGrid, batch: Batch) -> Tensor:
    """Return each voxel's smallest ground-truth box, as indices [V] into the flat boxes [B * G].

    Background voxels get the index B * G.
    """
    boxes_per_scene, background = batch.classes.shape[1], batch.classes.numel()
    volumes = batch.boxes[..., 3:].prod(-1).flatten()
    volume_order = F.pad(volumes.argsort(), (0, 1), value=background)
    volume_ranks = volume_order.argsort()
    volume_ranks[:-1].masked_fill_(batch.classes.flatten() < 0, background)
    offsets = boxes_per_scene * torch.arange(len(batch.boxes), device=volumes.device)[:, None]
    point_boxes = (batch.point_box + offsets).masked_fill(batch.point_box < 0, background).flatten()
    min_ranks = volume_ranks.new_full((len(grid.xyz),), background)
    min_ranks = min_ranks.scatter_reduce(0, grid.voxel_index, volume_ranks[point_boxes], "amin")
    return volume_order[min_ranks]


def _compute_voxel_losses(
    predictions: VoxelPredictions, batch: Batch, box_indices: Tensor
) -> dict[str, Tensor]:
    logits, background = predictions.logits, batch.classes.numel()
    counts = box_indices.bincount(minlength=background + 1).float()
    counts[background] = _BACKGROUND_VOXEL_COUNT
    weight = counts[box_indices] ** -_BALANCING_EXPONENT
    foreground = (box_indices < background).nonzero()[:, 0]
    classes = F.pad(batch.classes.flatten(), (0, 1), value=logits.shape[1] - 1)[box_indices]
    class_loss = F.cross_entropy(
        logits, classes, reduction="none", label_smoothing=_LABEL_SMOOTHING
    )

    boxes = predictions.boxes[foreground]
    target_boxes = batch.boxes.flatten(0, 1)[box_indices[foreground]]
    box_weight = weight[foreground] / get_loss_normalizer(weight[foreground].sum())
    iou = compute_iou(boxes.detach(), target_boxes)
    size_loss = ((boxes[:, 3:] + 0.02) / (target_boxes[:, 3:] + 0.02)).log().abs().sum(1)
    quality_logits = predictions.quality[foreground]
    quality_loss = F.binary_cross_entropy_with_logits(quality_logits, iou, reduction="none")
    return {
        "class": weight @ class_loss / get_loss_normalizer(weight.sum()),
        "giou": _BOX_WEIGHT * box_weight @ (1 - compute_giou(boxes, target_boxes)),
        "size": _SIZE_WEIGHT * box_weight @ size_loss,
        "quality": box_weight @ quality_loss,
    }


def _compute_candidate_loss(outputs: VoxelDetections, batch: Batch) -> Tensor:
    """Return the candidates' cross-entropy against soft targets.

    Each candidate is assigned to its highest-IoU ground-truth box, and only the best-scoring
    candidate of a box is a positive.
    """
    valid_mask, logits = outputs.weight_sum > 0, outputs.logits[0]
    pairwise_iou = compute_iou(outputs.boxes[0][:, :, None], batch.boxes[:, None])
    pairwise_iou = pairwise_iou * (batch.classes >= 0)[:, None]
    iou, box_indices = pairwise_iou.max(2)  # [B, Q]
    score = iou * outputs.weight_sum**0.2
    max_scores = torch.zeros_like(pairwise_iou[:, 0]).scatter_reduce(1, box_indices, score, "amax")
    is_best = score == max_scores.gather(1, box_indices)
    objectness = ((iou - _NEGATIVE_IOU) / (_POSITIVE_IOU - _NEGATIVE_IOU)).clamp(0, 1) * is_best
    classes = F.one_hot(batch.classes.gather(1, box_indices).clamp(min=0), logits.shape[-1] - 1)
    classes = (1 - _LABEL_SMOOTHING) * classes + _LABEL_SMOOTHING / classes.shape[-1]
    targets = torch.cat([objectness[..., None] * classes, 1 - objectness[..., None]], -1)
    total = -((targets * logits.log_softmax(-1)).sum(-1) * valid_mask).sum()
    return total / get_loss_normalizer(valid_mask.sum() / 2)
