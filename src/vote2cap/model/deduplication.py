"""Removal of duplicate detections across classes and tiles.

Evaluation does not use this module: it applies only upstream Vote2Cap-DETR's per-class NMS.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from vote2cap.data.proposals import NO_OBJECT, Proposals
from vote2cap.ops.boxes import compute_box_corners, compute_iou
from vote2cap.ops.nms import apply_nms

MAX_IOU = 0.25  # the threshold of per-class NMS
_CLASS_AGNOSTIC_IOU, _IDENTICAL_IOU = 0.5, 0.95


def find_distinct_indices(proposals: Proposals) -> np.ndarray:
    """Return the indices that pass per-class and then class-agnostic NMS, highest score first."""
    keep, classes = np.arange(len(proposals.boxes)), proposals.classes
    scores = -proposals.probabilities[:, NO_OBJECT]
    for groups, threshold in ((classes, MAX_IOU), (np.zeros_like(classes), _CLASS_AGNOSTIC_IOU)):
        boxes, score, group = (torch.from_numpy(x[keep]) for x in (proposals.boxes, scores, groups))
        keep = keep[apply_nms(boxes, score, group, threshold).numpy()]
    return keep


def pool_duplicate_labels(proposals: Proposals) -> Proposals:
    """Return `proposals` with identical boxes merged; some detectors emit one copy per label.

    The highest-scoring copy is kept, with class probabilities max-pooled over all copies and
    weighted by their objectness.
    """
    if not len(proposals.boxes):
        return proposals
    proposals = proposals.select(np.argsort(-proposals.objectness, kind="stable"))
    boxes, probabilities = torch.from_numpy(proposals.boxes), proposals.probabilities
    is_copy = [compute_iou(chunk[:, None], boxes) > _IDENTICAL_IOU for chunk in boxes.split(256)]
    best_copy = torch.cat(is_copy).fill_diagonal_(True).byte().argmax(1).numpy()
    pooled = np.zeros_like(probabilities)
    np.maximum.at(pooled, best_copy, probabilities * (proposals.objectness[:, None] + 1e-9))
    pooled[:, NO_OBJECT] = 0
    keep = np.flatnonzero(best_copy == np.arange(len(best_copy)))
    pooled = pooled[keep] / pooled[keep].max(1, keepdims=True)
    pooled[:, NO_OBJECT] = probabilities[keep, NO_OBJECT]
    return replace(proposals.select(keep), probabilities=pooled)


def remove_duplicates(proposals: Proposals) -> Proposals:
    return proposals.select(find_distinct_indices(proposals))


def merge_tiles(tiles: Sequence[Proposals]) -> Proposals:
    """Concatenate the tiles' proposals without duplicates, highest score first.

    Only adjacent tiles can share an object, so NMS covers only the boxes within each tile's extent.
    """
    merged = remove_duplicates(tiles[0])
    for tile in tiles[1:]:
        tile_corners = compute_box_corners(tile.boxes).reshape(-1, 3)
        low, high = tile_corners.min(0, initial=np.inf), tile_corners.max(0, initial=-np.inf)
        corners = compute_box_corners(merged.boxes)
        overlaps = ((corners.max(1) > low) & (corners.min(1) < high)).all(1)
        deduplicated = remove_duplicates(merged.select(overlaps).concatenate(tile))
        merged = merged.select(~overlaps).concatenate(deduplicated)
    return merged.select(merged.probabilities[:, NO_OBJECT].argsort(kind="stable"))
