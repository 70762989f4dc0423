"""Training objectives, which define a stage's losses and its trainable parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from torch import Tensor, nn

from vote2cap.data.batches import Batch
from vote2cap.model.captioner import Captioner
from vote2cap.model.detector import Detections
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import PAD
from vote2cap.train.config import CAPTION_WEIGHT
from vote2cap.train.losses import (
    compute_colour_loss,
    compute_detection_losses,
    compute_token_loss,
    match_one_to_many,
)
from vote2cap.utils.plugins import find_plugin_specs

REWARD = "reward/CIDEr-D"  # this key of the loss dict is logged, but excluded from the total
# (detections, batch, query index [L, B, G] of each ground-truth box or -1) -> scalar loss
AddedLoss = Callable[[Detections, Batch, Tensor], Tensor]


class Objective(ABC):
    model: nn.Module  # saved in checkpoints
    trainable_module: nn.Module  # the submodule that is optimised
    training_mode = True  # enables dropout and batch statistics
    # For CUDA graphs, `compute_losses` must see few input shapes and never synchronise.
    capturable = False
    trains_grounding = False  # if so, grounding accuracy takes part in checkpoint selection

    def prepare_inputs(self, *inputs: Any) -> tuple[Any, ...]:
        """Return the arguments of `compute_losses`. Only this method may copy to the host."""
        return inputs

    @abstractmethod
    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        """Return the weighted loss terms by name. The caller sums them."""


class SupervisedObjective(Objective):
    """The detection losses and, if the model has a captioner, the caption cross-entropy."""

    def __init__(
        self,
        model: Vote2Cap,
        caption_weight: float = CAPTION_WEIGHT,
        colour_weight: float = 0,
        matches_per_box: int = 1,
        added_loss: AddedLoss | None = None,
    ) -> None:
        self.added_loss = added_loss
        # Plugin code may synchronise with the GPU, which is not allowed during graph capture.
        self.capturable = added_loss is None and not find_plugin_specs(model.config)
        self.matches_per_box = matches_per_box
        self.network, self.caption_weight = model, caption_weight
        self.model = model
        self.colour_weight = colour_weight if "colour" in model.config.input.features else 0
        self.trainable_module = model

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        batch, patches = prepared
        outputs = self.network.detector(batch.cloud, patches)
        batch, matches, positive_mask = match_one_to_many(outputs, batch, self.matches_per_box)
        detector_config = self.network.config.detector
        captioner = cast(Captioner | None, self.network.captioner)
        has_refinement = bool(detector_config and detector_config.is_plus_plus)
        losses = compute_detection_losses(outputs, batch, matches, positive_mask, has_refinement)
        if self.colour_weight:
            losses["colour"] = self.colour_weight * compute_colour_loss(outputs, batch)
        if captioner is not None:
            query_indices = matches[-1][batch.word_scene, batch.word_box]
            token_ids = batch.words.masked_fill(query_indices[:, None] < 0, PAD)
            context = captioner.look(outputs, batch.word_scene, query_indices.clamp(min=0))
            logits = captioner(captioner.clues(context), token_ids[:, None])[:, 0]
            losses["caption"] = self.caption_weight * compute_token_loss(logits, token_ids)
        if self.added_loss:
            losses["added"] = self.added_loss(outputs, batch, matches)
        return losses
