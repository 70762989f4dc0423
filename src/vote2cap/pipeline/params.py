"""Schema, parsing and cross-section validation of params.yaml."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from vote2cap.data.config import InputConfig, ScenesConfig
from vote2cap.datasets.base import DataSet
from vote2cap.datasets.config import DataConfig, RawConfig, RoomsConfig
from vote2cap.datasets.sources import open_source
from vote2cap.errors import InputError
from vote2cap.files import read_text
from vote2cap.model.config import CaptionerConfig, DetectorConfig, ModelConfig
from vote2cap.multiview.config import EnetConfig, MultiviewConfig
from vote2cap.pipeline.ablations import AblationsConfig
from vote2cap.pipeline.paths import get_raw_root
from vote2cap.train.config import (
    ComputeConfig,
    EvaluationConfig,
    MleConfig,
    PretrainConfig,
    ScstConfig,
    ValidationConfig,
)
from vote2cap.train.unused_settings import check_unused_settings
from vote2cap.utils.config import Settings, check_project_path, parse_config, required_field
from vote2cap.vlm.config import VlmConfig

_MAX_VALUES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Params(Settings):
    ADDED = ("validation",)

    seed: int = required_field(ge=0, lt=2**32)
    source: str
    datasets: tuple[str, ...]  # the caption sets to train on
    start: str | None = None  # a model to fine-tune
    rooms: RoomsConfig = RoomsConfig()
    raw: RawConfig = RawConfig()
    scenes: ScenesConfig
    enet: EnetConfig = EnetConfig()
    multiview: MultiviewConfig = MultiviewConfig()
    input: InputConfig
    detector: DetectorConfig
    captioner: CaptionerConfig
    pretrain: PretrainConfig
    mle: MleConfig
    scst: ScstConfig
    validation: ValidationConfig = ValidationConfig()
    evaluation: EvaluationConfig
    compute: ComputeConfig
    vlm: VlmConfig = field(default_factory=VlmConfig)
    ablations: AblationsConfig = field(default_factory=AblationsConfig)

    def __post_init__(self) -> None:
        caption_sets = self.data.caption_sets
        if len(self.datasets) > len(set(self.datasets) & set(caption_sets)):
            raise ValueError(
                f"datasets={self.datasets} must be unique names from {', '.join(caption_sets)}"
            )
        if self.ablations.dataset and self.ablations.dataset not in self.datasets:
            raise ValueError(f"ablations.dataset={self.ablations.dataset!r} is not in datasets")
        if self.input.needs_frames and not self.uses_multiview:
            raise ValueError(
                "input.features includes multiview, which requires raw.frames, raw.features, or "
                "input.multiview_dropout > 0"
            )
        furnished = self.data.generated and self.rooms.furnished
        if furnished and (self.uses_multiview or "nr3d" in self.datasets):
            raise ValueError("rooms.furnished=true does not support multiview features or nr3d")
        is_pretraining_optional = self.datasets if self.captioner.objects else self.start
        if not (self.pretrain.epochs or is_pretraining_optional):
            raise ValueError(
                "pretrain.epochs=0 requires `start` to supply a detector, or captioner.objects "
                "with non-empty datasets: only the object captioner runs without a detector"
            )
        check_project_path("start", self.start)
        self.model  # noqa: B018 (checks the sections against each other)
        check_unused_settings(self)
        for section, value in self._reset_unused_values().items():
            object.__setattr__(self, section, value)

    def _reset_unused_values(self) -> dict[str, Settings]:
        """Return sections with unused values reset to defaults, to keep cache keys stable."""
        sections: dict[str, Settings] = {"enet": EnetConfig()} if self.raw.enet else {}
        if self.data.generated:
            sections["multiview"] = replace(self.multiview, frame_step=MultiviewConfig.frame_step)
        if not self.input.multiview_width:
            sections["input"] = replace(self.input, multiview_dropout=0.0)
        return sections

    @cached_property
    def data(self) -> DataSet:
        config = DataConfig(self.source, self.raw, self.scenes, self.rooms, self.multiview)
        return open_source(config, get_raw_root())

    @property
    def has_pretrain_stage(self) -> bool:
        """Whether the pretrain stage runs. With 0 epochs it only validates the `start` detector."""
        reuses_detector = self.start and not self.captioner.objects
        return bool(self.pretrain.epochs or reuses_detector) and not self.evaluation.model

    @property
    def uses_proposals(self) -> bool:
        return bool(self.captioner.objects) and not self.evaluation.model

    @property
    def uses_multiview(self) -> bool:
        return "multiview" in self.input.features and bool(self.raw.frames or self.raw.features)

    @property
    def uses_frames(self) -> bool:
        return self.uses_multiview and not self.raw.features

    @property
    def captioning_stages(self) -> tuple[str, ...]:
        if self.evaluation.model:
            return ("imported",)
        return ("mle", "scst") if self.scst.epochs else ("mle",)

    @property
    def model(self) -> ModelConfig:
        return ModelConfig(self.input, self.detector, self.captioner)


def read_yaml(path: Path) -> Any:
    """Parse the YAML file `path` with ruamel.yaml, as DVC does, so that both get equal values."""
    text = read_text(path)
    try:
        content = YAML(typ="safe", pure=True).load(text)  # the C parser crashes on deep nesting
    except RecursionError:
        raise InputError(f"{path}: not valid YAML: nested too deeply") from None
    except (YAMLError, ValueError) as error:
        cause = " ".join(re.split("To suppress|; use sys", str(error))[0].split())
        raise InputError(f"{path}: not valid YAML: {cause}") from None
    values = [content]
    for value in values:  # aliases can stand for any number of values, or for themselves
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _MAX_VALUES:
            raise InputError(f"{path}: YAML content is over the limit of {_MAX_VALUES:,} values")
    return content


def read_params(path: Path) -> Params:
    return parse_config(Params, read_yaml(path), path)
