"""Evaluation of a pipeline run's saved predictions, with baselines and confidence intervals."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from vote2cap.data.annotations import References, find_objects_without_box
from vote2cap.data.parquet import write_rows
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.digests import digest_json
from vote2cap.files import read_json, write_json
from vote2cap.metrics.baselines import (
    compute_best_reference_scores,
    replace_captions,
    select_baseline_caption,
)
from vote2cap.metrics.bootstrap import SINGLE_SCENE_WARNING, Score
from vote2cap.metrics.detection import (
    bootstrap_detection_scores,
    compute_detection_scores,
    get_common_class_names,
    warn_unknown_classes,
)
from vote2cap.metrics.grounding import (
    CAPTION_ACCURACY_KEY,
    evaluate_caption_grounding,
    evaluate_reference_grounding,
)
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.predictions import read_predictions
from vote2cap.metrics.protocols import EvaluationResult, Match, Scores, evaluate_protocols
from vote2cap.metrics.records import Estimate, Estimates, compute_estimates, write_estimates
from vote2cap.metrics.text import SINGLE_ITEM_WARNING
from vote2cap.utils.progress import format_truncated_list

log = logging.getLogger(__name__)


class RunScores:
    """Accumulates the detection and caption scores of a run, and writes them to a directory."""

    def __init__(self, data_name: str, ground_truth: dict[str, Objects]) -> None:
        self.ground_truth, self.classes = ground_truth, get_common_class_names(ground_truth)
        self.metrics: dict[str, Any] = {"data": data_name}
        self.summary: dict[str, float] = {}  # few enough scores to be the columns of DVC's tables
        self.estimates, self.object_rows = Estimates(), list[dict[str, Any]]()
        if len(ground_truth) == 1:
            log.warning(SINGLE_SCENE_WARNING)

    def add_detection(self, directory: Path, stage: str) -> None:
        """Compute and record the detection scores of the `stage` predictions in `directory`.

        Predictions for additional sampling seeds and per decoder layer are included if present.
        """
        targets = self.ground_truth
        predictions, *repeats = self._read_repeats(directory, stage)
        warn_unknown_classes(predictions, self.classes)
        self.metrics["detection"] = scores = compute_detection_scores(predictions, targets)
        self.summary["mAP@0.5"] = scores["mAP@0.5"]
        scene_digest = digest_json(sorted(targets))
        for name, samples in bootstrap_detection_scores(predictions, targets).items():
            # A resample omits some rare classes, which biases the mean over classes upwards.
            centred = samples - samples.mean() + scores[name]
            self.estimates[f"detection.{name}"] = Estimate(scores[name], centred, scene_digest)
        if repeats:
            repeat_scores = [compute_detection_scores(repeat, targets) for repeat in repeats]
            scores["spread"] = _compute_mean_std([scores, *repeat_scores])
        if paths := sorted(directory.glob("layer*.json"), key=lambda path: int(path.stem[5:])):
            layers = (read_predictions(path, self.classes) for path in paths)
            by_layer = [*(compute_detection_scores(layer, targets) for layer in layers), scores]
            scores["mAP@0.5 by layer"] = {str(i): row["mAP@0.5"] for i, row in enumerate(by_layer)}

    def add_captions(
        self,
        dataset: str,
        directory: Path,
        stages: list[str],
        train_references: References,
        references: References,
        meteor: Meteor,
    ) -> None:
        """Score the captions of `stages` in `directory` against `references`.

        The stage "control" is added: the first stage's boxes with a constant caption selected
        from `train_references`.
        """
        if missing := find_objects_without_box(references, self.ground_truth):
            log.warning("%s: captions without a ground-truth box count as misses: %s",
                        dataset, format_truncated_list(missing))  # fmt: skip
        if len(references) == 1:
            log.warning(SINGLE_ITEM_WARNING)
        predictions = {stage: self._read_repeats(directory, stage) for stage in stages}
        baseline_caption = select_baseline_caption(train_references)
        predictions["control"] = [replace_captions(predictions[stages[0]][0], baseline_caption)]
        meteor.register_vocabulary(map(" ".join, chain.from_iterable(train_references.values())))
        grounding_path = directory / "grounding.json"
        grounding = read_json(grounding_path) if grounding_path.exists() else None

        self.metrics[dataset] = scores = dict[str, dict[str, Any]]()
        scenes = [scene for scene, _ in references]
        upper_bounds = compute_best_reference_scores(references)
        for stage, repeats in predictions.items():
            runs = [evaluate_protocols(p, self.ground_truth, references, meteor) for p in repeats]
            results = runs[0]
            scores[stage] = {protocol: result.totals for protocol, result in results.items()}
            if len(runs) > 1:
                scores[stage]["spread"] = {
                    protocol: _compute_mean_std([run[protocol].totals for run in runs])
                    for protocol in results
                }
            for protocol, result in results.items():
                labels = {"dataset": dataset, "stage": stage, "protocol": protocol}
                rows = _iter_object_rows(result, references, upper_bounds)
                self.object_rows += (labels | row for row in rows)
                self._add_estimates(".".join(labels.values()), result.scores, scenes)
            if grounding:
                scores[stage]["grounding"] = self._evaluate_grounding(
                    dataset, stage, grounding, results["strict"].matches, references
                )
        scores["control"]["caption"] = baseline_caption
        self.summary |= {f"{dataset} {s} C@0.5": scores[s]["scan2cap"]["C@0.5"] for s in stages}

    def write_outputs(self, directory: Path) -> None:
        """Write metrics.json, summary.json, intervals.parquet and objects.parquet."""
        write_json(directory / "metrics.json", self.metrics)
        write_json(directory / "summary.json", {k: round(v, 2) for k, v in self.summary.items()})
        write_estimates(self.estimates, directory / "intervals.parquet")
        write_rows(self.object_rows, directory / "objects.parquet")

    def _evaluate_grounding(
        self, dataset: str, stage: str, boxes: dict, matches: list[Match], references: References
    ) -> Scores:
        """Return the accuracies of `boxes` (from grounding.json), and record their estimates."""
        prefix, scores = f"{dataset}.{stage}.grounding", {}
        if reference_boxes := boxes["references"].get(stage):
            scores = evaluate_reference_grounding(reference_boxes, self.ground_truth, references)
            sentence_scenes = [scene for (scene, _), group in references.items() for _ in group]
            self._add_estimates(prefix, scores, sentence_scenes)
        caption_score = evaluate_caption_grounding(
            boxes["captions"], matches, self.ground_truth, references
        )
        scores[CAPTION_ACCURACY_KEY] = caption_score
        object_scenes = [scene for scene, _ in references]
        self._add_estimates(prefix, {CAPTION_ACCURACY_KEY: caption_score}, object_scenes)
        return {name: score and score.total for name, score in scores.items()}

    def _add_estimates(
        self, prefix: str, scores: dict[str, Score | None], scenes: list[str]
    ) -> None:
        for name, estimate in compute_estimates(scores, scenes).items():
            self.estimates[f"{prefix}.{name}"] = estimate

    def _read_repeats(self, directory: Path, stage: str) -> list[dict[str, Proposals]]:
        """Return the predictions of `stage` in `directory`, one entry per point-sampling seed."""
        paths = [directory / f"{stage}.json", *sorted(directory.glob(f"{stage}.repeat*.json"))]
        return [read_predictions(path, self.classes) for path in paths]


def _compute_mean_std(repeats: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Return the mean and standard deviation of each scalar score across `repeats`."""
    names = [name for name, value in repeats[0].items() if isinstance(value, float)]
    series = {name: [scores[name] for scores in repeats] for name in names}
    return {name: {"mean": fmean(v), "deviation": stdev(v)} for name, v in series.items()}


def _iter_object_rows(
    result: EvaluationResult, references: References, upper_bounds: list[float]
) -> Iterator[dict]:
    """Yield the row of objects.parquet for each object in `references`."""
    for index, ((scene, object_id), sentences) in enumerate(references.items()):
        yield {
            "scene": scene,
            "object_id": object_id,
            "iou": float(result.matches[index].iou),
            "caption": result.matches[index].caption,
            "references": [" ".join(tokens) for tokens in sentences],
            "best_reference_C": upper_bounds[index],
            **{name: s and float(s.per_item[index]) for name, s in result.scores.items()},
        }
