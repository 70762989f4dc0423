"""Filters for boxes `[Q, 6]`: a minimum point count, and non-maximum suppression (NMS)."""

import torch
from torch import Tensor

from vote2cap.ops.boxes import compute_box_bounds, compute_iou


def has_min_points(boxes: Tensor, xyz: Tensor, min_count: int) -> Tensor:
    """Return whether each of `boxes` [Q, 6] contains at least `min_count` points of `xyz` [N, 3].

    Boxes that reach `min_count` on `xyz[::10]` skip the count over all points.
    """
    has_enough = count_points_in_boxes(boxes, xyz[::10]) >= min_count
    undecided = (~has_enough).nonzero()[:, 0]
    has_enough[undecided] = count_points_in_boxes(boxes[undecided], xyz) >= min_count
    return has_enough


def count_points_in_boxes(boxes: Tensor, xyz: Tensor) -> Tensor:
    """Count the points [N, 3] in each box [Q, 6], including those on its faces."""
    low, high = compute_box_bounds(boxes)
    inside = torch.ones(len(boxes), len(xyz), dtype=torch.bool, device=xyz.device)
    for axis, coordinates in enumerate(xyz.T.contiguous()):
        inside &= (coordinates >= low[:, axis, None]) & (coordinates <= high[:, axis, None])
    return inside.sum(1, dtype=torch.int32)


def apply_nms(boxes: Tensor, scores: Tensor, classes: Tensor, max_iou: float) -> Tensor:
    """Return the indices of the boxes that per-class NMS keeps, in descending order of score."""
    order = scores.argsort(descending=True, stable=True)
    boxes, classes = boxes[order], classes[order]
    overlap_mask = (compute_iou(boxes[:, None], boxes) > max_iou) & (classes[:, None] == classes)
    suppression_matrix = overlap_mask.triu(1).cpu().numpy()
    keep = torch.ones(len(order), dtype=torch.bool).numpy()
    for index, suppressed in enumerate(suppression_matrix):
        if keep[index]:
            keep &= ~suppressed
    return order[torch.from_numpy(keep)]
