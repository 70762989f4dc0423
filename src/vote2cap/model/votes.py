"""Vote queries: each token predicts its object's centre, and the queries start at these votes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.model.config import DetectorConfig
from vote2cap.model.encoder import Tokens
from vote2cap.model.layers import build_batch_norm_mlp
from vote2cap.model.set_abstraction import SetAbstraction
from vote2cap.ops.linear import Linear


class Queries(NamedTuple):
    votes: Tensor  # [B, M, 3], the object centre that each token predicts
    xyz: Tensor  # [B, Q, 3]; query i comes from token i
    features: Tensor  # [B, Q, W]


class VoteQueries(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        if config.query_start != "seed":
            out_width = 3 + width if config.query_start == "vote" else 3
            self.vote = build_batch_norm_mlp(width, bias=True).append(Linear(width, out_width))
        if config.query_start == "vote":
            self.gather = SetAbstraction(config.queries, width, [width] * 3)

    def forward(self, tokens: Tokens) -> Queries:
        votes, query_count = tokens.xyz, self.config.queries.centres
        if self.config.query_start != "seed":
            residuals = self.vote(tokens.features).float()
            offsets = residuals[..., :3]
            votes = votes + (offsets.sigmoid() - 0.5 if self.config.is_plus_plus else offsets)
        xyz = votes[:, :query_count]
        if self.config.query_start != "vote":
            return Queries(votes, xyz, torch.zeros_like(tokens.features[:, :query_count]))
        features = F.normalize(tokens.features + residuals[..., 3:], dim=-1)
        return Queries(votes, xyz, self.gather(votes, features, xyz))
