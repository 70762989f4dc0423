"""Mean average precision (mAP) and average recall (AR), matching upstream Vote2Cap-DETR."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.errors import InputError
from vote2cap.metrics.bootstrap import sample_scene_counts
from vote2cap.ops.boxes import compute_iou
from vote2cap.utils.progress import format_truncated_list

log = logging.getLogger(__name__)

THRESHOLDS = (0.25, 0.5)
MIN_OBJECTNESS = 0.05


def compute_pairwise_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the float64 IoU matrix [A, B] of the boxes `a` [A, 6] and `b` [B, 6]."""
    return compute_iou(np.asarray(a, float)[:, None], np.asarray(b, float))


def get_common_class_names(ground_truth: Mapping[str, Objects]) -> tuple[str, ...]:
    """Return the class names of `ground_truth`. Raise InputError if they differ between scenes."""
    class_lists = {objects.class_names for objects in ground_truth.values()}
    if len(class_lists) != 1:
        raise InputError(f"ground_truth has {len(class_lists)} distinct class_names, expected 1")
    return class_lists.pop()


def warn_unknown_classes(predictions: Mapping[str, Proposals], classes: Sequence[str]) -> None:
    """Log a warning that lists the predicted labels that are not in `classes`."""
    labels = {label for p in predictions.values() for label in p.select(p.is_object).labels}
    if unknown := sorted(labels - set(classes)):
        log.warning("These predicted labels are not classes of the data set, so they count for "
                    "captioning only: %s.", format_truncated_list(unknown, 12))  # fmt: skip


def compute_detection_scores(
    predictions: Mapping[str, Proposals], ground_truth: Mapping[str, Objects]
) -> dict[str, Any]:
    """Return mAP, AR and per-class AP and recall over the scenes and classes in `ground_truth`."""
    class_names, weights = get_common_class_names(ground_truth), np.ones((1, len(ground_truth)))
    scores: dict[str, Any] = {}
    for threshold, table in _compute_class_scores(predictions, ground_truth, weights).items():
        precision, recall = (
            {name: value for name, value in zip(class_names, row) if not np.isnan(value)}
            for row in table[:, 0].tolist()
        )
        scores[f"mAP@{threshold}"] = sum(precision.values()) / max(len(precision), 1)
        scores[f"AR@{threshold}"] = sum(recall.values()) / max(len(recall), 1)
        scores[f"AP@{threshold}"], scores[f"recall@{threshold}"] = precision, recall
    return scores


def bootstrap_detection_scores(
    predictions: Mapping[str, Proposals], ground_truth: Mapping[str, Objects]
) -> dict[str, np.ndarray]:
    """Return mAP and AR in each bootstrap resample of the scenes, [RESAMPLE_COUNT]."""
    weights = sample_scene_counts(len(ground_truth))
    tables = _compute_class_scores(predictions, dict(sorted(ground_truth.items())), weights)
    return {
        f"{name}@{threshold}": np.nansum(values, 1) / np.isfinite(values).sum(1).clip(1)
        for threshold, table in tables.items()
        for name, values in zip(("mAP", "AR"), table)
    }


def _compute_class_scores(
    predictions: Mapping[str, Proposals], ground_truth: Mapping[str, Objects], weights: np.ndarray
) -> dict[float, np.ndarray]:
    """Return AP and recall [2, R, C] by IoU threshold; NaN for a class without ground truth.

    `weights` [R, scenes] is the multiplicity of each scene in each of R resamples.
    """
    class_count = len(get_common_class_names(ground_truth))
    counts = np.array(
        [np.bincount(objects.classes, minlength=class_count) for objects in ground_truth.values()]
    )
    detections, scene_indices = [np.zeros((3, 0, class_count))], list[int]()
    for index, (scene, objects) in enumerate(ground_truth.items()):
        if scene in predictions:
            detections.append(_match_per_class(predictions[scene], objects, counts[:index].sum()))
            scene_indices += [index] * detections[-1].shape[1]
    confidence, ious, box_indices = np.concatenate(detections, 1)
    scenes, box_counts = np.array(scene_indices, int), weights @ counts
    tables = {threshold: np.zeros((2, *box_counts.shape)) for threshold in THRESHOLDS}
    for c in np.flatnonzero(counts.any(0)):
        order = np.argsort(-confidence[:, c], kind="stable")
        order = order[confidence[order, c] >= 0]  # drops MISSING_PROBABILITY
        for threshold, table in tables.items():
            matched_boxes = np.where(ious[order, c] > threshold, box_indices[order, c], -1)
            table[..., c] = _integrate_precision_recall(matched_boxes, scenes[order], weights)
    denominators = np.where(box_counts, box_counts, np.nan)
    return {threshold: 100 * table / denominators for threshold, table in tables.items()}


def _match_per_class(proposals: Proposals, objects: Objects, box_offset: int) -> np.ndarray:
    """Return each prediction's confidence, best IoU and matched box index per class, [3, P, C].

    Every prediction counts in every class. `box_offset` makes box indices unique across scenes.
    """
    selected = proposals.select(proposals.objectness > MIN_OBJECTNESS)
    matches = np.zeros((3, len(selected.boxes), len(objects.class_names)))
    probabilities = selected.get_class_probabilities(objects.class_names)
    matches[0] = probabilities * selected.objectness[:, None]
    ious = compute_pairwise_iou(selected.boxes, objects.boxes)
    for c in np.unique(objects.classes):
        class_ious = ious * (objects.classes == c)
        matches[1:, :, c] = class_ious.max(1), box_offset + class_ious.argmax(1)
    return matches


def _integrate_precision_recall(
    matched_boxes: np.ndarray, scene_indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return all-point AP and final recall, both multiplied by the ground-truth count: [2, R].

    `matched_boxes` has each detection's box index or -1, by descending confidence. Only the first
    match of a box is a true positive.
    """
    boxes, first_ranks = np.unique(matched_boxes, return_index=True)
    hit_ranks = np.sort(first_ranks[boxes >= 0])
    # Precision is needed only at true positives, so detections between two are counted per scene.
    counts = np.zeros((weights.shape[1], len(hit_ranks) + 1))
    np.add.at(counts, (scene_indices, hit_ranks.searchsorted(np.arange(len(matched_boxes)))), 1)
    true_positives = weights[:, scene_indices[hit_ranks]]
    precision = true_positives.cumsum(1) / (weights @ counts[:, :-1]).cumsum(1).clip(1)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    return np.stack([(envelope * true_positives).sum(1), true_positives.sum(1)])
