"""The detector: encoder, vote queries, decoder and prediction heads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vote2cap.model.config import ModelConfig
from vote2cap.model.decoder import Decoder
from vote2cap.model.encoder import Encoder, Patches
from vote2cap.model.layers import Bounds, OutputHead, build_batch_norm_mlp
from vote2cap.model.votes import VoteQueries


class Detections(NamedTuple):
    """The detector's outputs. In evaluation mode `boxes` and `logits` have only the last layer."""

    boxes: Tensor  # [L, B, Q, 6]
    logits: Tensor  # [L, B, Q, classes + 1]; the last is "no object"
    query_xyz: Tensor  # [layers + 1, B, Q, 3]
    caption_features: Tensor  # [B, Q, W]
    memory: Tensor  # [B, M, W]
    memory_xyz: Tensor  # [B, M, 3]
    memory_point: Tensor  # [B, M], indices into the cloud
    votes: Tensor  # [B, M, 3]
    bounds: Bounds


class PredictionHeads(nn.Module):
    def __init__(self, width: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.label, self.centre, self.size = (
            build_batch_norm_mlp(width, dropout=dropout).append(OutputHead(width, out_width))
            for out_width in (class_count + 1, 3, 3)
        )

    def forward(self, features: Tensor, xyz: Tensor, bounds: Bounds) -> tuple[Tensor, Tensor]:
        """Return boxes and class logits for queries with features [L, B, Q, W] at `xyz`."""
        centre = xyz + self.centre(features).float().sigmoid() - 0.5
        size = self.size(features).float().sigmoid() * bounds.size
        return torch.cat([centre, size], -1), self.label(features).float()


class Detector(nn.Module):
    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__()
        assert config.detector is not None
        detector, captioner = config.detector, config.paper_captioner
        self.encoder = encoder
        self.queries = VoteQueries(detector)
        self.memory = build_batch_norm_mlp(detector.width)
        caption_queries = captioner.resolve_defaults(detector).queries if captioner else None
        self.decoder = Decoder(detector, caption_queries)
        self.heads = PredictionHeads(detector.width, len(config.classes), detector.head_dropout)

    def forward(self, cloud: Tensor, patches: Patches | None = None) -> Detections:
        """Return the detections for `cloud` [B, N, 3 + F]. `patches` is computed if None."""
        bounds = Bounds.from_points(cloud[..., :3])
        tokens = self.encoder(cloud, patches or self.encoder.find_patches(cloud))
        queries = self.queries(tokens)
        memory = self.memory(tokens.features)
        decoded = self.decoder(queries, memory, tokens.xyz, bounds)
        layers = slice(0 if self.training else -1, None)
        boxes, logits = self.heads(decoded.box_features[layers], decoded.xyz[:-1][layers], bounds)
        return Detections(
            boxes, logits, decoded.xyz, decoded.caption_features,
            memory, tokens.xyz, tokens.point, queries.votes, bounds,
        )  # fmt: skip
