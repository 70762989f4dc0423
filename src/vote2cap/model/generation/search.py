"""Greedy and beam search with a KV cache.

On a CPU an object is removed from the batch once its result is final. On a GPU all objects stay
until the last step, because the host synchronisation would cost more than it saves.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.model.captioner import CaptionDecoder, Clues
from vote2cap.model.language import BeamKVCache, select_keys_values
from vote2cap.model.protocols import CaptionerProtocol
from vote2cap.text.vocabulary import END

_COMPACTION_THRESHOLD = 0.8  # the fraction of unfinished objects at which copying the cache pays


class Beams(NamedTuple):
    """Finished sequences, highest score first."""

    token_ids: Tensor  # [O, beams, T], padded with `eos`
    lengths: Tensor  # [O, beams], including the final `eos`
    scores: Tensor  # [O, beams], log-probability divided by length


def supports_kv_cache(captioner: CaptionerProtocol) -> bool:
    """Return whether `captioner` supports KV caching, which requires the default `forward`."""
    return type(captioner).forward is CaptionDecoder.forward


def compute_uncached_logits(
    captioner: CaptionerProtocol, clues: Clues, token_ids: Tensor
) -> Tensor:
    """Return the logits [O, S, V] that follow token_ids [O, S, T], by a full forward pass."""
    return captioner(clues, F.pad(token_ids, (0, 1), value=END))[:, :, -1]


class _CachedState:
    """The decoding state of `beam_count` partial sequences per object, with a KV cache."""

    def __init__(self, captioner: CaptionerProtocol, clues: Clues, beam_count: int) -> None:
        self.captioner, self.clues = captioner, clues
        self.context = captioner.language.keys_values(clues.context)
        hidden, prefix = captioner.language(clues.prefix[:, None], self.context)
        self.cache = BeamKVCache(prefix, capacity=beam_count * captioner.config.max_words)
        self.first_logits = captioner.logits(hidden[:, 0, -1], clues)
        self.objects = torch.arange(len(hidden), device=hidden.device)

    def append_tokens(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Append tokens [O, S] to the beams `parents` [O, S]; return the next logits [O, S, V]."""
        self.cache.extend_beams(parents)
        language = self.captioner.language
        hidden, _ = language(language.embedding(tokens[..., None]), self.context, self.cache)
        return self.captioner.logits(hidden[:, :, 0], self.clues)

    def compact_batch(self, unfinished: Tensor) -> Tensor | slice:
        """Drop finished objects from the batch, and return the index of the retained objects.

        This is a no-op on GPU, or if more than _COMPACTION_THRESHOLD of `unfinished` is true.
        """
        if not unfinished.is_cpu or unfinished.sum() > _COMPACTION_THRESHOLD * len(unfinished):
            return slice(None)
        keep = unfinished.nonzero()[:, 0]
        self.objects, self.context = self.objects[keep], select_keys_values(self.context, keep)
        self.clues = self.clues.select(keep)
        self.cache.select_objects(keep)
        return keep


class _UncachedState:
    """Decoding state without a KV cache, which calls `captioner.forward` at every step.

    It has the same interface as `_CachedState`, and is used for custom captioners.
    """

    def __init__(self, captioner: CaptionerProtocol, clues: Clues) -> None:
        self.captioner, self.clues = captioner, clues
        self.objects = torch.arange(len(clues.prefix), device=clues.prefix.device)
        self.token_ids = self.objects.new_empty(len(self.objects), 1, 0)  # [O, S, T]
        self.first_logits = compute_uncached_logits(captioner, clues, self.token_ids)[:, 0]

    def append_tokens(self, tokens: Tensor, parents: Tensor) -> Tensor:
        previous = self.token_ids[self.objects[:, None], parents]
        self.token_ids = torch.cat([previous, tokens[..., None]], 2)
        return compute_uncached_logits(self.captioner, self.clues, self.token_ids)

    def compact_batch(self, unfinished: Tensor) -> Tensor | slice:
        return slice(None)


def _create_state(
    captioner: CaptionerProtocol, clues: Clues, beam_count: int
) -> _CachedState | _UncachedState:
    if supports_kv_cache(captioner):
        return _CachedState(captioner, clues, beam_count)
    return _UncachedState(captioner, clues)


