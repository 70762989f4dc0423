"""Evaluation of any model's prediction file against raw annotations (`vote2cap score`)."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from vote2cap.data.annotations import (
    Caption,
    References,
    build_references,
    find_objects_without_box,
    read_captions,
)
from vote2cap.data.proposals import Proposals
from vote2cap.data.scannet_paths import read_scene_list
from vote2cap.data.scene import Objects
from vote2cap.datasets.base import Scans
from vote2cap.datasets.config import DataConfig
from vote2cap.datasets.dataset_json.dataset import MANIFEST_NAME, DatasetJson
from vote2cap.datasets.scannet.layouts import open_scans
from vote2cap.datasets.stores import StoredScans
from vote2cap.errors import InputError
from vote2cap.files import read_json
from vote2cap.metrics.benchmark import compute_benchmark_scores
from vote2cap.metrics.detection import (
    compute_detection_scores,
    get_common_class_names,
    warn_unknown_classes,
)
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.predictions import parse_proposals, read_entries
from vote2cap.metrics.prose import tokenize_caption
from vote2cap.metrics.protocols import evaluate_protocols
from vote2cap.metrics.text import SINGLE_ITEM_WARNING
from vote2cap.utils.progress import format_truncated_list, track_progress

log = logging.getLogger(__name__)


def score_file(
    predictions_file: Path,
    annotations: Path,
    scans: Path | None = None,
    labels: Path | None = None,
    split: Path | None = None,
) -> dict[str, Any]:
    """Return the detection and caption scores (scan2cap, strict, benchmark) of `predictions_file`.

    `annotations` is a caption file or a dataset.json. A caption file also requires `scans`, the
    directory of the ground-truth boxes, and `labels` for meshes. `split` lists the scenes to score.
    """
    annotations = annotations / MANIFEST_NAME if annotations.is_dir() else annotations
    dataset = _open_dataset_json(annotations)
    source = dataset or _open_ground_truth(scans, labels)
    captions = list(dataset.captions("captions")) if dataset else read_captions(annotations)
    entries = read_entries(predictions_file, source.described)
    annotated = set(dataset.names()) if dataset else {caption.scene for caption in captions}
    if not entries.keys() & annotated:
        raise InputError(f"{predictions_file} and {annotations} have no scene in common")
    if split:
        scenes = read_scene_list(split)
    elif dataset:
        scenes = sorted(entries.keys() | dataset.listed()["val"])
    else:
        scenes = _select_scenes(captions, annotations, set(entries))
    if dataset and (unknown := sorted(set(scenes) - annotated)):
        raise InputError(f"{annotations}: unknown scenes: {format_truncated_list(unknown)}")
    if missing := [scene for scene in scenes if scene not in entries]:
        log.warning("Scenes without predictions count as misses: %s.",
                    format_truncated_list(missing))  # fmt: skip

    targets = {scene: source.objects(scene) for scene in track_progress(scenes, "Reading boxes")}
    classes = get_common_class_names(targets)
    predictions = {
        scene: parse_proposals(scene_entries, classes, f"{predictions_file}: {scene}")
        for scene, scene_entries in entries.items()
    }
    warn_unknown_classes(predictions, classes)
    scores = {"detection": compute_detection_scores(predictions, targets)}
    if references := build_references(captions, targets):
        return _score_captions(predictions, targets, references) | scores
    if not dataset:
        raise InputError(f"{annotations}: no captions for scenes {format_truncated_list(scenes)}")
    return scores


def _score_captions(
    predictions: dict[str, Proposals], targets: dict[str, Objects], references: References
) -> dict[str, Any]:
    """Tokenise the predicted captions, and return their scores by protocol."""
    if missing := find_objects_without_box(references, targets):
        log.warning("Captions without a ground-truth box count as misses: %s.",
                    format_truncated_list(missing))  # fmt: skip
    if len(references) == 1:
        log.warning(SINGLE_ITEM_WARNING)
    vocabulary = {token for group in references.values() for tokens in group for token in tokens}
    tokenized, meteor = {}, Meteor()
    for scene, proposals in predictions.items():
        captions = [tokenize_caption(caption, vocabulary) for caption in proposals.captions]
        tokenized[scene] = replace(proposals, captions=captions)
    results = evaluate_protocols(tokenized, targets, references, meteor)
    scores = {protocol: result.totals for protocol, result in results.items()}
    return {**scores, "benchmark": compute_benchmark_scores(tokenized, targets, references, meteor)}


def _open_dataset_json(annotations: Path) -> DatasetJson | None:
    """Open `annotations` as a dataset.json, or return None if it has another format."""
    content = read_json(annotations) if annotations.suffix.lower() == ".json" else None
    if isinstance(content, dict) and "scenes" in map(str.lower, content):
        return DatasetJson(DataConfig(), annotations.parent, annotations.name)
    return None


def _open_ground_truth(scans: Path | None, labels: Path | None) -> Scans:
    if scans is None:
        raise InputError("missing option --scans, the directory of the ground-truth boxes")
    return StoredScans(scans) if any(scans.glob("*.zarr")) else open_scans(scans, labels)


def _select_scenes(captions: list[Caption], annotations: Path, predicted: set[str]) -> list[str]:
    """Return the `predicted` scenes, plus the non-training scenes if `annotations` has splits."""
    if annotations.suffix.lower() in (".json", ".parquet"):
        return sorted(predicted | {c.scene for c in captions if c.split != "train"})
    if unpredicted := {caption.scene for caption in captions} - predicted:
        log.warning("%s contains all splits, so its %d scenes without predictions are skipped. "
                    "Pass --split to select scenes.", annotations, len(unpredicted))  # fmt: skip
    return sorted(predicted)
