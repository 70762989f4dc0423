"""The language model: GPT-2 blocks with cross-attention, and the KV caches for decoding.

There are two caches because their costs differ. `BeamKVCache` reorders beams without copying, but
its attention is quadratic in the number of sequences. `KVCache` is linear in it, but would need a
copy for every reordering.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.model.config import CaptionerConfig
from vote2cap.model.layers import Attention, Dropout, KeysValues
from vote2cap.ops.attention import compute_attention
from vote2cap.ops.linear import Linear, apply_linear
from vote2cap.text.vocabulary import UNKNOWN


def build_sinusoidal_embedding(length: int, width: int) -> Tensor:
    frequencies = torch.exp(torch.arange(0, width, 2) * (-math.log(10_000) / width))
    angle = torch.arange(length)[:, None] * frequencies
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)


class BeamKVCache:
    """One append-only KV cache per object, shared by all of its beams.

    Each beam attends to all of its object's entries, and a bias masks those that are not its
    ancestors'. Reordering beams therefore copies no keys or values.
    """

    def __init__(self, prefix: list[KeysValues], capacity: int) -> None:
        self.position = self.length = prefix[0].keys.shape[2]
        self.layers = [_reserve_entries(layer, capacity) for layer in prefix]
        self.bias = prefix[0].keys.new_zeros(len(prefix[0].keys), 1, self.length)  # [O, S, length]

    def extend_beams(self, parents: Tensor) -> None:
        """Extend the attention bias by one token per beam; `parents` [O, S] are beam indices."""
        object_count, beam_count = parents.shape
        diagonal = torch.eye(beam_count, device=parents.device, dtype=self.bias.dtype).log()
        inherited = self.bias.take_along_dim(parents[..., None], 1)
        self.bias = torch.cat([inherited, diagonal.expand(object_count, -1, -1)], 2)
        self.position, self.length = self.position + 1, self.length + beam_count

    def apply_attention(self, attention: Attention, x: Tensor, layer_index: int) -> Tensor:
        """Append `x` [O, S, 1, W] to the cache, and return its attention over ancestor tokens."""
        x = x[:, :, 0]
        cached = _update_cache(self.layers[layer_index], attention.keys_values(x, x), self.length)
        return attention(x, cached, partial(compute_attention, bias=self.bias[:, None]))

    def select_objects(self, indices: Tensor) -> None:
        self.layers, self.bias = select_keys_values(self.layers, indices), self.bias[indices]


class KVCache:
    """One KV cache per sequence, for sequences that are never reordered, such as samples."""

    def __init__(self, prefix: list[KeysValues], sequence_count: int) -> None:
        self.position = prefix[0].keys.shape[2]
        objects = torch.arange(len(prefix[0].keys), device=prefix[0].keys.device)
        self.layers = select_keys_values(prefix, objects.repeat_interleave(sequence_count))

    def select_sequences(self, indices: Tensor, capacity: int) -> None:
        """Keep the sequences at `indices`, and reserve entries for `capacity` more tokens."""
        self.layers = [
            _reserve_entries(KeysValues(*(x[indices, :, : self.position] for x in layer)), capacity)
            for layer in self.layers
        ]

    def apply_attention(self, attention: Attention, x: Tensor, layer_index: int) -> Tensor:
        """Append `x` [O, S, 1, W] to the cache, and return its per-sequence attention output."""
        x = x.flatten(0, 1)
        cached = _update_cache(self.layers[layer_index], attention.keys_values(x, x), self.position)
        return attention(x, cached)


def _reserve_entries(cache: KeysValues, count: int) -> KeysValues:
    return KeysValues(*(F.pad(tensor, (0, 0, 0, count)) for tensor in cache))


def _update_cache(cache: KeysValues, new: KeysValues, length: int) -> KeysValues:
    """Return a view of the first `length` entries of `cache`, with `new` written to its end."""
    view = KeysValues(*(tensor[:, :, :length] for tensor in cache))
    for target, source in zip(view, new):
        target[:, :, -source.shape[2] :] = source
    return view


def select_keys_values(layers: list[KeysValues], indices: Tensor) -> list[KeysValues]:
    """Return the keys and values of `layers` at the batch `indices`."""
    return [KeysValues(*(tensor.index_select(0, indices) for tensor in layer)) for layer in layers]


class TransformerBlock(nn.Module):
    def __init__(self, config: CaptionerConfig, width: int) -> None:
        super().__init__()
        self.self_norm, self.has_context = nn.LayerNorm(width), config.context != "none"
        self.self_attention = Attention(width, config.heads, config.dropout)
        if self.has_context:
            self.cross_norm = nn.LayerNorm(width)
            self.cross_attention = Attention(width, config.heads, config.dropout)
        reduce = Linear(config.feed_forward, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            Linear(width, config.feed_forward),
            nn.GELU(approximate="tanh"),
            reduce,
            Dropout(config.dropout),
        )
        # As in GPT-2, the last layer of each residual branch is scaled down with depth.
        branch_outputs = [reduce, *(m.out for m in self.children() if isinstance(m, Attention))]
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                divisor = math.sqrt(2 * config.layers) if layer in branch_outputs else 1
                nn.init.normal_(layer.weight, std=config.initial_std / divisor)
                nn.init.zeros_(layer.bias)

    def keys_values(self, context: Tensor) -> KeysValues:
        """Project context [O, tokens, W] to the keys and values of the cross-attention."""
        if not self.has_context:
            return KeysValues(context, context)
        keys, values = self.cross_attention.keys_values(context, context)
        return KeysValues(keys.contiguous(), values.contiguous())

    def forward(
        self, x: Tensor, context: KeysValues, cache: BeamKVCache | KVCache | None, index: int
    ) -> tuple[Tensor, KeysValues]:
        """Return the block output for `x` [O, S, T, W], and the self-attention keys and values.

        An object's sequences share its `context`. With a `cache`, T is 1 and `index` is the layer
        index.
        """
        if cache is None:
            normed = self.self_norm(x).flatten(0, 1)
            keys_values = self.self_attention.keys_values(normed, normed)
            causal_mask = x.new_full((x.shape[2], x.shape[2]), -torch.inf).triu(1)
            attend = partial(compute_attention, bias=causal_mask)
            x = x + self.self_attention(normed, keys_values, attend).view_as(x)
        else:
            keys_values = cache.layers[index]
            x = x + cache.apply_attention(self.self_attention, self.self_norm(x), index).view_as(x)
        if self.has_context:
            x = x + self.cross_attention(self.cross_norm(x).flatten(1, 2), context).view_as(x)
        return x + self.feed_forward(x), keys_values


class LanguageModel(nn.Module):
    positions: Tensor

    def __init__(self, config: CaptionerConfig, width: int, words: int, positions: int) -> None:
        """Build a model with a vocabulary of size `words` and `positions` position embeddings."""
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        nn.init.normal_(self.embedding.weight, std=config.initial_std)
        self.register_buffer("positions", build_sinusoidal_embedding(positions, width))
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(TransformerBlock(config, width) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)

    def keys_values(self, context: Tensor) -> list[KeysValues]:
        """Return each block's cross-attention keys and values for context [O, tokens, W]."""
        return [b.keys_values(context) for b in self.blocks if isinstance(b, TransformerBlock)]

    def forward(
        self, x: Tensor, context: list[KeysValues], cache: BeamKVCache | KVCache | None = None
    ) -> tuple[Tensor, list[KeysValues]]:
        """Return hidden states for embeddings x [O, S, T, W], and each block's keys and values."""
        start = cache.position - 1 if cache else 0
        x = self.dropout(x + self.positions[start : start + x.shape[2]])
        all_keys_values = []
        for index, block in enumerate(self.blocks):
            x, keys_values = block(x, context[index], cache, index)
            all_keys_values.append(keys_values)
        return x, all_keys_values

    def logits(self, hidden: Tensor) -> Tensor:
        """Project hidden states [..., W] to float32 logits [..., V] with the tied embedding."""
        return apply_linear(self.norm(hidden), self.embedding.weight).float()


def compute_sequence_log_probs(logits: Tensor, token_ids: Tensor, lengths: Tensor) -> Tensor:
    """Sum the log-probabilities of the first `lengths` of token_ids [..., T].

    `logits` is [..., T, V]. `unk` tokens are ignored, so no captioner is trained to generate them.
    """
    losses = F.cross_entropy(logits.flatten(0, -2), token_ids.flatten(), reduction="none")
    token_mask = torch.arange(token_ids.shape[-1], device=token_ids.device) < lengths[..., None]
    return -(losses.view_as(token_ids) * (token_mask & (token_ids != UNKNOWN))).sum(-1)
