"""Caption scores and submission archives of the Scan2Cap online benchmark."""

import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from vote2cap.data.annotations import References
from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.errors import InputError
from vote2cap.files import atomic_write
from vote2cap.metrics.detection import compute_pairwise_iou
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.predictions import read_predictions, write_predictions
from vote2cap.metrics.protocols import Match, Scores, add_boundary_tokens
from vote2cap.metrics.text import METRICS, compute_text_score
from vote2cap.utils.progress import format_truncated_list

THRESHOLDS = (0, 0.25, 0.5)


def compute_benchmark_scores(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
    meteor: Meteor | None,
) -> dict[str, Scores]:
    """Return the precision, recall and F1 of each caption metric at each IoU threshold.

    The sum of the per-object scores is divided by the prediction count (precision), the object
    count (recall) or the mean of both counts (F1).
    """
    matches = _match_one_to_one(predictions, ground_truth, references)
    candidates = [add_boundary_tokens(match.caption.split()) for match in matches]
    texts = [list(map(add_boundary_tokens, sentences)) for sentences in references.values()]
    scenes = {scene for scene, _ in references} & predictions.keys()
    prediction_count = max(sum(len(predictions[scene].boxes) for scene in scenes), 1)
    mean_count = (prediction_count + len(matches)) / 2
    denominators = {"precision": prediction_count, "recall": len(matches), "F1": mean_count}
    scores = {metric: compute_text_score(metric, candidates, texts, meteor) for metric in METRICS}
    ious = np.array([match.iou for match in matches])
    return {
        name: {
            f"{metric}@{threshold}": score and float(score.per_item @ (ious >= threshold) / count)
            for threshold in THRESHOLDS
            for metric, score in scores.items()
        }
        for name, count in denominators.items()
    }


def _match_one_to_one(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
) -> list[Match]:
    """Return one `Match` per object in `references`, by linear sum assignment on GIoU.

    An unassigned object is matched to prediction 0 of its scene.
    """
    box_indices, matches = defaultdict[str, dict[int, int]](dict), {}
    for scene, object_id in references:
        if (index := ground_truth[scene].get_box_index(object_id)) is not None:
            box_indices[scene][object_id] = index
    for scene, index_by_id in box_indices.items():
        proposals = predictions.get(scene)
        if proposals is None or not len(proposals.boxes):
            continue
        targets = ground_truth[scene].boxes[list(index_by_id.values())]
        similarity = _compute_benchmark_giou(targets[:, None], proposals.boxes)
        assignment = dict(zip(*linear_sum_assignment(similarity, maximize=True)))
        ious = compute_pairwise_iou(targets, proposals.boxes)
        for target, object_id in enumerate(index_by_id):
            index = assignment.get(target, 0)
            matches[scene, object_id] = Match(proposals.captions[index], ious[target, index])
    return [matches.get(key, Match(iou=-1)) for key in references]


def _compute_benchmark_giou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the GIoU of boxes `a` and `b` with zero intersection volume.

    This reproduces the benchmark's scorer, whose intersections are all empty for z-up boxes.
    """
    extent = abs(a[..., :3] - b[..., :3]) + (a[..., 3:] + b[..., 3:]) / 2
    hull = np.maximum(extent, np.maximum(a, b)[..., 3:])
    return (a[..., 3:].prod(-1) + b[..., 3:].prod(-1)) / hull.prod(-1).clip(1e-12) - 1


def write_submission(predictions: Mapping[str, Proposals], directory: Path) -> None:
    """Write `pred.json` to `directory`, and a `submission.zip` that contains it."""
    write_predictions(predictions, directory / "pred.json", SCANNET_CLASSES)
    with atomic_write(directory / "submission.zip") as path, zipfile.ZipFile(path, "w") as archive:
        member = zipfile.ZipInfo("pred.json")  # fixed timestamp, so the archive is reproducible
        archive.writestr(member, (directory / "pred.json").read_bytes(), zipfile.ZIP_DEFLATED)


def check_submission(directory: Path, scenes: Collection[str]) -> None:
    """Raise InputError if the benchmark's scorer would fail on the submission in `directory`."""
    path, json_path = directory / "submission.zip", directory / "pred.json"
    with zipfile.ZipFile(path) as archive:
        if archive.read("pred.json") != json_path.read_bytes():
            raise InputError(f"{path}: the archived pred.json differs from {json_path}")
    predictions = read_predictions(json_path, SCANNET_CLASSES)
    invalid_scenes = {
        "missing test scenes": [scene for scene in scenes if scene not in predictions],
        "scenes outside the test split": [scene for scene in predictions if scene not in scenes],
        "scenes with classes other than ScanNet's 18": [
            scene for scene in predictions if predictions[scene].class_names != SCANNET_CLASSES
        ],
        "scenes without boxes": [scene for scene in predictions if not predictions[scene].captions],
    }
    for error, names in invalid_scenes.items():
        if names:
            raise InputError(f"{path}: {error}: {format_truncated_list(names)}")
