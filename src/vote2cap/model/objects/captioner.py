"""The object captioner: it captions and grounds from detected objects, without the point cloud.

An object is encoded as K tokens: its own, and one for each neighbour in its reference frame.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.data.proposals import NO_OBJECT, Proposals
from vote2cap.model.captioner import CaptionDecoder, Clues
from vote2cap.model.config import CaptionerConfig
from vote2cap.model.generation.likelihood import compute_log_likelihoods
from vote2cap.model.language import LanguageModel
from vote2cap.model.layers import Dropout, EncoderLayer
from vote2cap.model.objects.features import (
    ATTRIBUTE_COUNT,
    RELATION_COUNT,
    compute_geometry_features,
)
from vote2cap.model.objects.grounder import GroundingHead
from vote2cap.model.objects.pointer import Pointer
from vote2cap.model.padding import pad_to_multiple
from vote2cap.ops.linear import Linear
from vote2cap.text.vocabulary import PAD, UNKNOWN, Vocabulary

_LABEL_COUNT, _LABEL_LENGTH = 2, 2  # an object's most probable labels, and the last words of each
_INCONSISTENCY_FACTOR = 0.4
_RERANK_COUNT, _LIKELIHOOD_WEIGHT = 4, 0.2
_LABEL_DROPOUT = 0.08  # the pointer still receives a dropped label, so it learns to copy any label


class ObjectInputs(NamedTuple):
    """The captioner's inputs for the P objects of one or more scenes."""

    label_token_ids: Tensor  # [P, _LABEL_COUNT, _LABEL_LENGTH]
    label_weights: Tensor  # [P, _LABEL_COUNT], which sum to 1
    attributes: Tensor  # [P, ATTRIBUTE_COUNT]
    features: Tensor  # [P, the detector's width]; zeros for objects from another source
    neighbours: Tensor  # [P, K]: the object's own index, then its neighbours'; padded with -1
    relations: Tensor  # [P, K, RELATION_COUNT]

    @staticmethod
    def concatenate(scenes: Sequence["ObjectInputs"]) -> "ObjectInputs":
        """Concatenate the objects of `scenes`, and offset their neighbour indices."""
        indices = [scene.neighbours for scene in scenes]
        offsets = np.cumsum([0, *map(len, indices)]).tolist()
        indices = [torch.where(x >= 0, x + offset, x) for x, offset in zip(indices, offsets)]
        return ObjectInputs(*map(torch.cat, zip(*scenes)))._replace(neighbours=torch.cat(indices))

    def to(self, device: torch.device) -> "ObjectInputs":
        return ObjectInputs(*(tensor.to(device) for tensor in self))


