"""Ablation configuration: named overrides of params.yaml, each run with several seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vote2cap.utils.config import Settings

BASELINE = "baseline"
# Earlier stages keep their outputs in place, so they cannot exist in two versions.
_SECTIONS = (
    "input",
    "detector",
    "captioner",
    "pretrain",
    "mle",
    "scst",
    "validation",
    "evaluation",
)
_TOP_LEVEL_KEYS = ("start",)
Changes = dict[str, Any]  # values by dotted key


@dataclass(frozen=True)
class AblationsConfig(Settings):
    seeds: tuple[int, ...] = (0, 1, 2)
    dataset: str = ""  # by default the first of `datasets`
    shared: Changes = field(default_factory=dict)  # for the baseline too
    variants: dict[str, Changes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < len(self.seeds) == len(set(self.seeds)):
            raise ValueError(f"seeds must be non-empty and unique, got {list(self.seeds)}")
        if BASELINE in self.variants:
            raise ValueError(f"variants: the name {BASELINE!r} is reserved for the unmodified run")
        for changes in (self.shared, *self.variants.values()):
            for key in changes:
                section, dot, _ = key.partition(".")
                if key not in _TOP_LEVEL_KEYS and not (dot and section in _SECTIONS):
                    raise ValueError(
                        f"{key}: expected SECTION.KEY with SECTION in {', '.join(_SECTIONS)}"
                    )

    def list_runs(self) -> dict[tuple[str, int], Changes]:
        """Return the params.yaml overrides of each run, keyed by (variant name, seed)."""
        return {
            (name, seed): self.shared | changes | {"seed": seed}
            for name, changes in ((BASELINE, Changes()), *self.variants.items())
            for seed in self.seeds
        }


def apply_changes(values: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    result = dict(values)
    for path, value in changes.items():
        key, _, rest = path.partition(".")
        inner = result.get(key)
        result[key] = (
            apply_changes(inner if isinstance(inner, dict) else {}, {rest: value})
            if rest
            else value
        )
    return result
