"""Scoring the boxes or object ids that a model predicts for a grounding task."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from vote2cap.data.annotations import References, find_objects_without_box
from vote2cap.data.delimited import parse_integer
from vote2cap.data.scene import Objects
from vote2cap.errors import InputError
from vote2cap.metrics.grounding import (
    compute_accuracies,
    compute_grounding_scores,
    compute_hit_masks,
    compute_uniqueness,
)
from vote2cap.ops.boxes import compute_iou
from vote2cap.utils.progress import format_truncated_list
from vote2cap.vlm.benchmark import nr3d
from vote2cap.vlm.benchmark.answers import Choice
from vote2cap.vlm.benchmark.scoring import Scores
from vote2cap.vlm.questions import Question

log = logging.getLogger(__name__)


def evaluate_grounding_answers(
    questions: Sequence[Question],
    scored: Sequence[Question],
    choices: Mapping[str, Choice],
    ground_truth: Mapping[str, Objects],
) -> Scores:
    """Return the grounding accuracies of the predictions `choices` on the questions `scored`.

    `questions` has all questions of the same scenes, and determines which objects are unique.
    """
    targets = {q.id: (q.scene, _parse_target_id(q, ground_truth[q.scene])) for q in questions}
    described: References = {target: [] for target in targets.values()}
    without_box = find_objects_without_box(described, ground_truth)
    if without_box:
        examples = format_truncated_list(without_box)
        if len(without_box) == len(described):
            raise InputError(f"no ground-truth box for {examples}; test splits cannot be scored")
        log.warning("Objects without a ground-truth box always count as misses: %s", examples)

    items = [(ground_truth[q.scene], choices.get(q.id), targets[q.id][1]) for q in scored]
    predicted_boxes = np.array([_get_box(objects, choice) for objects, choice, _ in items])
    target_boxes = np.array([_get_box(objects, target) for objects, _, target in items])
    iou = compute_iou(predicted_boxes, target_boxes)
    if questions[0].task == "scanrefer-grounding":
        is_unique = compute_uniqueness(described, ground_truth)
        return compute_grounding_scores(iou, np.array([is_unique[targets[q.id]] for q in scored]))
    hits = compute_hit_masks(iou)
    if {type(choice) for choice in choices.values() if choice is not None} == {int}:
        is_correct = [
            isinstance(choice, int) and objects.get_canonical_id(choice) == target
            for objects, choice, target in items
        ]
        hits = {"Accuracy": np.array(is_correct)} | hits
    subsets = {name: np.array([name in q.kind.split() for q in scored]) for name in nr3d.SUBSETS}
    return compute_accuracies(hits, subsets)


def find_unknown_objects(
    questions: Sequence[Question],
    choices: Mapping[str, Choice],
    ground_truth: Mapping[str, Objects],
) -> list[str]:
    """Return the object ids in `choices` that have no box in `ground_truth`.

    Examples are walls, and ids from a different numbering scheme.
    """
    pairs = ((question.scene, choices.get(question.id)) for question in questions)
    predicted: References = {(scene, c): [] for scene, c in pairs if isinstance(c, int)}
    return find_objects_without_box(predicted, ground_truth)


def _parse_target_id(question: Question, objects: Objects) -> int:
    object_id = parse_integer(" ".join(question.answers), f"the answer to {question.id}")
    return objects.get_canonical_id(object_id)


def _get_box(objects: Objects, choice: Choice) -> np.ndarray:
    """Return the float64 box [6] of `choice`, or a zero box, which overlaps nothing."""
    if isinstance(choice, np.ndarray):
        return choice
    index = None if choice is None else objects.get_box_index(choice)
    return np.zeros(6) if index is None else objects.boxes[index].astype(float)
