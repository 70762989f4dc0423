"""The object captioner's MLE and SCST objectives."""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.metrics.cider import CiderD
from vote2cap.model.generation.likelihood import compute_log_likelihoods
from vote2cap.model.network import Vote2Cap
from vote2cap.model.objects.captioner import ObjectCaptioner
from vote2cap.model.padding import pad_to_multiple
from vote2cap.train.objectives import Objective
from vote2cap.train.objects.batches import ObjectBatch
from vote2cap.train.self_critical import SelfCriticalObjective
from vote2cap.utils.distributed import get_loss_normalizer


class ObjectLikelihoodObjective(Objective):
    """The object captioner's MLE losses: -log p(caption | object) and -log p(object | caption)."""

    trains_grounding = True

    def __init__(self, model: Vote2Cap) -> None:
        assert isinstance(model.captioner, ObjectCaptioner)
        self.captioner = model.captioner
        self.model = model
        self.trainable_module = model.captioner

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        batch: ObjectBatch = prepared[0]
        captioner, encoded = self.captioner, self.captioner.look(batch.inputs)
        # Mislabelled objects get no caption loss, or captions would learn to contradict labels.
        keep = batch.is_label_correct.nonzero()[:, 0]
        object_indices, inverse_indices = batch.targets[keep].unique(return_inverse=True)
        clues = encoded.select(pad_to_multiple(object_indices, 8))
        token_ids, lengths = batch.token_ids[keep], batch.lengths[keep]
        log_probs = compute_log_likelihoods(captioner, clues, inverse_indices, token_ids, lengths)

        scene_logits = captioner.compute_grounding_logits(
            batch.query_ids, encoded.context, batch.caption_counts, batch.object_counts
        )
        scene_targets = batch.targets.split(batch.caption_counts)
        offsets = accumulate([0, *batch.object_counts])
        scene_losses = [
            F.cross_entropy(logits, targets - offset, reduction="none")
            for logits, targets, offset in zip(scene_logits, scene_targets, offsets)
        ]
        caption_count = get_loss_normalizer(lengths.new_tensor(len(batch.token_ids)))
        grounding_weight = captioner.objects_config.grounding_weight
        return {
            "caption": -log_probs.sum() / get_loss_normalizer(lengths.sum()),
            "grounding": grounding_weight * torch.cat(scene_losses).sum() / caption_count,
        }


class ObjectSelfCriticalObjective(SelfCriticalObjective):
    """SCST of the language model's blocks only, because the grounder shares the other weights."""

    capturable = False

    def __init__(self, model: Vote2Cap, reward: CiderD, beams: int, samples: int = 0) -> None:
        super().__init__(model, reward, beams, samples)
        self.captioner.requires_grad_(False)
        self.trainable_module = self.captioner.language.blocks.requires_grad_()

    def _encode_objects(
        self, batch: ObjectBatch, patches: Any = None
    ) -> tuple[Any, Tensor, Tensor]:
        context = self.captioner.look(batch.inputs, batch.targets)
        return context, batch.is_label_correct, batch.corpus_indices
