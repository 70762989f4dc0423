"""The object captioner's grounding head.

Each word of a sentence is matched against an object's tokens: "red" matches the object's own token,
and "window" a neighbour's. An object's logit is the sum of the words' scores.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vote2cap.model.config import CaptionerConfig, ObjectsConfig
from vote2cap.model.layers import Dropout, EncoderLayer
from vote2cap.model.padding import bucket_by_length, pad_to_multiple
from vote2cap.ops.linear import Linear

_WORD_WEIGHT = 1 / 8  # twenty words at full weight would be overconfident at initialisation


class GroundingHead(nn.Module):
    def __init__(self, config: CaptionerConfig, objects: ObjectsConfig) -> None:
        super().__init__()
        width, self.heads = objects.width, config.heads
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(
            EncoderLayer(width, self.heads, config.dropout) for _ in range(objects.sentence_layers)
        )
        self.query = nn.Sequential(nn.LayerNorm(width), Linear(width, width))
        self.key = Linear(width, width)

    def forward(
        self,
        embeddings: Tensor,
        word_mask: Tensor,
        object_tokens: Tensor,
        sentence_counts: Sequence[int],
        object_counts: Sequence[int],
    ) -> list[Tensor]:
        """Return logits [sentences, objects] for each scene.

        `embeddings` [S, T, W], `word_mask` [S, T] and `object_tokens` [P, K, W] are concatenated
        over the scenes, whose sizes are `sentence_counts` and `object_counts`.
        """
        queries = torch.zeros_like(embeddings)
        keys = self.key(pad_to_multiple(object_tokens, 8))[: len(object_tokens)]
        for indices, length in bucket_by_length(word_mask.sum(1)):
            bucket = pad_to_multiple(indices, 8), slice(length)
            encoded = self._encode_sentences(embeddings[bucket], word_mask[bucket])
            queries[indices, :length] = encoded[: len(indices)]
        scene_queries, masks = (x.split(list(sentence_counts)) for x in (queries, word_mask))
        return list(map(_score_objects, scene_queries, masks, keys.split(list(object_counts))))

    def _encode_sentences(self, embeddings: Tensor, word_mask: Tensor) -> Tensor:
        position_bias = self._build_position_bias(word_mask.shape[1]).to(word_mask.device)
        bias = position_bias + word_mask.log()[:, None, None]
        x = self.dropout(embeddings)
        for layer in self.layers:
            x = layer(x, bias)
        return self.query(x).float() * x.shape[-1] ** -0.5

    def _build_position_bias(self, length: int) -> Tensor:
        """Return an attention bias [heads, T, T] that is linear in the distance between words.

        Heads differ in direction and slope, which distinguishes the target object from an anchor.
        """
        head, positions = torch.arange(self.heads)[:, None, None], torch.arange(length)
        offsets = positions - positions[:, None]
        offsets = torch.where(head % 2 == 0, offsets, -offsets)
        return -(4.0 ** -(head // 2)) * torch.where(offsets > 0, offsets / 2, -2 * offsets)


def _score_objects(queries: Tensor, word_mask: Tensor, keys: Tensor) -> Tensor:
    """Return logits [S, P] for queries [S, T, W] with word_mask [S, T], and keys [P, K, W]."""
    with torch.autocast(keys.device.type, enabled=False):
        similarity = queries[word_mask] @ keys.transpose(0, 1).flatten(0, 1).float().T
    similarity = similarity.unflatten(1, (keys.shape[1], -1))  # [words, K, P]
    word_scores = similarity[:, 0] - similarity.log_softmax(1)[:, 0]  # logsumexp, in one pass
    logits = similarity.new_zeros(len(queries), len(keys))
    return logits.index_add(0, word_mask.nonzero()[:, 0], word_scores) * _WORD_WEIGHT
