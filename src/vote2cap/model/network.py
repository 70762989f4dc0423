"""The full model: a detector, a captioner or both. This module selects the family of each."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from vote2cap.errors import InputError
from vote2cap.model.captioner import Captioner
from vote2cap.model.config import CaptionerConfig, DetectorConfig, ModelConfig
from vote2cap.model.detector import Detector
from vote2cap.model.encoder import Encoder
from vote2cap.model.objects.captioner import ObjectCaptioner
from vote2cap.model.protocols import DetectorProtocol
from vote2cap.model.voxel.detector import VoxelDetector
from vote2cap.ops.ngrams import NgramWeights
from vote2cap.text.vocabulary import Vocabulary
from vote2cap.utils.plugins import PluginSpec

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Vote2Cap(nn.Module):
    def __init__(
        self, config: ModelConfig, vocabulary: Vocabulary | None = None, code: Path | None = None
    ) -> None:
        """Build the model. `code` is the directory of any plugin files that `config` names."""
        super().__init__()
        self.config, self.vocabulary, self.code = config, vocabulary, code
        self.ngram_weights: NgramWeights | None = None  # of the training captions, for consensus
        if config.detector:
            # Any, because the losses and the per-layer evaluation use family-specific members.
            self.detector: Any = self._build_detector(config.detector)
        self.captioner = self._build_captioner(config.captioner) if config.captioner else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _build_detector(self, config: DetectorConfig) -> DetectorProtocol[Any]:
        if config.voxels:
            return VoxelDetector(config, len(self.config.classes))
        feature_width = self.config.input.feature_width
        encoder = self._build_module(Encoder, config.encoder, config, feature_width)
        return self._build_module(Detector, config.code, self.config, encoder)

    def _build_captioner(self, config: CaptionerConfig) -> Captioner | ObjectCaptioner:
        assert self.vocabulary is not None, "a model with a captioner requires a vocabulary"
        detector = self.config.detector
        if config.objects:
            return ObjectCaptioner(config, self.vocabulary, detector.width if detector else 0)
        return self._build_module(Captioner, config.code, config, detector, len(self.vocabulary))

    def _build_module(
        self, default: Callable[..., ModuleT], plugin: PluginSpec | None, *arguments: object
    ) -> ModuleT:
        """Call `plugin` with `arguments`, or `default` if no plugin is configured."""
        if plugin is None:
            return default(*arguments)
        assert self.code is not None, f"{plugin.use} requires the `code` directory"
        module = plugin.instantiate(self.code, *arguments)
        if not isinstance(module, nn.Module):
            raise InputError(f"{plugin.use}: must return a torch.nn.Module, got {type(module)}")
        return module  # type: ignore[return-value]
