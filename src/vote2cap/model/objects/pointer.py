"""A pointer (copy) mechanism that copies tokens from object labels, including rare labels."""

import torch
from torch import Tensor, nn

from vote2cap.model.captioner import Clues
from vote2cap.model.language import LanguageModel
from vote2cap.ops.linear import Linear
from vote2cap.text.vocabulary import PAD, UNKNOWN

_MAX_LOG_RATIO = 50.0  # copy logit minus vocabulary logit; its exponential fits in float32


class Pointer(nn.Module):
    """Adds a token's copy scores to its generation score, as in CopyNet (Gu et al., 2016)."""

    def __init__(self, width: int, label_length: int) -> None:
        super().__init__()
        self.queries = Linear(width, label_length * width)

    def forward(self, language: LanguageModel, hidden: Tensor, clues: Clues) -> Tensor:
        """Project hidden states [O, ..., W] to logits [O, ..., V]."""
        assert clues.labels is not None
        object_count, width = len(hidden), hidden.shape[-1]
        states = hidden.reshape(object_count, -1, width)
        label_ids = clues.labels.mT.flatten(1)  # [O, label_length * K]
        normed = language.norm(states)
        queries = self.queries(normed).view(object_count, -1, width) * width**-0.5
        copy_logits = (queries @ clues.context.mT).view(object_count, -1, label_ids.shape[1])
        vocabulary_logits = normed @ language.embedding(label_ids).mT
        with torch.autocast(hidden.device.type, enabled=False):
            is_same_token = (label_ids[..., None] == label_ids[:, None]).float()
            log_ratios = copy_logits.float() - vocabulary_logits.float()
            ratios = log_ratios.clamp(max=_MAX_LOG_RATIO).exp() @ is_same_token
            weights = ((label_ids != PAD) & (label_ids != UNKNOWN)) / is_same_token.sum(1)
            gains = ratios.log1p() * weights[:, None]
        logits = language.logits(states).scatter_add_(2, label_ids[:, None].expand_as(gains), gains)
        return logits.view(*hidden.shape[:-1], -1)
