"""Generation of report.html: a run's configuration, scores, scenes, errors and training curves."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.parquet import read_rows
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.files import read_json
from vote2cap.metrics.grounding import CAPTION_ACCURACY_KEY
from vote2cap.metrics.records import Estimate, Estimates, read_estimates
from vote2cap.metrics.text import METRICS
from vote2cap.model.checkpoints.metadata import read_provenance
from vote2cap.model.config import ModelConfig
from vote2cap.report import published
from vote2cap.report.curves import build_training_charts
from vote2cap.report.error_analysis import CAUSES, compute_cider_losses
from vote2cap.report.examples import ReportExamples
from vote2cap.report.pages import write_page
from vote2cap.report.tables import STAGES

_CAPTION_COLUMNS = [f"{metric}@{k}" for k in (0.5, 0.25) for metric in METRICS]
_COLUMNS = {
    "scan2cap": _CAPTION_COLUMNS,
    "strict": _CAPTION_COLUMNS,
    "grounding": [
        *(f"{subset}Acc@{k}" for subset in ("", "unique ", "multiple ") for k in (0.5, 0.25)),
        CAPTION_ACCURACY_KEY,
    ],
}
_DETECTION_COLUMNS = ["mAP@0.5", "AR@0.5", "mAP@0.25", "AR@0.25"]
_VARIANTS = {"vote2cap-detr": "Vote2Cap-DETR", "vote2cap-detr++": "Vote2Cap-DETR++"}
Cell = dict[str, Any] | None  # "value", and optionally "interval" and "signed"
Table = dict[str, dict[str, Cell]]


def write_report(
    directory: Path,
    examples: ReportExamples,
    load_predictions: Callable[[str | None], Mapping[str, Proposals]],
    model_directories: Mapping[str, Path],
    model: ModelConfig,
    as_published: bool = False,
    generated: bool = False,
) -> None:
    """Write report.html to `directory`, which must contain the output of the score stage.

    `load_predictions(caption_set)` returns the predictions of that caption set's final model, or
    the detector's for None. `model_directories` is keyed by training stage. Set `as_published` if
    the scenes are those of the paper's tables, and `generated` if they are synthetic.
    """
    metrics, ground_truth = read_json(directory / "metrics.json"), examples.ground_truth
    estimates = read_estimates(directory / "intervals.parquet")
    rows = read_rows(directory / "objects.parquet")
    cells = {name: _to_cell(estimates.get(f"detection.{name}")) for name in _DETECTION_COLUMNS}
    detection = {"This run": cells}
    if as_published and model.detector and model.classes == SCANNET_CLASSES:
        detection["Paper"] = _to_value_cells(published.DETECTION[model.detector.variant])
    datasets = {}
    for dataset in dict.fromkeys(row["dataset"] for row in rows):
        stages = [stage for stage in STAGES if stage in metrics[dataset]]
        tables = {p: _build_protocol_table(estimates, dataset, stages, p) for p in _COLUMNS}
        if as_published:
            for stage, scores in published.get_caption_scores(model, dataset).items():
                tables["scan2cap"][f"Paper, {STAGES[stage]}"] = _to_value_cells(scores)
        key, title = (dataset, stages[-1], "strict"), STAGES[stages[-1]]
        final_rows = [row for row in rows if (row["dataset"], row["stage"], row["protocol"]) == key]
        datasets[dataset] = {
            "tables": tables,
            "stage": title,
            "object_count": len(final_rows),
            "spread": metrics[dataset][stages[-1]].get("spread", {}).get("scan2cap"),
            "losses": compute_cider_losses(final_rows, ground_truth),
            **examples.add_predictions(f"{dataset} {title}", load_predictions(dataset), final_rows),
        }
    if not datasets:
        examples.add_predictions("detection", load_predictions(None))
    trainings = {
        stage: read_provenance(path) | {"charts": build_training_charts(path)}
        for stage, path in model_directories.items()
    }
    write_page(
        "report.html", directory / "report.html", model=model, metrics=metrics, generated=generated,
        title=f"{_format_model_name(model)} on {metrics['data']}", scene_count=len(ground_truth),
        detection=detection, classes=_build_class_table(metrics["detection"], ground_truth),
        datasets=datasets, causes=CAUSES, gallery=examples.gallery, trainings=trainings,
        origin=read_json(directory / "origin.json"),
    )  # fmt: skip


def _format_model_name(model: ModelConfig) -> str:
    if not model.detector:
        return "The object captioner"
    detector = "A voxel detector" if model.detector.voxels else _VARIANTS[model.detector.variant]
    detector = "A custom detector" if model.detector.code else detector
    return f"{detector} with the object captioner" if model.has_object_captioner else detector


def _build_protocol_table(
    estimates: Estimates, dataset: str, stages: list[str], protocol: str
) -> Table:
    """Return a row of scores per stage, then the paired differences of consecutive stages."""
    columns = _COLUMNS[protocol]
    rows = {s: [estimates.get(f"{dataset}.{s}.{protocol}.{c}") for c in columns] for s in stages}
    rows = {stage: row for stage, row in rows.items() if any(row)}
    table = {STAGES[stage]: dict(zip(columns, map(_to_cell, row))) for stage, row in rows.items()}
    for previous, current in pairwise(rows):
        pairs = zip(rows[previous], rows[current])
        differences = [
            new.compute_paired_difference(old) if new and old else None for old, new in pairs
        ]
        cells = [cell and cell | {"signed": True} for cell in map(_to_cell, differences)]
        table[f"{STAGES[current]} \N{MINUS SIGN} {STAGES[previous]}"] = dict(zip(columns, cells))
    return table


def _to_cell(estimate: Estimate | None) -> Cell:
    return {"value": estimate.value, "interval": estimate.interval} if estimate else None


def _to_value_cells(values: Mapping[str, float]) -> dict[str, Cell]:
    return {name: {"value": value} for name, value in values.items()}


def _build_class_table(detection: dict[str, Any], ground_truth: Mapping[str, Objects]) -> Table:
    """Return the object count, AP and recall of each class, by descending object count."""
    counts = Counter(label for o in ground_truth.values() for label in o.to_proposals().labels)
    columns = ("AP@0.5", "recall@0.5", "AP@0.25", "recall@0.25")
    return {
        name: _to_value_cells({"Objects": count} | {c: detection[c][name] for c in columns})
        for name, count in counts.most_common()
    }
