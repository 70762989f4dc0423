"""The stages that save predictions for the validation scenes, so that scoring needs no model."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from filecmp import cmp
from typing import TYPE_CHECKING

from vote2cap.data.annotations import group_references_by_scene
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Scene
from vote2cap.errors import InputError
from vote2cap.files import write_json
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import PREDICTING, Job, Stage
from vote2cap.stages.inputs import (
    list_model_files,
    load_stage_model,
    read_split_references,
    read_split_scenes,
)
from vote2cap.train.config import EvaluationConfig
from vote2cap.utils.progress import format_truncated_list

if TYPE_CHECKING:
    from vote2cap.model.network import Vote2Cap

_MODEL_FILES = ("config.json", "model.safetensors")


def predict_boxes(job: Job, seed: int, evaluation: EvaluationConfig, uses_proposals: bool) -> None:
    """Detect the objects of the validation scenes, or copy their provided proposals."""
    from vote2cap.metrics.predictions import write_predictions
    from vote2cap.model.deduplication import pool_duplicate_labels

    scenes, _ = read_split_scenes(job, "val")
    provided = {
        s.name: pool_duplicate_labels(s.proposals) for s in scenes if s.proposals and uses_proposals
    }
    if "pretrain" not in job.inputs and not evaluation.model:
        check_proposals([scene.name for scene in scenes if scene.name not in provided])
        write_predictions(provided, job.out / "proposals.json", scenes[0].objects.class_names)
        return
    model = load_stage_model(job, "pretrain", evaluation.model, evaluation.trust_code)
    job.origin["model"], model.captioner = asdict(model.config), None
    stem = "imported" if evaluation.model else "pretrain"
    _save_predictions(job, model, scenes, stem, seed, evaluation, evaluation.repeats, provided)
    detector_config = model.config.detector
    if evaluation.each_layer and detector_config and not detector_config.voxels:
        layers = model.detector.decoder.layers
        for depth in range(len(layers) - 1):
            model.detector.decoder.layers = layers[: depth + 1]  # type: ignore[assignment]
            _save_predictions(job, model, scenes, f"layer{depth}", seed, evaluation, 1, provided)


def predict_captions(job: Job, seed: int, evaluation: EvaluationConfig) -> None:
    """Predict boxes, captions and grounding for the validation scenes with each captioner."""
    from vote2cap.metrics.baselines import select_baseline_caption

    scenes, references = read_split_scenes(job, "val")
    trained_stages = [name for name in ("mle", "scst") if f"{name}_{job.captions}" in job.inputs]
    models = {}
    for name in trained_stages or ["imported"]:
        stage = f"{name}_{job.captions}"
        models[name] = load_stage_model(job, stage, evaluation.model, evaluation.trust_code)
    generated: dict[str, set[str]] = defaultdict(set)
    for name, model in models.items():
        if name == "scst" and _is_scst_model_unchanged(job):  # reuse the MLE model's predictions
            for path in list(job.out.glob("mle.*json")):
                shutil.copyfile(path, job.out / path.name.replace("mle", "scst"))
            continue
        repeats = evaluation.repeats
        predictions = _save_predictions(job, model, scenes, name, seed, evaluation, repeats, {})
        for scene, objects in predictions.items():
            generated[scene] |= {caption for caption in objects.captions if caption}
    if not (evaluation.grounding and all(model.captioner for model in models.values())):
        return

    sentences = group_references_by_scene(references)
    reference_boxes = {
        name: _ground_sentences(job, model, scenes, sentences, seed, evaluation)
        for name, model in models.items()
    }
    # One model grounds the captions of all stages, so that their accuracies are comparable.
    listener = next(iter(models.values()))
    baseline_caption = select_baseline_caption(read_split_references(job, job.captions, "train"))
    texts = {scene: sorted(captions | {baseline_caption}) for scene, captions in generated.items()}
    tokens = {scene: [text.split() for text in texts[scene]] for scene in texts}
    boxes = _ground_sentences(job, listener, scenes, tokens, seed, evaluation)
    caption_boxes = {scene: dict(zip(texts[scene], boxes[scene])) for scene in boxes}
    grounding = {"references": reference_boxes, "captions": caption_boxes}
    write_json(job.out / "grounding.json", grounding, None)


def _is_scst_model_unchanged(job: Job) -> bool:
    """Return whether the SCST model's files are identical to the MLE model's."""
    mle, scst = (job.inputs[f"{stage}_{job.captions}"] for stage in ("mle", "scst"))
    return all(cmp(mle / name, scst / name, shallow=False) for name in _MODEL_FILES)


def check_proposals(scenes_without_proposals: Sequence[str]) -> None:
    """Raise InputError if any validation scenes have neither proposals nor a detector."""
    if scenes_without_proposals:
        names = format_truncated_list(scenes_without_proposals)
        raise InputError(
            f"no detector runs on the validation scenes {names}, so they require proposals. "
            "To describe their ground-truth objects, list those again as proposals"
        )


def _save_predictions(
    job: Job,
    model: "Vote2Cap",
    scenes: Sequence[Scene],
    stem: str,
    seed: int,
    config: EvaluationConfig,
    repeat_count: int,
    provided: dict[str, Proposals],
) -> dict[str, Proposals]:
    """Write one predictions file per repeat, and return the predictions of repeat 0.

    The model does not run on the scenes in `provided`, whose proposals are written instead.
    """
    from vote2cap.metrics.predictions import write_predictions
    from vote2cap.train.evaluation import predict_in_batches

    batch_size, class_names = job.compute.evaluation_batch_size, scenes[0].objects.class_names
    decoding = model.config.decoding.apply_overrides(config.beams, config.samples)
    remaining_scenes = [scene for scene in scenes if scene.name not in provided]
    for repeat in reversed(range(repeat_count)):
        predictions = provided | predict_in_batches(
            model, remaining_scenes, seed + repeat, decoding, batch_size, config.suppress
        )
        path = job.out / (f"{stem}.repeat{repeat}.json" if repeat else f"{stem}.json")
        write_predictions(predictions, path, class_names)
    return predictions


def _ground_sentences(
    job: Job,
    model: "Vote2Cap",
    scenes: Sequence[Scene],
    sentences: dict[str, list[list[str]]],
    seed: int,
    config: EvaluationConfig,
) -> dict[str, list[list[float] | None]]:
    """Return the predicted box, or None, for each sentence of each scene."""
    from vote2cap.inference.grounding import select_grounded_boxes
    from vote2cap.train.evaluation import predict_in_batches

    batch_size, suppress = job.compute.evaluation_batch_size, config.suppress
    predictions = predict_in_batches(model, scenes, seed, None, batch_size, suppress, sentences)
    return {
        scene: [
            None if box is None else box.astype(float).round(6).tolist()
            for box in select_grounded_boxes(objects)
        ]
        for scene, objects in predictions.items()
    }


def _list_detection_outputs(params: Params) -> list[str]:
    if params.evaluation.model:
        return ["imported.json"]
    return ["pretrain.json" if params.has_pretrain_stage else "proposals.json"]


DETECT = Stage(
    "detect",
    predict_boxes,
    "data/predictions/detection",
    version=1,
    makes=_list_detection_outputs,
    needs=("scenes", "multiview", "pretrain"),
    settings=("seed", "evaluation", "uses_proposals"),
    reads=lambda params, _: list_model_files(params.evaluation.model),
    size=PREDICTING,
)
DESCRIBE = Stage(
    "describe",
    predict_captions,
    "data/predictions/{captions}",
    version=1,
    makes=lambda params: [f"{name}.json" for name in params.captioning_stages],
    needs=("scenes", "multiview", "annotations_{captions}", "mle_{captions}", "scst_{captions}"),
    settings=("seed", "evaluation"),
    reads=lambda params, _: list_model_files(params.evaluation.model),
    size=PREDICTING,
)
