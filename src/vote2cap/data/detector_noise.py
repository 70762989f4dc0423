"""Simulated detection errors on ground-truth objects, for training without a detector."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from vote2cap.data.proposals import Proposals

_RELATIVE_JITTER, _ABSOLUTE_JITTER = 0.04, 0.015  # per box face: a fraction of the size, and metres
_COLOUR_NOISE_STD = 8
_MISS_RATE, _MISS_SCORE = 0.1, 0.3  # the score is too low for the object to count as a neighbour
# False positives are extra boxes near an object, with this many times its jitter.
_FALSE_POSITIVE_RATE, _FALSE_POSITIVE_JITTER = 0.12, 8
# The rates at which the class of a similarly shaped object ranks first, and second.
_CONFUSION_RATE, _AMBIGUITY_RATE = 0.25, 0.3
_SIMILAR_SHAPE_COUNT = 24


class DetectorNoise:
    def __init__(self, scenes: Iterable[Proposals]) -> None:
        """Index the objects of `scenes` by shape and elevation, for sampling confused classes."""
        shapes, classes = zip(*((_compute_shape_features(s.boxes), s.classes) for s in scenes))
        self._shape_tree, self._classes = KDTree(np.concatenate(shapes)), np.concatenate(classes)

    def __call__(
        self, ground_truth: Proposals, rng: np.random.Generator, level: float = 1
    ) -> Proposals:
        """Return a perturbed copy of `ground_truth`, in order, with false positives appended."""
        true_count = len(ground_truth.boxes)
        duplicated = np.flatnonzero(rng.random(true_count) < level * _FALSE_POSITIVE_RATE)
        proposals = ground_truth.select(np.r_[np.arange(true_count), duplicated])
        count = len(proposals.boxes)
        indices = np.arange(count)
        is_false_positive = indices >= true_count

        centre, size = np.split(proposals.boxes, 2, 1)
        jitter = level * (_RELATIVE_JITTER * size + _ABSOLUTE_JITTER)
        jitter[is_false_positive] *= _FALSE_POSITIVE_JITTER
        low, high = jitter * rng.laplace(0, 0.7, (2, count, 3)).clip(-2, 2)
        boxes = np.c_[centre + (low + high) / 2, abs(size + high - low)].astype(np.float32)

        ranks = range(1, min(_SIMILAR_SHAPE_COUNT, self._shape_tree.n) + 1)
        nearest = self._shape_tree.query(_compute_shape_features(boxes), ranks)[1]
        confused_class = self._classes[nearest[indices, rng.integers(len(ranks), size=count)]]
        is_confused = rng.random(count) < level * _CONFUSION_RATE
        ambiguity = rng.uniform(0, 0.5, count)
        ambiguity[rng.random(count) >= level * _AMBIGUITY_RATE * np.where(is_confused, 2, 1)] = 0
        confused_weight = np.where(is_confused, 1 - ambiguity, ambiguity)
        probabilities = proposals.probabilities * (1 - confused_weight[:, None])
        probabilities[indices, confused_class] += confused_weight
        score = np.where(is_false_positive, 0.7, 1.0)
        score[rng.random(count) < level * _MISS_RATE] = _MISS_SCORE
        probabilities[:, -1] = 1 - score
        probabilities[:, :-1] /= probabilities[:, :-1].max(1, keepdims=True)

        assert proposals.colours is not None
        lighting = rng.normal(size=(count, 1)) + 0.3 * rng.normal(size=(count, 3))
        colours = (proposals.colours + level * _COLOUR_NOISE_STD * lighting).clip(0, 255)
        return replace(proposals, boxes=boxes, probabilities=probabilities, colours=colours)


def _compute_shape_features(boxes: np.ndarray) -> np.ndarray:
    """Return [G, 4]: the log side lengths of `boxes`, and their elevation above the lowest one."""
    bottom = boxes[:, 2] - boxes[:, 5] / 2
    sides = np.c_[np.sort(boxes[:, 3:5]), boxes[:, 5]]
    return np.c_[np.log(sides + 0.1), 2 * (bottom - bottom.min(initial=np.inf))]
