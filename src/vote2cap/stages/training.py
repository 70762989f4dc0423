"""The training stages: detector pretraining, then MLE and SCST for each caption set."""

import math
import shutil
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from vote2cap.data.config import InputConfig
from vote2cap.digests import Files, digest_file
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.metadata import read_provenance
from vote2cap.model.config import CaptionerConfig, DetectorConfig, ModelConfig
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.paths import get_project_root
from vote2cap.pipeline.stage import TRAINING, Job, Stage
from vote2cap.stages.inputs import (
    list_model_files,
    read_manifest_splits,
    read_split_scenes,
    resolve_named_model,
)
from vote2cap.text.vocabulary import Vocabulary
from vote2cap.train.config import (
    MleConfig,
    PretrainConfig,
    ScstConfig,
    StageConfig,
    ValidationConfig,
)

if TYPE_CHECKING:
    from vote2cap.model.network import Vote2Cap
    from vote2cap.train.loop import History
    from vote2cap.train.trainer import Trainer
    from vote2cap.train.validation import Split

_MODEL_FILES = ("model.safetensors", "config.json")


def train_detector(
    job: Job,
    seed: int,
    start: str | None,
    input: InputConfig,
    detector: DetectorConfig,
    pretrain: PretrainConfig,
    validation_held_out: float,
) -> None:
    """Train the detector on every training scene."""
    validation = ValidationConfig(validation_held_out)
    trainer = _build_trainer(job, seed, start, validation, requires_points=True)
    model, history = trainer.pretrain(ModelConfig(input, detector, None), pretrain)
    _save_outputs(job, trainer, pretrain, model, history)


def train_mle(
    job: Job,
    seed: int,
    start: str | None,
    captioner: CaptionerConfig,
    mle: MleConfig,
    validation: ValidationConfig,
) -> None:
    """Train a captioner by maximum likelihood."""
    from vote2cap.model.checkpoints.storage import read_stored_model

    detector = read_stored_model(job.inputs["pretrain"]) if "pretrain" in job.inputs else None
    trainer = _build_trainer(job, seed, start, validation, requires_points=not captioner.objects)
    vocabulary = Vocabulary.from_file(job.inputs[f"annotations_{job.captions}"] / "vocabulary.json")
    _save_outputs(job, trainer, mle, *trainer.train_mle(detector, captioner, vocabulary, mle))


def train_scst(job: Job, seed: int, scst: ScstConfig, validation: ValidationConfig) -> None:
    """Fine-tune only the captioner, with CIDEr-D as the reward."""
    from vote2cap.model.checkpoints.storage import read_model

    mle_directory = job.inputs[f"mle_{job.captions}"]
    model = read_model(mle_directory, job.own_code is not None)
    trainer = _build_trainer(job, seed, None, validation, not model.config.has_object_captioner)
    mle_origin = read_provenance(mle_directory)
    job.origin["start"] = mle_origin.get("start")
    mle_score = max(mle_origin.get("decoders", {}).values(), default=-math.inf)
    _save_outputs(job, trainer, scst, *trainer.train_scst(model, scst, mle_score))


def _build_trainer(
    job: Job, seed: int, start: str | None, validation: ValidationConfig, requires_points: bool
) -> "Trainer":
    from vote2cap.model.checkpoints.storage import read_stored_model
    from vote2cap.train.trainer import Trainer

    start_model = job.origin["start"] = None
    if start:
        directory = resolve_named_model(start)
        start_model = read_stored_model(directory)
        digest = digest_file(directory / "model.safetensors")
        job.origin["start"] = {
            "name": start,
            "weights": digest,
            "origin": read_provenance(directory),
        }
    train, val = _read_splits(job, validation.held_out, requires_points)
    code, decoders = job.own_code, validation.decoders
    return Trainer(job.name, train, val, job.work, seed, job.compute, start_model, code, decoders)


def _read_splits(job: Job, held_out: float, requires_points: bool) -> list["Split"]:
    """Return the training and validation splits. If `held_out` > 0, "val" is never read."""
    from vote2cap.train.validation import Split, select_held_out_scenes

    train = Split(*read_split_scenes(job, "train"))
    if held_out:
        names = read_manifest_splits(job)["train"]
        val_names = select_held_out_scenes(names, held_out)
        splits = [train.select_scenes(set(names) - val_names), train.select_scenes(val_names)]
    else:
        splits = [train, Split(*read_split_scenes(job, "val"))]
    if requires_points:
        splits = [
            split.select_scenes({s.name for s in split.scenes if s.has_points}) for split in splits
        ]
    for split, split_name in zip(splits, ("training", "validation")):
        if not split.scenes:
            hint = f"; change validation.held_out={held_out}" if held_out else ""
            raise InputError(f"{job.name}: the {split_name} split has no usable scene{hint}")
    return splits


def _save_outputs(
    job: Job, trainer: "Trainer", config: StageConfig, model: "Vote2Cap", history: "History"
) -> None:
    """On rank 0, save the model, its provenance and its training curves."""
    from vote2cap.model.checkpoints.storage import save_model
    from vote2cap.utils.distributed import get_rank

    if get_rank():
        return
    scenes, origin = trainer.train_split.scenes, dict(job.origin)
    room_sides = [np.ptp(scene.xyz[:, :2], axis=0).max() for scene in scenes if scene.has_points]
    if room_sides:
        origin["room_side"] = float(np.quantile(room_sides, 0.9))
    origin |= {
        "seed": trainer.seed,
        "training": asdict(config),
        "best_step": history.best_step,
        "scores": history.curves[history.best_step],
        "decoders": history.decoders,
    }
    if model.code and model.code == job.own_code:  # bundle only the files that the job imported
        model.code = job.work / "code"
    save_model(model, job.out, origin)
    shutil.copytree(job.work / "curves", job.out / "curves")


def _list_start_files(params: Params, _: str) -> dict[str, Files]:
    outputs = (get_project_root() / "data/models").resolve()
    if params.start and (get_project_root() / params.start).resolve().is_relative_to(outputs):
        raise InputError(
            f"start: training would overwrite {params.start}. Copy it, and set start to the copy: "
            f"cp -rL {params.start} start && dvc add start"
        )
    return list_model_files(params.start)


PRETRAIN = Stage(
    "pretrain",
    train_detector,
    "data/models/pretrain",
    version=1,
    makes=_MODEL_FILES,
    needs=("scenes", "multiview"),
    settings=("seed", "start", "input", "detector", "pretrain", "validation.held_out"),
    reads=_list_start_files,
    when=lambda params: params.has_pretrain_stage,
    trains=True,
    size=TRAINING,
    batch_size="pretrain.batch_size",
)
MLE = Stage(
    "mle",
    train_mle,
    "data/models/{captions}/mle",
    version=1,
    makes=(*_MODEL_FILES, "vocabulary.json"),
    needs=("scenes", "multiview", "annotations_{captions}", "pretrain"),
    settings=("seed", "start", "captioner", "mle", "validation"),
    reads=_list_start_files,
    when=lambda params: "mle" in params.captioning_stages,
    trains=True,
    size=TRAINING,
    batch_size="mle.batch_size",
)
SCST = Stage(
    "scst",
    train_scst,
    "data/models/{captions}/scst",
    version=1,
    makes=(*_MODEL_FILES, "vocabulary.json"),
    needs=("scenes", "multiview", "annotations_{captions}", "mle_{captions}"),
    settings=("seed", "scst", "validation"),
    when=lambda params: "scst" in params.captioning_stages,
    trains=True,
    size=TRAINING,
    batch_size="scst.batch_size",
)
