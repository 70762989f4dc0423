"""Bipartite matching, the weighted detection losses, and the token cross-entropy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.data.batches import Batch
from vote2cap.model.detector import Detections
from vote2cap.ops.assignment import solve_assignment
from vote2cap.ops.boxes import compute_giou, compute_iou
from vote2cap.ops.points import gather_points
from vote2cap.text.vocabulary import PAD
from vote2cap.utils.distributed import get_loss_normalizer

GIOU_COST = 2
GIOU_WEIGHT, CENTRE_WEIGHT, SIZE_WEIGHT, NO_OBJECT_WEIGHT = 10, 5, 1, 0.25
VOTE_WEIGHT = 10
_MIN_EXTRA_MATCH_IOU = 0.2
_EXTRA_MATCH_COST = 8  # exceeds the difference between any two matching costs
_COLOUR_SCALE = 4  # brings input colours to the scale of normalised features


@torch.no_grad()
def match_queries(outputs: Detections, batch: Batch, copy_count: int = 1) -> Tensor:
    """Return the index [L, B, G] of the query matched to each ground-truth box per layer, or -1.

    `batch` must contain its boxes repeated `copy_count` times.
    """
    target_classes = batch.classes.clamp(min=0)[None, :, :, None]
    probability = outputs.logits.softmax(-1).mT.take_along_dim(target_classes, 2)  # [L, B, G, Q]
    giou = compute_giou(batch.boxes[:, :, None], outputs.boxes[:, :, None])
    cost = -probability - GIOU_COST * giou
    box_count, query_count = cost.shape[2:]
    if box_count > query_count:  # every box must get one query before any box gets a second
        cost[:, :, box_count // copy_count :] += _EXTRA_MATCH_COST
    valid_mask = (batch.classes >= 0).expand(cost.shape[:3])
    return solve_assignment(cost.flatten(0, 1), valid_mask.flatten(0, 1)).view(valid_mask.shape)


@torch.no_grad()
def match_one_to_many(
    outputs: Detections, batch: Batch, copy_count: int
) -> tuple[Batch, Tensor, Tensor]:
    """Match `copy_count` queries to each ground-truth box, in descending order of IoU.

    Returns `batch` with its boxes repeated, the query indices [L, B, G], and the mask [L, B, G] of
    positives for classification. Every match contributes to the box loss. Additional matches are
    positives only if their IoU reaches _MIN_EXTRA_MATCH_IOU, which avoids training false positives.
    """
    batch = batch._replace(
        boxes=batch.boxes.repeat(1, copy_count, 1), classes=batch.classes.repeat(1, copy_count)
    )
    matches = match_queries(outputs, batch, copy_count)
    if copy_count == 1:
        return batch, matches, matches >= 0
    iou = compute_iou(_gather_boxes(outputs, matches), batch.boxes).masked_fill(matches < 0, -1)
    iou, order = iou.unflatten(2, (copy_count, -1)).sort(dim=2, descending=True, stable=True)
    iou[:, :, 0] = 1
    matches = matches.view_as(order).gather(2, order).flatten(2)
    return batch, matches, (matches >= 0) & (iou.flatten(2) >= _MIN_EXTRA_MATCH_IOU)


def _gather_boxes(outputs: Detections, matches: Tensor) -> Tensor:
    return outputs.boxes.gather(2, matches.clamp(min=0)[..., None].expand(-1, -1, -1, 6))


def compute_set_losses(
    outputs: Detections, batch: Batch, matches: Tensor, positive_mask: Tensor | None = None
) -> dict[str, Tensor]:
    """Return the box and class losses per layer, each [L]. By default all matches are positives."""
    is_matched, boxes = matches >= 0, _gather_boxes(outputs, matches)
    positive_mask = is_matched if positive_mask is None else positive_mask
    error = (boxes - batch.boxes).abs().unflatten(-1, (2, 3)) / outputs.bounds.size[:, None]
    box_weight = is_matched / get_loss_normalizer((batch.classes >= 0).sum())

    query_count, no_object = outputs.logits.shape[2], outputs.logits.shape[3] - 1
    # Boxes without a positive match scatter into one extra column, which is then dropped.
    target = matches.new_full((*matches.shape[:2], query_count + 1), no_object)
    columns = matches.masked_fill(~positive_mask, query_count)
    target = target.scatter_(2, columns, batch.classes.expand_as(matches))[..., :query_count]
    nll = -outputs.logits.log_softmax(-1).gather(-1, target[..., None])[..., 0]
    class_weight = torch.where(target == no_object, NO_OBJECT_WEIGHT, 1.0)
    return {
        "giou": GIOU_WEIGHT * (box_weight * (1 - compute_giou(boxes, batch.boxes))).sum((1, 2)),
        "centre": CENTRE_WEIGHT * (box_weight * error[..., 0, :].sum(-1)).sum((1, 2)),
        "size": SIZE_WEIGHT * (box_weight * error[..., 1, :].sum(-1)).sum((1, 2)),
        "class": (class_weight * nll).sum((1, 2)) / get_loss_normalizer(class_weight.sum((1, 2))),
    }


def compute_vote_loss(xyz: Tensor, point_indices: Tensor, batch: Batch) -> Tensor:
    """Return the weighted L1 distance of `xyz` [..., B, M, 3] from the centres of their objects.

    A position's object is the one that contains its source point, `point_indices` [B, M].
    """
    box_indices = batch.point_box.gather(1, point_indices).long()
    on_object = box_indices >= 0
    distance = (xyz - gather_points(batch.vote_targets, box_indices.clamp(min=0))).abs().sum(-1)
    return VOTE_WEIGHT * (distance * on_object).sum() / get_loss_normalizer(on_object.sum())


def compute_colour_loss(outputs: Detections, batch: Batch) -> Tensor:
    """Return the L1 distance between each query's first three channels and its seed point's colour.

    This loss is not in the paper. Boxes do not depend on colour, so a detector with a small hidden
    dimension discards it, and caption training cannot recover it.
    """
    seed_indices = outputs.memory_point[:, : outputs.query_xyz.shape[2]]
    on_object = batch.point_box.gather(1, seed_indices) >= 0
    colour = _COLOUR_SCALE * gather_points(batch.cloud[..., 3:6], seed_indices)
    distance = (outputs.caption_features[..., :3] - colour).abs().mean(-1)
    return (distance * on_object).sum() / get_loss_normalizer(on_object.sum())


def compute_detection_losses(
    outputs: Detections, batch: Batch, matches: Tensor, positive_mask: Tensor, has_refinement: bool
) -> dict[str, Tensor]:
    """Return the set losses summed over layers, the vote loss and any query refinement loss."""
    layer_losses = compute_set_losses(outputs, batch, matches, positive_mask)
    losses = {name: per_layer.sum() for name, per_layer in layer_losses.items()}
    losses["vote"] = compute_vote_loss(outputs.votes, outputs.memory_point, batch)
    if has_refinement:
        seed_indices = outputs.memory_point[:, : outputs.query_xyz.shape[2]]
        losses["refinement"] = compute_vote_loss(outputs.query_xyz[1:], seed_indices, batch)
    return losses


def compute_token_loss(logits: Tensor, token_ids: Tensor) -> Tensor:
    """Return the unweighted mean cross-entropy of `logits` [O, T, V] for `token_ids` [O, T]."""
    total = F.cross_entropy(
        logits.flatten(0, 1), token_ids.flatten(), ignore_index=PAD, reduction="sum"
    )
    return total / get_loss_normalizer((token_ids != PAD).sum())
