"""Settings for training, validation, evaluation and compute resources."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from vote2cap.data.config import AugmentConfig
from vote2cap.model.config import MAX_SAMPLES, Decoding
from vote2cap.utils.config import Settings, bounded_field, check_project_path, required_field
from vote2cap.utils.plugins import PluginSpec

CAPTION_WEIGHT = 5.0


@dataclass(frozen=True)
class StageConfig(Settings):
    epochs: int = required_field(ge=1)
    batch_size: int = required_field(ge=1)
    learning_rate: float = required_field(gt=0)
    final_learning_rate: float = bounded_field(1e-6, ge=0)
    warm_up_epochs: int = bounded_field(0, ge=0)
    weight_decay: float = bounded_field(0.1, ge=0)
    max_gradient_norm: float = bounded_field(0.1, gt=0)
    validate_every: int = bounded_field(2000, ge=1)  # in steps
    precision: Literal["mixed", "float32"] = "mixed"
    augment: AugmentConfig = AugmentConfig()
    optimiser: Literal["adamw", "muon"] = "adamw"

    @staticmethod
    def from_step_schedule(batch_size: int, learning_rate: float, **fields: Any) -> "StageConfig":
        """Return a config for a run measured in steps, with warm-up over the first 5% of them.

        `epochs=20` and `warm_up_epochs=1` only encode that fraction.
        """
        return StageConfig(20, batch_size, learning_rate, learning_rate / 50, 1, **fields)

    def compute_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress` (0..1): linear warm-up, then cosine decay.

        The schedule starts and ends at `final_learning_rate`.
        """
        warm_up_fraction = self.warm_up_epochs / self.epochs
        if progress < warm_up_fraction:
            factor = progress / warm_up_fraction
        else:
            factor = (1 + math.cos(math.pi * progress)) / 2
        return self.final_learning_rate + factor * (self.learning_rate - self.final_learning_rate)


@dataclass(frozen=True)
class SupervisedConfig(StageConfig):
    colour_weight: float = bounded_field(0.0, ge=0)
    matches_per_box: int = bounded_field(1, ge=1)
    added_loss: PluginSpec | None = None


@dataclass(frozen=True)
class PretrainConfig(SupervisedConfig):
    # 0 reuses the detector of `start`; with the object captioner, it disables the detector.
    epochs: int = required_field(ge=0)


@dataclass(frozen=True)
class MleConfig(SupervisedConfig):
    pretrained_learning_rate: float = bounded_field(1e-6, ge=0)
    caption_weight: float = bounded_field(CAPTION_WEIGHT, gt=0)
    from_scratch: bool = False
    set_to_set: bool = True  # if false, a batch has one caption per scene


@dataclass(frozen=True)
class ScstConfig(StageConfig):
    ADDED = ("samples",)

    epochs: int = required_field(ge=0)  # 0 disables the stage
    beams: int = bounded_field(5, ge=2)
    max_objects: int = bounded_field(32, ge=1)  # per step
    set_to_set: bool = True
    samples: int = bounded_field(0, ge=0)  # replace the beams; their mean reward is the baseline

    def __post_init__(self) -> None:
        if self.samples == 1:
            raise ValueError("samples must be 0, or at least 2, not 1")


@dataclass(frozen=True)
class ValidationConfig(Settings):
    """Settings for selecting the best checkpoint and the model's default decoding."""

    # The fraction of training rooms to validate on; 0 uses the val split.
    held_out: float = bounded_field(0.0, ge=0, le=0.5)
    # The first is used during training. The others are evaluated on the best checkpoint.
    decoders: tuple[Decoding, ...] = (Decoding(),)

    def __post_init__(self) -> None:
        if not self.decoders:
            raise ValueError("decoders must have at least one entry")


@dataclass(frozen=True)
class EvaluationConfig(Settings):
    ADDED = ("samples", "grounding")

    # Either `beams` or `samples` overrides the model's default decoding.
    beams: int | None = bounded_field(None, ge=1)
    samples: int | None = bounded_field(None, ge=2, le=MAX_SAMPLES)
    grounding: bool = True
    repeats: int = bounded_field(1, ge=1)  # each resamples the input points
    model: str | None = None  # a directory or a release name, evaluated instead of training
    trust_code: bool = False  # allow running Python code bundled with `model`
    suppress: bool = True
    each_layer: bool = False

    def __post_init__(self) -> None:
        check_project_path("model", self.model)
        if self.beams and self.samples:
            raise ValueError(
                f"beams={self.beams} conflicts with samples={self.samples}; set one of them to null"
            )


@dataclass(frozen=True)
class ComputeConfig(Settings):
    """Resource settings, which are excluded from digests and so never invalidate outputs."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    point_ops: Literal["builtin", "pointnet2"] = "builtin"
    loader_workers: int = bounded_field(0, ge=0)
    evaluation_batch_size: int = bounded_field(8, ge=1)
    shards: int = bounded_field(16, ge=1)
    processes: int = bounded_field(1, ge=1)  # training processes per node, one per GPU
    nodes: int = bounded_field(1, ge=1)
    checkpoint_minutes: float = bounded_field(5.0, ge=0)

    def get_process_layout(self, batch_size: int) -> tuple[int, int]:
        """Return (nodes, processes per node), limited so that each rank gets at least one scene."""
        node_count = max(min(self.nodes, batch_size // self.processes), 1)
        return node_count, min(self.processes, batch_size)