@torch.no_grad()
def greedy_search(captioner: CaptionerProtocol, clues: Clues) -> Tensor:
    """Return the greedily decoded token ids [O, T], padded with `eos`."""
    state = _create_state(captioner, clues, 1)
    tokens = state.first_logits.argmax(-1)
    token_ids = tokens.new_full((len(tokens), captioner.config.max_words), END)
    token_ids[:, 0] = tokens
    for step in range(1, token_ids.shape[1]):
        tokens = tokens[state.compact_batch(tokens != END)]
        if not len(tokens):
            break
        logits = state.append_tokens(tokens[:, None], torch.zeros_like(tokens[:, None]))
        tokens = logits[:, 0].argmax(-1).masked_fill(tokens == END, END)
        token_ids[state.objects, step] = tokens
    return token_ids


@torch.no_grad()
def beam_search(captioner: CaptionerProtocol, clues: Clues, beams: int, keep: int) -> Beams:
    """Return the top `keep` finished sequences per object, using beam width `beams`."""
    max_length = captioner.config.max_words
    state = _create_state(captioner, clues, beams)
    beams = min(beams, state.first_logits.shape[-1])
    top_logits, tokens = state.first_logits.topk(beams)
    log_probs, parents = top_logits.log_softmax(-1), torch.zeros_like(tokens)
    token_ids = tokens.new_full((*tokens.shape, max_length), END)
    token_ids[..., 0] = tokens
    shape = len(tokens), min(keep, beams)
    best = Beams(
        tokens.new_full((*shape, max_length), END),
        tokens.new_ones(shape),
        log_probs.new_full(shape, -torch.inf),
    )

    for step in range(1, max_length):
        extended = log_probs[..., None] + state.append_tokens(tokens, parents).log_softmax(-1)
        if step < max_length - 1:
            log_probs, flat_index = extended.flatten(1).topk(beams)
            parents, tokens = flat_index // extended.shape[-1], flat_index % extended.shape[-1]
            token_ids = token_ids.take_along_dim(parents[..., None], 1)
            token_ids[..., step] = tokens
        else:
            log_probs, tokens = extended[..., END], token_ids[..., step]
        scores = (log_probs / (step + 1)).masked_fill(tokens != END, -torch.inf)
        lengths = torch.full_like(tokens, step + 1)
        _merge_beams(best, state.objects, Beams(token_ids, lengths, scores))
        log_probs = log_probs.masked_fill(tokens == END, -torch.inf)

        # Log-probabilities only decrease, so log_prob / max_length bounds a beam's final score.
        can_improve = log_probs.amax(1) / max_length > best.scores[state.objects, -1]
        active = state.compact_batch(can_improve)
        log_probs, tokens = log_probs[active], tokens[active]
        token_ids, parents = token_ids[active], parents[active]
        if not len(tokens):
            break
    return best


def _merge_beams(best: Beams, objects: Tensor, new: Beams) -> None:
    """Update `best` in place at `objects` with the highest-scoring beams of `best` and `new`."""
    merged = Beams(*(torch.cat([old[objects], added], 1) for old, added in zip(best, new)))
    best.scores[objects], top_indices = merged.scores.topk(best.scores.shape[1])
    best.lengths[objects] = merged.lengths.gather(1, top_indices)
    best.token_ids[objects] = merged.token_ids.take_along_dim(top_indices[..., None], 1)


def score_beams(
    captioner: CaptionerProtocol, clues: Clues, token_ids: Tensor, lengths: Tensor
) -> Tensor:
    """Recompute the `beam_search` scores [O, beams] in one differentiable forward pass."""
    logits = captioner(clues, token_ids)
    first_normaliser = logits[:, :, :1].topk(token_ids.shape[1]).values.logsumexp(-1)
    normaliser = torch.cat([first_normaliser, logits[:, :, 1:].logsumexp(-1)], -1)
    log_probs = logits.gather(-1, token_ids[..., None])[..., 0] - normaliser
    token_mask = torch.arange(token_ids.shape[-1], device=token_ids.device) < lengths[..., None]
    return (log_probs * token_mask).sum(-1) / lengths
