"""Task names, and the `vlm` section of params.yaml."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from vote2cap.train.config import StageConfig
from vote2cap.utils.config import Settings, bounded_field, check_relative_paths

Task = Literal[
    "scanrefer", "nr3d", "scanqa", "sqa3d", "description", "dialogue", "planning", "counting"
]
Protocol = Literal["default", "gaussianvlm"]
TASKS: tuple[Task, ...] = get_args(Task)
CAPTIONING_TASKS = ("scanrefer", "nr3d")
# Answered with boxes, so not among the tasks that `snakemake vlm` trains on.
GROUNDING_TASKS = ("scanrefer-grounding", "nr3d-grounding")
ALL_TASKS = (*TASKS, *GROUNDING_TASKS)
SHORT_ANSWER_TASKS = ("scanqa", "sqa3d", "counting")
LLM3D_FILE_STEMS = {
    "description": "scene_description",
    "dialogue": "embodied_dialogue_filtered",
    "planning": "embodied_planning_filtered",
}
DEFAULT_POINT_COUNT, DEFAULT_COUNTING_QUESTIONS = 40_000, 1000
SIMILARITY_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class VlmDataConfig(Settings):
    """The `vlm.data` settings.

    Directories are relative to the raw data root. Generated data uses the defaults.
    """

    tasks: tuple[Task, ...] = TASKS
    use_splats: bool = False  # instead of ScanNet's meshes
    points: int = bounded_field(DEFAULT_POINT_COUNT, ge=1)
    counting_questions: int = bounded_field(DEFAULT_COUNTING_QUESTIONS, ge=1)
    seed: int = bounded_field(0, ge=0)
    scanqa: str = "scanqa"
    sqa3d: str = "sqa3d"
    llm3d: str = "3D_LLM"
    scannetpp: str = "scannetpp"
    splats: str = "splats"

    def __post_init__(self) -> None:
        check_relative_paths(self)
        if not self.tasks:
            raise ValueError("tasks must not be empty")

    def list_annotation_files(self, task: str, split: str) -> list[str]:
        """Return the annotation paths of the non-captioning `task` for `split`.

        `split="val"` selects the published evaluation split, which is `test` for SQA3D.
        """
        if task == "scanqa":
            return [f"{self.scanqa}/ScanQA_v1.0_{split}.json"]
        if task == "sqa3d":
            suffix = f"{'test' if split == 'val' else split}_scannetv2.json"
            stems = "questions", "sqa_annotations"
            return [f"{self.sqa3d}/v1_balanced_{stem}_{suffix}" for stem in stems]
        if task == "counting":
            return [f"{self.scannetpp}/splits/nvs_sem_{split}.txt"]
        return [f"{self.llm3d}/3d_llm_{LLM3D_FILE_STEMS[task]}_{split}.json"]


@dataclass(frozen=True)
class BridgeConfig(Settings):
    language_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Hugging Face id or directory
    width: int = bounded_field(128, ge=1)
    heads: int = bounded_field(4, ge=1)
    layers: int = bounded_field(3, ge=1)
    outputs: int = bounded_field(4, ge=1)  # embeddings passed to the language model
    objects: int = bounded_field(64, ge=1)  # maximum per scene
    max_tokens: int = bounded_field(64, ge=1)  # per question, and per answer

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")


@dataclass(frozen=True)
class PhaseConfig(Settings):
    steps: int = bounded_field(1000, ge=1)
    batch_tokens: int = bounded_field(256, ge=1)  # question and answer tokens per batch
    learning_rate: float = bounded_field(1e-3, gt=0)
    validate_every: int = bounded_field(2000, ge=1)

    def to_stage_config(self) -> StageConfig:
        return StageConfig.from_step_schedule(
            self.batch_tokens, self.learning_rate, weight_decay=0.05, max_gradient_norm=1.0,
            validate_every=self.validate_every, optimiser="muon",
        )  # fmt: skip


@dataclass(frozen=True)
class TrainingConfig(Settings):
    mix: dict[Task, float] = field(default_factory=dict)  # sampling weights; 1 by default
    views: int = bounded_field(4, ge=1)  # point samples per scene
    align: PhaseConfig = PhaseConfig()
    tune: PhaseConfig = PhaseConfig()

    def __post_init__(self) -> None:
        if min(self.mix.values(), default=0) < 0:
            raise ValueError(f"the weights in mix must not be negative, got {self.mix}")


@dataclass(frozen=True)
class ScoringConfig(Settings):
    protocol: Protocol = "default"
    similarity_model: str = SIMILARITY_MODEL


@dataclass(frozen=True)
class VlmConfig(Settings):
    data: VlmDataConfig = VlmDataConfig()
    bridge: BridgeConfig = BridgeConfig()
    training: TrainingConfig = field(default_factory=TrainingConfig)
    scoring: ScoringConfig = ScoringConfig()

    @property
    def only_evaluated(self) -> tuple[str, ...]:
        """The tasks with weight 0 in `training.mix`, which are evaluated but not trained on."""
        return tuple(sorted(task for task, weight in self.training.mix.items() if not weight))
