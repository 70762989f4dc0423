"""The paper's "dual-clued" captioner.

An object's query feature is the caption's prefix, and nearby memory tokens are its context.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vote2cap.data.proposals import Proposals
from vote2cap.model.config import CaptionerConfig, DetectorConfig
from vote2cap.model.detector import Detections
from vote2cap.model.language import LanguageModel, compute_sequence_log_probs
from vote2cap.model.layers import FourierEmbedding, KeysValues, build_layer_norm_mlp, build_relu_mlp
from vote2cap.ops.points_reference import compute_squared_distances

_TOKENS_PER_CHUNK = {"cpu": 8192, "cuda": 131072}


class Surroundings(NamedTuple):
    """The detector outputs that the captioner uses for O objects: their local context."""

    features: Tensor  # [O, W]
    place: Tensor  # [O, W], the Fourier position embedding; empty without a position token
    memory: Tensor  # [B * M, W]
    memory_place: Tensor  # [B * M, W]; empty unless context positions are absolute
    nearest: Tensor  # [O, tokens], indices into `memory`, nearest first


class Clues(NamedTuple):
    """The conditioning of O captions: prefix embeddings and cross-attention context."""

    prefix: Tensor  # [O, 1 or 2, W]
    context: Tensor  # [O, tokens, W]
    labels: Tensor | None = None  # [O, tokens, words], token ids of the object captioner's labels

    def select(self, indices: Tensor | slice) -> "Clues":
        labels = None if self.labels is None else self.labels[indices]
        return Clues(self.prefix[indices], self.context[indices], labels)

    @staticmethod
    def concatenate(batches: Sequence["Clues"]) -> "Clues":
        return Clues._make(
            None if tensors[0] is None else torch.cat(tensors) for tensors in zip(*batches)
        )


class CaptionDecoder(nn.Module):
    """The base class of both captioners, which maps `Clues` and token ids to logits."""

    config: CaptionerConfig
    language: LanguageModel

    def forward(self, clues: Clues, token_ids: Tensor) -> Tensor:
        """Return logits [O, S, T, V] for each of token_ids [O, S, T], given the preceding ones."""
        context = self.language.keys_values(clues.context)
        return self.logits(self.hidden_states(clues.prefix, context, token_ids), clues)

    def logits(self, hidden: Tensor, clues: Clues) -> Tensor:
        """Project hidden states [O, ..., W] to logits [O, ..., V]."""
        return self.language.logits(hidden)

    def faithfulness(self, clues: Clues, token_ids: Tensor) -> Tensor:
        """Return a factor [O, S] on the consensus utility and SCST reward of captions [O, S, T]."""
        return token_ids.new_ones(token_ids.shape[:2], dtype=torch.float32)

    def hidden_states(self, prefix: Tensor, context: list[KeysValues], token_ids: Tensor) -> Tensor:
        """Return the teacher-forced hidden states [O, S, T, W] that predict `token_ids`."""
        prefix = prefix[:, None].expand(-1, token_ids.shape[1], -1, -1)
        inputs = torch.cat([prefix, self.language.embedding(token_ids[..., :-1])], 2)
        return self.language(inputs, context)[0][:, :, prefix.shape[2] - 1 :]


class Captioner(CaptionDecoder):
    def __init__(self, config: CaptionerConfig, detector: DetectorConfig, words: int) -> None:
        """Build the captioner for a vocabulary of size `words`."""
        super().__init__()
        width, config = detector.width, config.resolve_defaults(detector)
        self.config, position_count = config, config.max_words + 2
        self.query = build_layer_norm_mlp(width, width)
        if config.context_tokens and detector.is_plus_plus:
            self.context = build_layer_norm_mlp(width, width)
        elif config.context_tokens:
            self.context = build_relu_mlp(width)
        if config.position_token or config.context_positions == "absolute":
            self.fourier = FourierEmbedding(width)
        if config.position_token:
            self.place = build_layer_norm_mlp(width, width)
        if config.context_positions == "rank":
            position_count = max(position_count, config.context_tokens)
        self.language = LanguageModel(config, width, words, position_count)

    def look(self, detections: Detections, batch_index: Tensor, query: Tensor) -> Surroundings:
        """Gather the context of the objects at (batch_index [O], query [O]). Uses no parameters."""

        def embed_positions(xyz: Tensor, is_enabled: bool | None) -> Tensor:
            return self.fourier(xyz, detections.bounds) if is_enabled else xyz[..., :0]

        xyz, memory_xyz = detections.query_xyz[-1].detach(), detections.memory_xyz
        centres = xyz[batch_index, query, None]
        distances = compute_squared_distances(centres, memory_xyz[batch_index])[:, 0]
        nearest = distances.topk(self.config.context_tokens, largest=False).indices
        flat_index = batch_index * xyz.shape[1] + query
        return Surroundings(
            detections.caption_features.flatten(0, 1).index_select(0, flat_index),
            embed_positions(xyz, self.config.position_token)[batch_index, query],
            detections.memory.flatten(0, 1),
            embed_positions(memory_xyz, self.config.context_positions == "absolute").flatten(0, 1),
            nearest + batch_index[:, None] * detections.memory.shape[1],
        )

    def clues(self, inputs: Surroundings) -> Clues:
        """Project the output of `look` to the language model's prefix and context."""
        prefix, nearest = [self.query(inputs.features)], inputs.nearest
        if self.config.position_token:
            prefix.append(self.place(inputs.place))
        memory = self.context(inputs.memory) if self.config.context_tokens else inputs.memory
        if self.config.context_positions == "absolute":
            memory = memory + inputs.memory_place.to(memory.dtype)
        context = memory.index_select(0, nearest.flatten()).unflatten(0, nearest.shape)
        if self.config.context_positions == "rank":
            context = context + self.language.positions[: context.shape[1]].to(context.dtype)
        return Clues(torch.stack(prefix, 1).float(), context)

    def encode_proposals(
        self, scenes: Sequence[Proposals], outputs: Detections, queries: Sequence[Tensor]
    ) -> list[Clues | None]:
        """Return the conditioning of each scene's objects, at its `queries` [O] of `outputs`."""
        if not any(map(len, queries)):
            return [None] * len(scenes)
        batch_index = torch.cat([torch.full_like(q, index) for index, q in enumerate(queries)])
        clues = self.clues(self.look(outputs, batch_index, torch.cat(list(queries))))
        return [clues.select(batch_index == i) if len(q) else None for i, q in enumerate(queries)]

    def score_sentences(self, clues: Clues, token_ids: Tensor, lengths: Tensor) -> Tensor:
        """Return log P(the object's caption starts with the sentence), as [sentences, objects]."""
        object_count = len(clues.prefix)
        max_tokens = _TOKENS_PER_CHUNK.get(token_ids.device.type, 8192)
        chunk_size = max(max_tokens // (object_count * token_ids.shape[1]), 1)
        log_probs = torch.empty(len(token_ids), object_count, device=token_ids.device)
        for indices in lengths.argsort().split(chunk_size):
            chunk = token_ids[indices, : int(lengths[indices].max())].repeat(object_count, 1, 1)
            logits = self(clues, chunk)
            log_probs[indices] = compute_sequence_log_probs(logits, chunk, lengths[indices] - 1).T
        return log_probs
