"""The bridge: an adapter from a question, object tokens and a location to input embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vote2cap.model.layers import EncoderLayer, build_layer_norm_mlp
from vote2cap.ops.boxes import compute_box_gap, compute_iou
from vote2cap.vlm.config import BridgeConfig
from vote2cap.vlm.interface import Prompt
from vote2cap.vlm.model.scene_tokens import ObjectTokens

_DROPOUT = 0.05
_RELATION_DIM = 9
_MAX_COUNT = 30


class Locations(NamedTuple):
    """The spatial references of B prompts. A position is a box of size zero."""

    box: Tensor  # [B, 6]
    direction: Tensor  # [B, 2], the unit vector of the heading, or zeros
    valid_mask: Tensor  # [B], 1 if the prompt has a box or a position

    @staticmethod
    def from_prompts(prompts: Sequence[Prompt], device: torch.device) -> "Locations":
        rows = np.zeros((len(prompts), 9), np.float32)
        for row, prompt in zip(rows, prompts):
            location = prompt.position if prompt.box is None else prompt.box
            if location is not None:
                row[: len(location)], row[8] = location, 1
            if prompt.heading is not None:
                row[6:8] = np.cos(prompt.heading), np.sin(prompt.heading)
        table = torch.from_numpy(rows)
        return Locations(*(x.to(device) for x in (table[:, :6], table[:, 6:8], table[:, 8])))


class Mentions(NamedTuple):
    """Per-class mention scores for a batch of B questions."""

    similarity: Tensor  # [B, classes], between the class name and the most similar question token
    exact: Tensor  # [B, classes], 1 if the question contains the class name


class BridgeOutput(NamedTuple):
    """The bridge's outputs. The language model receives the sum of the two embeddings."""

    aligned_embedding: Tensor  # [B, outputs, E], trained to match the answer's token embeddings
    residual_embedding: Tensor  # [B, outputs, E]
    class_logits: Tensor  # [B, classes], logits that the answer mentions each class


class DistanceBiasedLayer(EncoderLayer):
    """An encoder layer with a learned weight per head for the attention bias from box distances."""

    def __init__(self, config: BridgeConfig) -> None:
        super().__init__(config.width, config.heads, _DROPOUT)
        self.nearness = nn.Parameter(torch.linspace(0, 2, config.heads))


