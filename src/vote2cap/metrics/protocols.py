"""Dense-captioning protocols: how predictions are matched to objects, and how misses are scored."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vote2cap.data.annotations import References
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.metrics.bootstrap import Score
from vote2cap.metrics.detection import THRESHOLDS, compute_pairwise_iou
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.text import METRICS, compute_text_score

_SCAN2CAP_MAX_REFERENCE_TOKENS = 30
Scores = dict[str, float | None]  # None if the metric was not computed


class Match(NamedTuple):
    """The caption and IoU of the prediction matched to an object. The default is a miss."""

    caption: str = ""
    iou: float = 0.0


class EvaluationResult(NamedTuple):
    matches: list[Match]  # one per object, in the order of the references
    scores: dict[str, Score | None]

    @property
    def totals(self) -> Scores:
        return {name: score and score.total for name, score in self.scores.items()}


def match_objects(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
    exclusive: bool,
) -> list[Match]:
    """Return the prediction with the highest IoU for each object in `references`.

    If `exclusive`, a prediction can match only its highest-IoU box, with or without references.
    """
    matches: dict[tuple[str, int], Match] = {}
    for scene in predictions.keys() & ground_truth.keys():
        proposals, objects = predictions[scene], ground_truth[scene]
        indices = np.flatnonzero(proposals.is_object)
        ious = compute_pairwise_iou(proposals.boxes[indices], objects.boxes)
        if not ious.size:
            continue
        if exclusive:
            ious *= ious.argmax(1)[:, None] == np.arange(ious.shape[1])
        for object_id, column in zip(objects.ids.tolist(), ious.T):
            caption = proposals.captions[indices[column.argmax()]]
            matches[scene, object_id] = Match(caption, column.max())
    return [matches.get(key, Match()) for key in references]


def evaluate_scan2cap(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
    meteor: Meteor | None = None,
    metrics: Iterable[str] = METRICS,
    thresholds: Iterable[float] = THRESHOLDS,
) -> EvaluationResult:
    """Return matches and scores of `predictions` under the Scan2Cap protocol.

    All published tables use this protocol. It scores an unmatched object as the caption `sos eos`.
    """
    matches = match_objects(predictions, ground_truth, references, exclusive=True)
    texts = [
        [add_boundary_tokens(tokens[:_SCAN2CAP_MAX_REFERENCE_TOKENS]) for tokens in sentences]
        for sentences in references.values()
    ]
    scores = {}
    for threshold in thresholds:
        captions = [match.caption if match.iou > threshold else "" for match in matches]
        candidates = [add_boundary_tokens(caption.split()) for caption in captions]
        for metric in metrics:
            scores[f"{metric}@{threshold}"] = compute_text_score(metric, candidates, texts, meteor)
    return EvaluationResult(matches, scores)


def evaluate_strict(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
    meteor: Meteor | None = None,
) -> EvaluationResult:
    """Return matches and mean per-object scores of `predictions`; unmatched objects score 0.

    This is the metric as the Vote2Cap-DETR paper defines it.
    """
    matches = match_objects(predictions, ground_truth, references, exclusive=False)
    texts = [[" ".join(tokens) for tokens in sentences] for sentences in references.values()]
    candidates = [match.caption for match in matches]
    unmasked = {metric: compute_text_score(metric, candidates, texts, meteor) for metric in METRICS}
    ious = np.array([match.iou for match in matches])
    scores = {
        f"{metric}@{k}": score and Score.from_item_scores(score.per_item * (ious >= k))
        for k in THRESHOLDS
        for metric, score in unmasked.items()
    }
    return EvaluationResult(matches, scores)


def evaluate_protocols(
    predictions: Mapping[str, Proposals],
    ground_truth: Mapping[str, Objects],
    references: References,
    meteor: Meteor,
) -> dict[str, EvaluationResult]:
    """Return the results of the scan2cap and strict protocols, keyed by protocol name."""
    captions = [caption for proposals in predictions.values() for caption in proposals.captions]
    texts = [" ".join(tokens) for group in references.values() for tokens in group]
    meteor.register_vocabulary(captions + texts)
    return {
        "scan2cap": evaluate_scan2cap(predictions, ground_truth, references, meteor),
        "strict": evaluate_strict(predictions, ground_truth, references, meteor),
    }


def add_boundary_tokens(tokens: list[str]) -> str:
    """Join `tokens` with spaces, between `sos` and `eos`."""
    return " ".join(["sos", *tokens, "eos"])
