"""The decoder, with Vote2Cap-DETR++'s position refinement and its separate caption queries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vote2cap.model.config import DetectorConfig
from vote2cap.model.layers import (
    Attention,
    Bounds,
    Dropout,
    FourierEmbedding,
    build_feed_forward,
    build_layer_norm_mlp,
    build_relu_mlp,
)
from vote2cap.model.votes import Queries


class DecoderOutput(NamedTuple):
    box_features: Tensor  # [L, B, Q, W]
    caption_features: Tensor  # [B, Q, W]
    xyz: Tensor  # [L + 1, B, Q, 3], the positions before each layer and after the last


class DecoderLayer(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        width = config.width
        self.self_norm, self.cross_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attention = Attention(width, config.heads, config.dropout)
        self.cross_attention = Attention(width, config.heads, config.dropout)
        self.feed_forward = build_feed_forward(width, config.decoder_feed_forward, config.dropout)

    def forward(self, x: Tensor, position: Tensor, memory: Tensor, memory_keys: Tensor) -> Tensor:
        """Update the query sets x [B, sets, Q, W], whose embedded `position` is [B, 1, Q, W].

        Self-attention stays within a set; the sets share only the memory. `memory_keys` is
        `memory` [B, M, W] plus its position embedding.
        """
        normed = self.self_norm(x)
        queries = (normed + position).flatten(0, 1)
        keys_values = self.self_attention.keys_values(queries, normed.flatten(0, 1))
        x = x + self.self_attention(queries, keys_values).view_as(x)

        queries = (self.cross_norm(x) + position).flatten(1, 2)
        keys_values = self.cross_attention.keys_values(memory_keys, memory)
        x = x + self.cross_attention(queries, keys_values).view_as(x)
        return x + self.feed_forward(x)


class Decoder(nn.Module):
    def __init__(self, config: DetectorConfig, caption_queries: str | None) -> None:
        super().__init__()
        width, dropout = config.width, config.head_dropout
        self.fourier = FourierEmbedding(width)
        self.position = build_relu_mlp(width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(width)
        refiner_count = config.refining_layers if config.is_plus_plus else 0
        self.refiners = nn.ModuleList(
            build_layer_norm_mlp(width, 3, dropout) for _ in range(refiner_count)
        )
        # Without links, the two query sets would stay identical unless their inputs differ.
        is_decoupled = caption_queries == "decoupled"
        self.caption_start = nn.Parameter(0.02 * torch.randn(width)) if is_decoupled else None
        link_count = config.decoder_layers if caption_queries == "linked" else 0
        self.links = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), *build_layer_norm_mlp(width, width, dropout), Dropout(dropout)
            )
            for _ in range(link_count)
        )

    def forward(
        self, queries: Queries, memory: Tensor, xyz: Tensor, bounds: Bounds
    ) -> DecoderOutput:
        """Decode `queries` against memory [B, M, W], whose positions are xyz [B, M, 3]."""
        memory_keys = (memory + self.fourier(xyz, bounds)).to(memory.dtype)
        x = queries.features[:, None]  # set 0 predicts boxes; the last set feeds the captioner
        if self.caption_start is not None:
            x = torch.cat([x, x + self.caption_start], 1)
        query_xyz, box_features = [queries.xyz], []
        for index, layer in enumerate(self.layers):
            if index <= len(self.refiners):  # later layers reuse the last position embedding
                position = self.position(self.fourier(query_xyz[-1], bounds))[:, None]
            if self.links:
                x = torch.stack([x[:, 0], x[:, -1] + self.links[index](x[:, 0])], 1)
            x = layer(x, position, memory, memory_keys)
            box_features.append(self.norm(x[:, 0]))
            query_xyz.append(self._refine_positions(query_xyz[-1], box_features[-1], index))
        return DecoderOutput(torch.stack(box_features), self.norm(x[:, -1]), torch.stack(query_xyz))

    def _refine_positions(self, xyz: Tensor, features: Tensor, layer_index: int) -> Tensor:
        """Return `xyz` offset by up to 0.1 m per axis, or unchanged if the layer has no refiner."""
        if layer_index >= len(self.refiners):
            return xyz
        return xyz + 0.2 * self.refiners[layer_index](features).float().sigmoid() - 0.1
