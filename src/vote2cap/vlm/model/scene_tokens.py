"""The answering model's scene input: one token for each object that `describe` returns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vote2cap.data.scene import Scene
from vote2cap.errors import InputError
from vote2cap.inference.prediction import predict_objects
from vote2cap.model.config import ModelConfig
from vote2cap.model.deduplication import remove_duplicates
from vote2cap.model.network import Vote2Cap
from vote2cap.model.objects.features import ATTRIBUTE_COUNT, compute_geometry_features
from vote2cap.text.inflection import pluralize_noun

_CLASS_PROBABILITY_SCALE = 4


def get_object_feature_dim(config: ModelConfig) -> int:
    if config.detector is None:
        raise InputError("the answering model requires a detector; pretrain.epochs must not be 0")
    return config.detector.width + len(config.classes) + 1 + ATTRIBUTE_COUNT


class ObjectTokens(NamedTuple):
    """The K objects of one scene, or of a zero-padded batch of scenes."""

    features: Tensor  # [..., K, get_object_feature_dim(config)]
    boxes: Tensor  # [..., K, 6]
    labels: Tensor  # [..., K, classes], one-hot


def collate_object_tokens(scenes: Sequence[ObjectTokens], device: torch.device) -> ObjectTokens:
    padded = (pad_sequence(list(tensors), batch_first=True) for tensors in zip(*scenes))
    return ObjectTokens(*(tensor.to(device) for tensor in padded))


def compute_object_tokens(
    network: Vote2Cap, scene: Scene, max_objects: int, seed: int = 0
) -> ObjectTokens:
    """Run the detector, and return tokens for the `max_objects` highest-scoring objects."""
    if network.config.input.needs_frames:
        raise InputError(
            "the answering model's detector must not require multiview features; "
            "set input.multiview_dropout above 0"
        )
    proposals = predict_objects(network, [scene], seed)[0].proposals
    objects = remove_duplicates(proposals.select(proposals.is_object)).select(slice(max_objects))
    objects = scene.add_point_statistics(objects)
    attributes = np.empty((0, ATTRIBUTE_COUNT))
    if len(objects.boxes):
        attributes = compute_geometry_features(objects, 1).attributes
    features = np.c_[objects.features, _CLASS_PROBABILITY_SCALE * objects.probabilities, attributes]
    arrays = features, objects.boxes, np.eye(len(objects.class_names))[objects.classes]
    return ObjectTokens(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


class ClassNameMatcher:
    """Finds class names, singular or plural, as whole words in text."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._class_count = len(classes)
        self._class_indices = {
            form: i for i, name in enumerate(classes) for form in (pluralize_noun(name), name)
        }
        # Longest first, so that "shower curtain" does not match as "curtain".
        forms = map(re.escape, sorted(self._class_indices, key=len, reverse=True))
        self._pattern = re.compile(rf"\b({'|'.join(forms)})\b")

    def find_mentions(self, texts: Sequence[str]) -> Tensor:
        """Return a matrix [texts, classes] that is 1 where the text mentions the class."""
        mentions = torch.zeros(len(texts), self._class_count)
        for index, text in enumerate(texts):
            forms = self._pattern.findall(text.lower())
            mentions[index, [self._class_indices[form] for form in forms]] = 1
        return mentions
