"""Log-likelihoods of given captions under a captioner."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.model.captioner import Clues
from vote2cap.model.generation.search import supports_kv_cache
from vote2cap.model.language import select_keys_values
from vote2cap.model.padding import bucket_by_length, pad_to_multiple
from vote2cap.model.protocols import CaptionerProtocol
from vote2cap.text.vocabulary import UNKNOWN


def compute_log_likelihoods(
    captioner: CaptionerProtocol, clues: Clues, objects: Tensor, token_ids: Tensor, lengths: Tensor
) -> Tensor:
    """Return the log-likelihoods [S] of the sequences token_ids [S, T] with lengths [S].

    `objects` [S] holds the index into `clues` of each sequence's object.
    """
    use_cache = supports_kv_cache(captioner)
    log_likelihoods = torch.zeros(len(token_ids), device=token_ids.device)
    context = captioner.language.keys_values(clues.context) if use_cache else []
    for indices, length in bucket_by_length(lengths):
        padded = pad_to_multiple(indices, 8)
        object_index, targets = objects[padded], token_ids[padded, None, :length]
        bucket_clues = clues.select(object_index)
        if use_cache:
            bucket_context = select_keys_values(context, object_index)
            hidden = captioner.hidden_states(bucket_clues.prefix, bucket_context, targets)
            logits = captioner.logits(hidden, bucket_clues)
        else:
            logits = captioner(bucket_clues, targets)
        log_probs = compute_sequence_log_probs(logits[:, 0], targets[:, 0], lengths[padded])
        log_likelihoods[indices] = log_probs[: len(indices)]
    return log_likelihoods


def compute_sequence_log_probs(logits: Tensor, token_ids: Tensor, lengths: Tensor) -> Tensor:
    """Return the summed log-probabilities of `token_ids` [..., T], truncated to `lengths`.

    `logits` is [..., T, V]. `unk` tokens are ignored, so no captioner is trained to generate them.
    """
    losses = F.cross_entropy(logits.flatten(0, -2), token_ids.flatten(), reduction="none")
    token_mask = torch.arange(token_ids.shape[-1], device=token_ids.device) < lengths[..., None]
    return -(losses.view_as(token_ids) * (token_mask & (token_ids != UNKNOWN))).sum(-1)
