"""ScanRefer's grounding accuracy: the percentage of sentences localised to the target box."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from vote2cap.data.annotations import References
from vote2cap.data.scene import Objects
from vote2cap.metrics.bootstrap import Score
from vote2cap.metrics.protocols import Match
from vote2cap.ops.boxes import compute_iou

THRESHOLDS = (0.25, 0.5)
CAPTION_ACCURACY_KEY = "caption Acc@0.5"
Box = Sequence[float] | np.ndarray | None  # centre and size; None if there is no prediction


def compute_uniqueness(
    references: References, ground_truth: Mapping[str, Objects]
) -> dict[tuple[str, int], bool]:
    """Return whether each object is the only instance of its class in its scene.

    As in ScanRefer, only objects with references count. An object without a box has no class, so
    it is not unique.
    """
    categories = {
        (scene, object_id): (scene, int(ground_truth[scene].classes[index]))
        for scene, object_id in references
        if (index := ground_truth[scene].get_box_index(object_id)) is not None
    }
    counts = Counter(categories.values())
    return {key: key in categories and counts[categories[key]] == 1 for key in references}


def evaluate_reference_grounding(
    boxes: Mapping[str, Sequence[Box]], ground_truth: Mapping[str, Objects], references: References
) -> dict[str, Score | None]:
    """Return the grounding accuracies of `boxes`: per scene, one box per reference, in order."""
    keys = [key for key, group in references.items() for _ in group]
    iterators = {scene: iter(scene_boxes) for scene, scene_boxes in boxes.items()}
    ious = _compute_target_ious([next(iterators[scene]) for scene, _ in keys], keys, ground_truth)
    is_unique = compute_uniqueness(references, ground_truth)
    return compute_grounding_scores(ious, np.array([is_unique[key] for key in keys]))


def evaluate_caption_grounding(
    boxes_by_caption: Mapping[str, Mapping[str, Box]],
    matches: Sequence[Match],
    ground_truth: Mapping[str, Objects],
    references: References,
) -> Score | None:
    """Return the percentage of detected objects whose generated caption grounds to their box.

    `boxes_by_caption[scene][caption]` is the predicted box. A generic caption is usually grounded
    to another object.
    """
    keys = list(references)
    boxes = [boxes_by_caption[scene].get(match.caption) for (scene, _), match in zip(keys, matches)]
    is_correct = _compute_target_ious(boxes, keys, ground_truth) >= THRESHOLDS[-1]
    is_detected = np.array([match.iou >= THRESHOLDS[-1] for match in matches])
    return _compute_accuracy(is_correct, is_detected)


def _compute_target_ious(
    boxes: Sequence[Box], keys: Sequence[tuple[str, int]], ground_truth: Mapping[str, Objects]
) -> np.ndarray:
    """Return the IoU of each box with its (scene, object id) target; 0 if either is missing."""
    pairs = np.zeros((2, len(keys), 6))
    for pair, (box, (scene, object_id)) in enumerate(zip(boxes, keys)):
        if box is not None and (index := ground_truth[scene].get_box_index(object_id)) is not None:
            pairs[:, pair] = box, ground_truth[scene].boxes[index]
    return compute_iou(*pairs)


def compute_grounding_scores(ious: np.ndarray, is_unique: np.ndarray) -> dict[str, Score | None]:
    """Return overall, unique and multiple accuracies from per-sentence `ious` and `is_unique`."""
    mask = is_unique.astype(bool)
    return compute_accuracies(compute_hit_masks(ious), {"unique": mask, "multiple": ~mask})


def compute_hit_masks(ious: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mask `ious >= threshold` for each threshold, keyed by the score's name."""
    return {f"Acc@{threshold}": ious >= threshold for threshold in THRESHOLDS}


def compute_accuracies(
    hits: Mapping[str, np.ndarray], subsets: Mapping[str, np.ndarray]
) -> dict[str, Score | None]:
    """Return the accuracy of each mask [Q] in `hits`: overall, then for each mask in `subsets`."""
    scores = {name: _compute_accuracy(hit, np.ones_like(hit)) for name, hit in hits.items()}
    for subset, mask in subsets.items():
        scores |= {f"{subset} {name}": _compute_accuracy(hit, mask) for name, hit in hits.items()}
    return scores


def _compute_accuracy(is_correct: np.ndarray, mask: np.ndarray) -> Score | None:
    """Return the accuracy within `mask` in percent, or None if `mask` selects nothing.

    Sentences outside `mask` stay in the score as items of zero weight.
    """
    if not mask.any():
        return None
    per_item = 100.0 * (is_correct & mask)
    total = float(per_item[mask].mean())

    def aggregate_counts(sums: np.ndarray) -> np.ndarray:
        # A resample with no sentence in `mask` is uninformative, so it falls back to the total.
        hits, count = sums[..., 0], sums[..., 1]
        return np.where(count > 0, hits / np.maximum(count, 1), total)

    return Score(total, per_item, np.c_[per_item, mask], aggregate_counts)
