"""The scene encoder: tokenises the point cloud, then applies radius-masked self-attention."""

from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from vote2cap.model.config import DetectorConfig
from vote2cap.model.layers import Attention, build_feed_forward
from vote2cap.model.set_abstraction import SetAbstraction
from vote2cap.ops.attention import compute_local_attention
from vote2cap.ops.points import gather_points, sample_farthest_points


class Patches(NamedTuple):
    """Point-group indices of each token, which are weight-independent and can be precomputed."""

    centres: Tensor  # [B, M], indices into the cloud
    neighbours: Tensor  # [B, M, K]


class Tokens(NamedTuple):
    point: Tensor  # [B, M], indices into the cloud, in farthest-point order
    xyz: Tensor  # [B, M, 3]
    features: Tensor  # [B, M, W]


class LocalEncoderLayer(nn.Module):
    """A pre-norm transformer layer whose tokens attend only within `radius` metres."""

    def __init__(self, config: DetectorConfig, radius: float) -> None:
        super().__init__()
        self.radius, width = radius, config.width
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, config.heads, config.dropout)
        self.feed_forward = build_feed_forward(width, config.encoder_feed_forward, config.dropout)

    def forward(self, x: Tensor, xyz: Tensor) -> Tensor:
        normed = self.norm(x)
        attend = partial(compute_local_attention, xyz=xyz, radius=self.radius)
        x = x + self.attention(normed, self.attention.keys_values(normed, normed), attend)
        return x + self.feed_forward(x)


class Encoder(nn.Module):
    def __init__(self, config: DetectorConfig, feature_width: int) -> None:
        super().__init__()
        width = config.width
        self.tokeniser = SetAbstraction(config.tokens, feature_width, [*config.token_widths, width])
        self.layers = nn.ModuleList(LocalEncoderLayer(config, r) for r in config.attention_radii)
        self.downsample = SetAbstraction(config.memory, width, [width] * 3)

    def find_patches(self, cloud: Tensor) -> Patches:
        """Group cloud [B, N, 3 + F] by farthest point sampling and ball query."""
        xyz = cloud[..., :3].contiguous()
        centres = sample_farthest_points(xyz, self.tokeniser.grouping.centres)
        return Patches(centres, self.tokeniser.find_neighbours(xyz, gather_points(xyz, centres)))

    def forward(self, cloud: Tensor, patches: Patches) -> Tokens:
        """Encode cloud [B, N, 3 + F] as `config.memory.centres` tokens."""
        xyz = gather_points(cloud[..., :3], patches.centres)
        x = self.tokeniser(cloud[..., :3], cloud[..., 3:], xyz, patches.neighbours)
        first_layer, *other_layers = self.layers
        x = first_layer(x, xyz)
        # The tokens are in farthest-point order, so sampling them again selects a prefix.
        token_count = self.downsample.grouping.centres
        x, xyz = self.downsample(xyz, x, xyz[:, :token_count]), xyz[:, :token_count]
        for layer in other_layers:
            x = layer(x, xyz)
        return Tokens(patches.centres[:, :token_count], xyz, x)
