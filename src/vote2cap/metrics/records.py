"""Scores with their bootstrap samples: Parquet storage, seed averages and paired comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vote2cap.data.parquet import read_rows, write_rows
from vote2cap.digests import digest_json
from vote2cap.errors import InputError
from vote2cap.metrics.bootstrap import Score, compute_percentile_interval, estimate_mean_over_seeds


class Estimate(NamedTuple):
    """A score and its bootstrap distribution. The fields are columns of intervals.parquet."""

    value: float
    draws: np.ndarray  # [RESAMPLE_COUNT], the bootstrap samples
    scenes: str  # digest of the names of the resampled scenes

    @property
    def interval(self) -> tuple[float, float]:
        return compute_percentile_interval(self.draws)

    def compute_paired_difference(self, other: "Estimate") -> "Estimate":
        """Return `self - other`, subtracting the bootstrap samples elementwise."""
        return Estimate(self.value - other.value, self.draws - other.draws, self.scenes)


Estimates = dict[str, Estimate]  # keyed by the score's dotted path in metrics.json


def compute_estimates(scores: Mapping[str, Score | None], scenes: Sequence[str]) -> Estimates:
    """Return a bootstrap `Estimate` for each non-None entry of `scores`.

    `scenes` contains the scene name of each scored item.
    """
    scene_digest = digest_json(sorted(set(scenes)))
    return {
        name: Estimate(score.total, score.bootstrap_totals(scenes), scene_digest)
        for name, score in scores.items()
        if score
    }


def write_estimates(estimates: Estimates, path: Path) -> None:
    """Write `estimates` to the Parquet file `path`, one row per score with its interval bounds."""
    rows = [
        {"score": name, **dict(zip(("low", "high"), estimate.interval)), **estimate._asdict()}
        for name, estimate in estimates.items()
    ]
    write_rows(rows, path)


def read_estimates(path: Path, content: bytes | None = None) -> Estimates:
    """Read the output of `write_estimates` from `path`, or from `content` if it is provided."""
    return {
        row["score"]: Estimate(row["value"], np.array(row["draws"]), row["scenes"])
        for row in read_rows(path, content)
    }


def summarize_seeds(per_seed: list[Estimate], baseline: list[Estimate] | None) -> dict[str, Any]:
    """Return a score's mean over training seeds, and its seed-paired difference from `baseline`."""
    summary = _average_estimates(per_seed) | {"seeds": [estimate.value for estimate in per_seed]}
    if baseline:
        differences = [a.compute_paired_difference(b) for a, b in zip(per_seed, baseline)]
        summary["difference"] = _average_estimates(differences)
    return summary


def _average_estimates(estimates: list[Estimate]) -> dict[str, Any]:
    values, samples, _ = zip(*estimates)
    return dict(zip(("value", "interval"), estimate_mean_over_seeds(values, samples)))


def compare_estimates(first: Estimates, second: Estimates) -> dict[str, dict[str, Any]]:
    """Return both values, `second - first` and its paired interval for each common score."""
    comparison = {}
    for name in [name for name in first if name in second]:
        if first[name].scenes != second[name].scenes:
            raise InputError(f"cannot compute a paired difference of {name}: different scenes")
        difference = second[name].compute_paired_difference(first[name])
        comparison[name] = {
            "first": first[name].value,
            "second": second[name].value,
            "difference": difference.value,
            "interval": difference.interval,
        }
    return comparison
