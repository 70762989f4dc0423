"""The stages that train the vision-language model and generate its answers."""

import shutil
from dataclasses import replace
from typing import TYPE_CHECKING

from vote2cap.digests import Files
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import TRAINING, Job, Stage
from vote2cap.stages.inputs import list_hub_model_files, list_model_files, load_stage_model
from vote2cap.vlm.config import BridgeConfig, TrainingConfig, VlmDataConfig

if TYPE_CHECKING:
    from vote2cap.vlm.benchmark.evaluation import Evaluation


def train_vlm(
    job: Job,
    seed: int,
    evaluation_model: str | None,
    evaluation_trust_code: bool,
    vlm_data: VlmDataConfig,
    vlm_bridge: BridgeConfig,
    vlm_training: TrainingConfig,
) -> None:
    """Train a bridge from the pretrained detector to a frozen language model."""
    import torch

    from vote2cap.data.store import read_points
    from vote2cap.train.evaluation import set_up_device
    from vote2cap.vlm.model.assistant import Assistant
    from vote2cap.vlm.model.training import build_examples, train_bridge

    evaluation = _build_evaluation(job, vlm_data, "train")
    detector = load_stage_model(job, "pretrain", evaluation_model, evaluation_trust_code)
    torch.manual_seed(seed)
    assistant = Assistant(detector, vlm_bridge, set_up_device(job.compute))
    examples = build_examples(
        assistant,
        evaluation.questions,
        lambda name: read_points(evaluation.get_store_path(name)),
        evaluation.points,
        vlm_training.views,
    )
    train_bridge(assistant, examples, vlm_training, job.work, seed, job.compute.checkpoint_minutes)
    assistant.save(job.out, job.origin)
    for phase in ("align", "tune"):
        shutil.copytree(job.work / phase / "curves", job.out / "curves" / phase)


def generate_answers(job: Job, evaluation_trust_code: bool, vlm_data: VlmDataConfig) -> None:
    """Answer each question from its own scene and, as a blind baseline, from another scene."""
    from vote2cap.train.evaluation import set_up_device
    from vote2cap.vlm.model.assistant import load

    trust_code = evaluation_trust_code or job.own_code is not None
    assistant = load(job.inputs["vlm_train"], set_up_device(job.compute), trust_code=trust_code)
    for name, is_blind in (("model", False), ("blind", True)):
        path = job.work / f"{name}.jsonl"
        evaluation = replace(_build_evaluation(job, vlm_data, "val"), blind=is_blind)
        evaluation.run(lambda: assistant, "ours", path)
        shutil.copyfile(path, job.out / path.name)


def _build_evaluation(job: Job, config: VlmDataConfig, split: str) -> "Evaluation":
    from vote2cap.vlm.benchmark.evaluation import Evaluation
    from vote2cap.vlm.questions import read_questions

    directory = job.inputs["vlm_data"]
    questions = [q for q in read_questions(directory / "questions.parquet") if q.split == split]
    store_directories = [directory / "scenes", job.inputs["scenes"]]
    return Evaluation(questions, store_directories, config.points, config.seed)


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    language_model_files = list_hub_model_files(params.vlm.bridge.language_model)
    return language_model_files | list_model_files(params.evaluation.model)


VLM_TRAIN = Stage(
    "vlm_train",
    train_vlm,
    "data/vlm/model",
    version=1,
    makes=("bridge.safetensors",),
    needs=("scenes", "pretrain", "vlm_data"),
    settings=(
        *("seed", "evaluation.model", "evaluation.trust_code"),
        *("vlm.data", "vlm.bridge", "vlm.training"),
    ),
    reads=_list_input_files,
    trains=True,
    size=TRAINING,
    extra=True,
)
VLM_ANSWERS = Stage(
    "vlm_answers",
    generate_answers,
    "data/vlm/answers",
    version=1,
    makes=("model.jsonl", "blind.jsonl"),
    needs=("scenes", "vlm_data", "vlm_train"),
    settings=("evaluation.trust_code", "vlm.data"),
    reads=_list_input_files,
    size=TRAINING,
    extra=True,
)
