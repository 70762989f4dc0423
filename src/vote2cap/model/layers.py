"""Layers shared by the encoders, the decoder and the captioners."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vote2cap.ops.attention import compute_attention
from vote2cap.ops.dropout import apply_dropout
from vote2cap.ops.linear import Linear


class Bounds(NamedTuple):
    """The bounding box of each scene's points, which normalises positions and box sizes."""

    low: Tensor  # [B, 1, 3]
    size: Tensor  # [B, 1, 3], at least 0.1 m

    @classmethod
    def from_points(cls, xyz: Tensor) -> "Bounds":
        low, high = (corner[:, None] for corner in xyz.mT.contiguous().aminmax(dim=2))
        return cls(low, (high - low).clamp(min=0.1))


class FourierEmbedding(nn.Module):
    """Embeds xyz [B, M, 3] as random Fourier features [B, M, W], without a gradient."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.randn(3, width // 2))

    def forward(self, xyz: Tensor, bounds: Bounds) -> Tensor:
        with torch.autocast(xyz.device.type, enabled=False):
            angle = (2 * math.pi * (xyz.detach() - bounds.low) / bounds.size) @ self.frequencies
        return torch.cat([angle.sin(), angle.cos()], -1)


class KeysValues(NamedTuple):
    keys: Tensor  # [batch, heads, length, W / heads]
    values: Tensor


class Attention(nn.Module):
    """Multi-head attention. Keys and values are projected separately, so they can be cached."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.out = (Linear(width, width) for _ in range(4))
        for linear in (self.query, self.key, self.value, self.out):
            # The gain initialises query, key and value like the blocks of one [3 W, W] matrix.
            nn.init.xavier_uniform_(linear.weight, gain=1 if linear is self.out else 0.5**0.5)
            nn.init.zeros_(linear.bias)

    def keys_values(self, key_input: Tensor, value_input: Tensor) -> KeysValues:
        """Project the inputs [batch, length, W] to per-head keys and values."""
        keys = self._split_heads(self.key(key_input))
        return KeysValues(keys, self._split_heads(self.value(value_input)))

    def forward(
        self, x: Tensor, keys_values: KeysValues, attend: Callable[..., Tensor] = compute_attention
    ) -> Tensor:
        """Attend from x [batch, length, W] to `keys_values`, then apply the residual dropout."""
        dropout_p = self.dropout if self.training else 0.0
        output = attend(self._split_heads(self.query(x)), *keys_values, dropout_p=dropout_p)
        return apply_dropout(self.out(output.transpose(1, 2).flatten(2)), dropout_p)

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    """A pre-norm transformer encoder layer."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, dropout)
        self.feed_forward = build_feed_forward(width, 2 * width, dropout)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Transform x [batch, length, W]. `bias` is added to the attention scores."""
        normed = self.norm(x)
        keys_values = self.attention.keys_values(normed, normed)
        x = x + self.attention(normed, keys_values, partial(compute_attention, bias=bias))
        return x + self.feed_forward(x)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return apply_dropout(x, self.p) if self.training else x


class OutputHead(Linear):
    """A marker subclass for output layers, which produce class logits or coordinates."""


class ChannelsLastBatchNorm(nn.BatchNorm1d):
    """Batch normalisation of the last dimension, with statistics over all other dimensions."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).view_as(x)


def build_feed_forward(width: int, hidden_width: int, dropout: float) -> nn.Sequential:
    """Build the feed-forward residual branch of a pre-norm transformer layer."""
    expand, reduce = Linear(width, hidden_width), Linear(hidden_width, width)
    nn.init.xavier_uniform_(expand.weight)
    nn.init.xavier_uniform_(reduce.weight)
    drop = Dropout(dropout)
    return nn.Sequential(nn.LayerNorm(width), expand, nn.ReLU(), drop, reduce, drop)


def build_batch_norm_mlp(width: int, bias: bool = False, dropout: float = 0.0) -> nn.Sequential:
    """Build two blocks of linear layer, batch normalisation, ReLU and dropout."""
    layers: list[nn.Module] = []
    for _ in range(2):
        linear = Linear(width, width, bias)
        layers += [linear, ChannelsLastBatchNorm(width), nn.ReLU(), Dropout(dropout)]
    return nn.Sequential(*layers)


def build_layer_norm_mlp(width: int, out_width: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        Linear(width, width),
        nn.LayerNorm(width),
        nn.ReLU(),
        Dropout(dropout),
        Linear(width, out_width),
    )


def build_relu_mlp(width: int) -> nn.Sequential:
    return nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, width), nn.ReLU())
