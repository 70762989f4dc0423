"""95% confidence intervals from a bootstrap over scenes.

The resamples depend only on the scene names, so two runs on the same scenes can be subtracted
resample by resample, which yields a paired interval.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLE_COUNT = 1000
SINGLE_SCENE_WARNING = "Only 1 scene is scored: bootstrap intervals over scenes are degenerate."


class Score(NamedTuple):
    """A metric over N items (objects or questions), with its sufficient statistics."""

    total: float
    per_item: np.ndarray  # [N]
    statistics: np.ndarray  # [N, K]; `aggregate` maps their sums over items to the total
    aggregate: Callable[[np.ndarray], np.ndarray]  # [..., K] -> [...]

    @classmethod
    def from_item_scores(cls, per_item: np.ndarray) -> "Score":
        """Return the score whose total is the mean of `per_item` [N]."""
        statistics = np.c_[per_item, np.ones(len(per_item))]
        return cls(float(per_item.mean()), per_item, statistics, _compute_mean)

    def bootstrap_totals(self, scenes: Sequence[str]) -> np.ndarray:
        """Return the aggregate score of each bootstrap resample, [RESAMPLE_COUNT].

        `scenes` contains the scene name of each item.
        """
        names, scene_indices = np.unique(scenes, return_inverse=True)
        sums = np.zeros((len(names), self.statistics.shape[1]))
        np.add.at(sums, scene_indices, self.statistics)
        return self.aggregate(sample_scene_counts(len(names)) @ sums)


def _compute_mean(sum_and_count: np.ndarray) -> np.ndarray:
    return sum_and_count[..., 0] / sum_and_count[..., 1]


def sample_scene_counts(scene_count: int) -> np.ndarray:
    """Return scene multiplicities [RESAMPLE_COUNT, scene_count], with scenes sorted by name."""
    # RandomState's streams are frozen, so resamples saved by different releases stay paired.
    rng, probabilities = np.random.RandomState(0), np.full(scene_count, 1 / scene_count)
    return rng.multinomial(scene_count, probabilities, RESAMPLE_COUNT).astype(float)


def compute_percentile_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of the bootstrap `samples`."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def estimate_mean_over_seeds(
    values: Sequence[float], samples: Sequence[np.ndarray]
) -> tuple[float, tuple[float, float]]:
    """Return the mean of `values` and a 95% interval that combines seed and scene variance.

    `values` has one score per training seed, and `samples` that score's bootstrap samples.
    """
    from scipy.stats import t

    count, mean = len(values), float(np.mean(values))
    scene_margin = 1.96 * np.mean(samples, 0).std()
    seed_margin = t.ppf(0.975, count - 1) * np.std(values, ddof=1) / count**0.5 if count > 1 else 0
    margin = float(np.hypot(scene_margin, seed_margin))
    return mean, (mean - margin, mean + margin)
