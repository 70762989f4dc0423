"""Ancestral sampling of captions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.model.captioner import Clues
from vote2cap.model.generation.search import compute_uncached_logits, supports_kv_cache
from vote2cap.model.language import KVCache
from vote2cap.model.protocols import CaptionerProtocol
from vote2cap.text.vocabulary import END

_COMPACTION_INTERVAL = 4  # steps between removals of finished sequences from the KV cache


@torch.no_grad()
def sample_sequences(
    captioner: CaptionerProtocol,
    clues: Clues,
    uniform: Tensor,
    temperature: float = 1,
    min_p: float = 0,
) -> Tensor:
    """Sample token ids [O, S, T], padded with `eos`, by inverse transform sampling.

    `uniform` [O, S, T] is the only source of randomness. A token whose probability is below `min_p`
    times the maximum is never sampled.
    """

    def sample_tokens(logits: Tensor, quantiles: Tensor) -> Tensor:
        weights = logits.sub_(logits.amax(-1, keepdim=True)).div_(temperature).exp_()
        cumulative = F.threshold(weights, min_p, 0, inplace=True).cumsum(-1)
        targets = (1 - quantiles[..., None]) * cumulative[..., -1:]
        return torch.searchsorted(cumulative, targets)[..., 0].clamp(max=logits.shape[-1] - 1)

    object_count, sample_count, max_length = uniform.shape
    token_ids = uniform.new_full(uniform.shape, END, dtype=torch.long)
    if not supports_kv_cache(captioner):
        for step in range(max_length):
            logits = compute_uncached_logits(captioner, clues, token_ids[..., :step])
            token_ids[..., step] = sample_tokens(logits, uniform[..., step])
        return token_ids.masked_fill((token_ids == END).cumsum(-1) > 0, END)

    language, device = captioner.language, uniform.device
    context = language.keys_values(clues.context)
    hidden, prefix = language(clues.prefix[:, None], context)
    cache = KVCache(prefix, sample_count)
    objects = torch.arange(object_count, device=device)[:, None]
    active = torch.arange(sample_count, device=device).expand(object_count, -1)  # [O, at most S]
    logits = captioner.logits(hidden[:, :, -1], clues).repeat(1, sample_count, 1)
    token_ids[..., 0] = tokens = sample_tokens(logits, uniform[..., 0])
    for step in range(1, max_length):
        if step % _COMPACTION_INTERVAL == 1:
            max_unfinished = int((tokens != END).sum(1).max())
            if not max_unfinished:
                break
            keep = (tokens == END).byte().argsort(dim=1, stable=True)[:, :max_unfinished]
            cache.select_sequences(
                (objects * tokens.shape[1] + keep).flatten(), _COMPACTION_INTERVAL
            )
            tokens, active = tokens.gather(1, keep), active.gather(1, keep)
        cache.position += 1
        hidden, _ = language(language.embedding(tokens[..., None]), context, cache)
        logits = captioner.logits(hidden[:, :, 0], clues)
        sampled = sample_tokens(logits, uniform[objects, active, step])
        token_ids[objects, active, step] = tokens = sampled.masked_fill(tokens == END, END)
    return token_ids


def compute_sequence_lengths(token_ids: Tensor) -> Tensor:
    """Return the lengths of sequences [..., T], up to and including their first `eos`."""
    is_end = F.pad(token_ids, (0, 1), value=END) == END
    return is_end.int().argmax(-1).add(1).clamp(max=token_ids.shape[-1])