class ObjectCaptioner(CaptionDecoder):
    kinds: Tensor  # [V], the mask of tokens that name an object category

    def __init__(self, config: CaptionerConfig, vocabulary: Vocabulary, feature_width: int) -> None:
        """Build the captioner. `feature_width` is the detector's width, or 0 without a detector."""
        super().__init__()
        assert config.objects is not None
        self.objects_config, width = config.objects, config.objects.width
        self.config, self.vocabulary, self.feature_width = config, vocabulary, feature_width
        self.language = LanguageModel(config, width, len(vocabulary), config.max_words + 2)
        self.register_buffer("kinds", torch.zeros(len(vocabulary), dtype=torch.bool))
        self.label = Linear(_LABEL_LENGTH * width, width)
        self.attributes, self.relations = (
            nn.Sequential(Linear(in_width, width), nn.GELU(), Linear(width, width))
            for in_width in (ATTRIBUTE_COUNT, RELATION_COUNT)
        )
        self.features = Linear(feature_width, width, bias=False) if feature_width else None
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(
            EncoderLayer(width, config.heads, config.dropout) for _ in range(config.objects.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.grounder = GroundingHead(config, config.objects)
        self.pointer = Pointer(width, _LABEL_LENGTH) if config.objects.pointer else None

    def build_inputs(self, proposals: Proposals) -> ObjectInputs:
        """Convert one or more proposals to input tensors. Uses no parameters."""
        token_count, class_names = self.config.context_tokens, proposals.class_names
        attributes, neighbours, relations = compute_geometry_features(proposals, token_count)
        features = np.zeros((len(attributes), self.feature_width), np.float32)
        if proposals.features is not None and self.feature_width:
            features[:] = proposals.features
        probabilities = proposals.probabilities[:, :NO_OBJECT].clip(0)
        ranking = (-probabilities).argsort(1, kind="stable")
        top_classes = np.resize(ranking.T, (_LABEL_COUNT, len(ranking))).T
        weights = np.take_along_axis(probabilities, top_classes, 1).astype(np.float32) + 1e-9
        labels = np.array([[self._encode_label(class_names[c]) for c in r] for r in top_classes])
        arrays = labels, weights / weights.sum(1, keepdims=True), attributes, features
        return ObjectInputs(*map(torch.from_numpy, (*arrays, neighbours, relations)))

    def look(self, inputs: ObjectInputs, indices: Tensor | None = None) -> Clues:
        """Encode the objects at `indices`, by default all. An object's context is its K tokens."""
        if indices is None:
            indices = torch.arange(len(inputs.neighbours)).to(inputs.neighbours)
        labels, weights, attributes, features = (pad_to_multiple(x, 16) for x in inputs[:4])
        if self.training and self.pointer:
            # Sampled on the CPU, so that the mask is the same on every device.
            is_dropped = torch.rand(len(labels), 1, 1) < _LABEL_DROPOUT
            labels = labels.masked_fill(is_dropped.to(labels.device), UNKNOWN)
        objects = self.label((self._embed_tokens(labels).flatten(2) * weights[..., None]).sum(1))
        objects = objects + self.attributes(attributes)
        if self.features:
            objects = objects + self.features(features)
        objects = F.pad(objects.float(), (0, 0, 1, 0))  # row 0 is for the padding index, -1
        padded = pad_to_multiple(indices, 8)
        x = F.embedding(inputs.neighbours[padded] + 1, objects)
        x = self.dropout(x + self.relations(inputs.relations[padded]))
        for layer in self.layers:
            x = layer(x)
        tokens = self.norm(x)[: len(indices)]
        top_labels = F.pad(inputs.label_token_ids[:, 0], (0, 0, 1, 0))
        return Clues(tokens[:, :1].float(), tokens, top_labels[inputs.neighbours[indices] + 1])

    def encode_proposals(
        self, scenes: Sequence[Proposals], outputs: object = None, queries: Sequence[Tensor] = ()
    ) -> list[Clues | None]:
        """Return the conditioning of each scene's `is_object` proposals, from those alone."""
        objects = (proposals.select(proposals.is_object) for proposals in scenes)
        device = self.kinds.device
        return [
            self.look(self.build_inputs(x).to(device)) if len(x.boxes) else None for x in objects
        ]

    def clues(self, inputs: Clues) -> Clues:
        """Return the output of `look` unchanged. Mirrors `Captioner.clues`."""
        return inputs

    def logits(self, hidden: Tensor, clues: Clues) -> Tensor:
        if self.pointer is None:
            return super().logits(hidden, clues)
        return self.pointer(self.language, hidden, clues)

    def faithfulness(self, clues: Clues, token_ids: Tensor) -> Tensor:
        """Penalise captions that omit their object's label, or that name an absent category."""
        assert clues.labels is not None
        label = clues.labels[:, 0, -1]
        omits_label = (token_ids != label[:, None, None]).all(-1) & (label != UNKNOWN)[:, None]
        is_absent = self.kinds.repeat(len(token_ids), 1).scatter(1, clues.labels.flatten(1), False)
        names_absent = is_absent.gather(1, token_ids.flatten(1)).view_as(token_ids).any(-1)
        return _INCONSISTENCY_FACTOR ** (omits_label.float() + names_absent)

    def fit_category_mask(
        self, scenes: Iterable[tuple[Sequence[str], Sequence[Sequence[str]]]]
    ) -> None:
        """Set `kinds` from each scene's (labels, captions).

        A category is the last word of a label, if at least half of its occurrences in captions are
        in scenes with such a label: "sofa", for example, but not "light".
        """
        supported, total, label_ids = Counter[int](), Counter[int](), set[int]()
        for labels, captions in scenes:
            scene_label_ids = {self._encode_label(label)[-1] for label in labels}
            token_ids = [token for caption in captions for token in self.vocabulary.encode(caption)]
            total.update(token_ids)
            supported.update(token for token in token_ids if token in scene_label_ids)
            label_ids |= scene_label_ids
        self.kinds[:] = False
        self.kinds[[i for i in label_ids - {UNKNOWN} if 2 * supported[i] >= total[i]]] = True

    def compute_grounding_logits(
        self,
        token_ids: Tensor,
        object_tokens: Tensor,
        sentence_counts: Sequence[int],
        object_counts: Sequence[int],
    ) -> list[Tensor]:
        """Return logits [sentences, objects] for each scene.

        `token_ids` [S, T] and `object_tokens` [P, K, W] are concatenated over the scenes, whose
        sizes are `sentence_counts` and `object_counts`.
        """
        x = self._embed_tokens(token_ids) + self.language.positions[: token_ids.shape[1]]
        return self.grounder(x, token_ids != PAD, object_tokens, sentence_counts, object_counts)

    def score_sentences(self, clues: Clues, token_ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the grounding head's logits [sentences, objects], reranked by caption likelihood.

        Reranking redistributes the probability mass of the top `_RERANK_COUNT` objects among them.
        """
        (logits,) = self.compute_grounding_logits(
            token_ids, clues.context, [len(token_ids)], [len(clues.context)]
        )
        top_logits, top_indices = logits.topk(min(_RERANK_COUNT, logits.shape[1]))
        repeated = (x.repeat_interleave(top_indices.shape[1], 0) for x in (token_ids, lengths))
        likelihoods = compute_log_likelihoods(self, clues, top_indices.flatten(), *repeated)
        reranked = (top_logits + _LIKELIHOOD_WEIGHT * likelihoods.view_as(top_logits)).log_softmax(
            1
        )
        return logits.scatter(1, top_indices, reranked + top_logits.logsumexp(1, keepdim=True))

    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        embeddings = self.language.embedding(token_ids)
        return F.layer_norm(embeddings, embeddings.shape[-1:])

    def _encode_label(self, label: str) -> list[int]:
        """Return the token ids of the last _LABEL_LENGTH words of `label`, left-padded."""
        return ([PAD] * _LABEL_LENGTH + self.vocabulary.encode(label.split())[:-1])[-_LABEL_LENGTH:]