class GatedObjectPooling(nn.Module):
    """Sum pooling of object tokens, with sigmoid gates conditioned on the question.

    Softmax attention learns word-object correspondence slowly, and cannot represent counts.
    """

    def __init__(self, config: BridgeConfig) -> None:
        super().__init__()
        dim = config.width
        self.question = build_layer_norm_mlp(dim, dim)
        self.fit = build_layer_norm_mlp(dim, dim)
        self.named = nn.Linear(1, dim)
        self.gates = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, config.heads))
        self.found = nn.Linear(dim + config.heads, dim)

    def forward(
        self, question: Tensor, objects: Tensor, relevance: Tensor, valid_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated objects [B, K, W] and their pooled features [B, W].

        `question` is [B, W], `objects` [B, K, W], and `relevance` and `valid_mask` [B, K].
        """
        objects = objects + self.named(relevance[..., None])
        query = self.question(question)[:, None]
        objects = objects + self.fit(objects * query + query)
        gate_logits = self.gates(objects) + 2 * relevance[..., None] - 3
        gates = gate_logits.sigmoid() * valid_mask[..., None]
        gated = objects.unflatten(-1, (gates.shape[-1], -1)) * gates[..., None]
        return objects, self.found(torch.cat([gated.sum(1).flatten(1), 4 * gates.sum(1)], -1))


class Bridge(nn.Module):
    """A transformer over learned queries, question tokens and object tokens."""

    def __init__(
        self, config: BridgeConfig, object_dim: int, class_count: int, embedding_dim: int
    ) -> None:
        super().__init__()
        dim = config.width
        self.queries = nn.Parameter(torch.randn(config.outputs, dim))
        self.word_order = nn.Parameter(0.3 * torch.randn(config.max_tokens, dim))
        self.words = nn.Sequential(nn.LayerNorm(embedding_dim), nn.Linear(embedding_dim, dim))
        self.objects, self.relations = (
            nn.Sequential(nn.Linear(input_dim, dim), nn.ReLU(), build_layer_norm_mlp(dim, dim))
            for input_dim in (object_dim, _RELATION_DIM)
        )
        self.search = GatedObjectPooling(config)
        self.expected = nn.Linear(dim, class_count)
        self.counts = nn.Embedding(_MAX_COUNT + 2, dim)  # index 0: not exactly one class mentioned
        self.layers = nn.ModuleList(DistanceBiasedLayer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(dim)
        self.gist, self.manner = nn.Linear(dim, embedding_dim), nn.Linear(dim, embedding_dim)
        nn.init.zeros_(self.manner.weight)

    def forward(
        self,
        embeddings: Tensor,
        token_mask: Tensor,
        scenes: ObjectTokens,
        mentions: Mentions,
        locations: Locations,
    ) -> BridgeOutput:
        """Encode question `embeddings` [B, T, E], left-padded where `token_mask` is False."""
        objects = self.objects(scenes.features)
        objects = objects + self.relations(_compute_relations(scenes.boxes, locations))
        tokens, object_mask = self.words(embeddings), scenes.boxes.any(-1)
        token_counts = token_mask.sum(1, keepdim=True)
        question = (tokens * token_mask[..., None]).sum(1) / token_counts.sqrt()
        # "I want to sleep" mentions no bed but its answers do, so predicted classes also count.
        class_logits = self.expected(question).float()
        class_weights = torch.maximum(mentions.similarity, class_logits.detach().sigmoid() ** 2)
        relevance = 3 * (scenes.labels * class_weights[:, None]).sum(-1)
        objects, pooled = self.search(question, objects, relevance, object_mask)
        count = (scenes.labels.sum(1) * mentions.exact).sum(1).long().clamp(max=_MAX_COUNT)
        pooled = pooled + self.counts(torch.where(mentions.exact.sum(1) == 1, count + 1, 0))
        tokens = tokens + self.word_order[-tokens.shape[1] :]
        x = torch.cat([self.queries + pooled[:, None], tokens, objects], 1)

        object_start = x.shape[1] - objects.shape[1]
        gaps = _compute_horizontal_gap(scenes.boxes[:, :, None], scenes.boxes[:, None]).clamp(max=3)
        gaps = nn.functional.pad(gaps, (object_start, 0, object_start, 0))[:, None]
        key_bias = torch.cat([token_mask, object_mask], 1).float().log()  # -inf at padding
        key_bias = nn.functional.pad(key_bias, (len(self.queries), 0))[:, None, None]
        for layer in self.layers:
            x = layer(x, key_bias - layer.nearness[:, None, None] * gaps)  # type: ignore[index]
        x = self.norm(x[:, : len(self.queries)])
        return BridgeOutput(self.gist(x).float(), self.manner(x).float(), class_logits)


def _compute_horizontal_gap(a: Tensor, b: Tensor) -> Tensor:
    """Return the distance between the boxes' projections onto the xy plane."""
    return compute_box_gap(a, b)[..., :2].clamp(min=0).norm(dim=-1)


def _compute_relations(boxes: Tensor, locations: Locations) -> Tensor:
    """Return features [B, K, 9] of `boxes` [B, K, 6] relative to each prompt's location.

    They are zero for a prompt without a location.
    """
    anchor, direction = locations.box[:, None], locations.direction[:, None]
    offset = boxes[..., :2] - anchor[..., :2]
    distance, gap = offset.norm(dim=-1).clamp(min=1e-3), _compute_horizontal_gap(boxes, anchor)
    ahead = (offset * direction).sum(-1) / distance
    left = (offset.flip(-1) * direction * direction.new_tensor([1, -1])).sum(-1) / distance
    iou = compute_iou(boxes, anchor)
    neighbour_gaps = gap.masked_fill((iou > 0.25) | ~boxes.any(-1), torch.inf)
    min_gap = nn.functional.pad(neighbour_gaps, (0, 1), value=9).amin(1, keepdim=True)
    excess_gap = (gap - min_gap).clamp(0, 1)
    proximity = 2 * iou, distance / 2, (-distance).exp(), gap.clamp(max=3), (-4 * gap).exp()
    features = torch.stack([*proximity, excess_gap, ahead, left, torch.ones_like(gap)], -1)
    return 2 * features * locations.valid_mask[:, None, None]
