"""The execution plan of a project: its stage graph, settings, raw files and variants."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import wraps
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from vote2cap.digests import Files, GroupDigest, digest_groups, digest_json
from vote2cap.errors import InputError, MissingFileError
from vote2cap.migrations.stamps import has_equivalent_key
from vote2cap.pipeline.params import read_params
from vote2cap.pipeline.paths import RAW_DATA_HINT, get_work_root
from vote2cap.pipeline.stage import Stage, expand_stages, load_stages
from vote2cap.pipeline.stamps import EXCLUDED, ORIGIN, STAMP, Stamp, read_stamp
from vote2cap.train.unused_settings import list_unused_keys

RUN_SETTINGS = "VOTE2CAP_RUN_SETTINGS"
_CHANGED_DURING_RUN = "params.yaml has changed since the run began; restart the pipeline"
Function = TypeVar("Function", bound=Callable[..., Any])


def memoize(function: Function) -> Function:
    """Decorate `function` to cache its results in the `cache` of its first argument, a Plan."""

    @wraps(function)
    def call_cached(plan: "Plan", *arguments: object) -> object:
        key = (function.__name__, *arguments)
        if key not in plan.cache:
            plan.cache[key] = function(plan, *arguments)
        return plan.cache[key]

    return call_cached  # type: ignore[return-value]


class Plan:
    """The stage graph of the project in the working directory, with cached file system state.

    Later changes on disk are not detected.
    """

    def __init__(self) -> None:
        self.params, self.declared_stages = read_params(Path("params.yaml")), load_stages()
        self.stages = expand_stages(self.declared_stages, self.params.datasets)
        self.cache: dict[tuple, Any] = {}
        self.project, self._owners = self, dict[tuple[str, str], Plan]()

    @property
    def is_variant(self) -> bool:
        """Whether this plan has overridden parameters. Its results stay in work directories."""
        return self is not self.project

    def invalidate_cache(self, name: str) -> None:
        """Invalidate the cache entries of stage `name`, after its results have changed on disk."""
        for cache in (self.cache, self.project.cache):
            for key in [key for key in cache if name in key or key[0] == "read_stamp"]:
                if key[0] != "get_inputs":  # its variants must stay the same objects
                    del cache[key]

    def get_stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise InputError(f"unknown stage {name!r}; expected one of {', '.join(self.stages)}")
        return self.stages[name]

    def get_directory(self, name: str) -> Path:
        return Path(self.get_stage(name).directory)

    def list_output_files(self, name: str) -> list[str]:
        stage = self.get_stage(name)
        return [f"{stage.directory}/{f}" for f in (*stage.list_main_files(self.params), STAMP)]

    def is_enabled(self, name: str) -> bool:
        return bool(self.get_stage(name).when(self.params))

    def list_enabled(self, extras: bool = True) -> list[str]:
        names = (name for name, stage in self.stages.items() if extras or not stage.extra)
        return list(filter(self.is_enabled, names))

    def list_dependencies(self, name: str) -> list[str]:
        return list(filter(self.is_enabled, self.get_stage(name).needs))

    @memoize
    def list_lineage(self, name: str) -> list[str]:
        """Return the transitive dependencies of stage `name` in topological order, then `name`."""
        lineages = map(self.list_lineage, self.list_dependencies(name))
        return list(dict.fromkeys([*(stage for lineage in lineages for stage in lineage), name]))

    def get_settings(self, name: str) -> dict[str, Any]:
        return {key: attrgetter(key)(self.params) for key in self.get_stage(name).settings}

    @memoize
    def serialize_settings(self, name: str) -> dict[str, Any]:
        """Return the settings in the cache key of stage `name`, as JSON-serialisable values."""
        return {
            key: value.get_cache_key_values() if hasattr(value, "get_cache_key_values") else value
            for key, value in self.get_settings(name).items()
            if not self.params.is_unused(key)
        }

    @memoize
    def digest_settings(self, name: str) -> str:
        """Return the digest of the settings of stage `name` and its transitive dependencies."""
        return digest_json(
            {other: self.serialize_settings(other) for other in self.list_lineage(name)}
        )

    def read_output_stamp(self, name: str) -> Stamp | None:
        return self.project.read_stamp(self.get_directory(name))

    @memoize
    def read_stamp(self, directory: Path) -> Stamp | None:
        return read_stamp(directory)

    @memoize
    def list_raw_files(self, name: str) -> Mapping[str, Files] | None:
        """Return the raw file groups of stage `name`.

        Returns None if a file needed to list them is missing but the stage's output has a stamp.
        """
        try:
            return self.get_stage(name).reads(self.params, self.get_stage(name).captions)
        except MissingFileError as error:
            if self.read_output_stamp(name):
                return None
            raise MissingFileError(f"{error}. {RAW_DATA_HINT}") from None

    @memoize
    def digest_raw_files(self, name: str) -> tuple[dict[str, GroupDigest], frozenset[str]]:
        """Return the raw file digests of stage `name` by group, and the incomplete groups' names.

        A group with deleted files keeps its recorded digest, so that prepared results stay valid
        without the raw data.
        """
        stamp = self.read_output_stamp(name) or Stamp("", {}, {})
        recorded = {group: GroupDigest(*row) for group, row in stamp.raw.items()}
        groups, directory = self.list_raw_files(name), self.get_directory(name)
        if groups is None:
            return recorded, frozenset(recorded)
        current = digest_groups(groups, get_work_root() / "digests" / f"{name}.raw.json")
        stores = stamp.list_stores()
        recorded |= {store: GroupDigest(*row) for store, (_, _, row) in stores.items() if row}
        incomplete = {}
        for group in recorded.keys() & current.keys():
            if not _has_only_deletions(groups[group], current[group], recorded[group], directory):
                continue
            paths = directory / group, directory / EXCLUDED / group
            if group not in stores or any(map(Path.exists, paths)):
                incomplete[group] = recorded[group]
        return current | incomplete, frozenset(incomplete)

    @memoize
    def get_raw_digests(self, name: str) -> dict[str, str]:
        return {group: content.digest for group, content in self.digest_raw_files(name)[0].items()}

    @memoize
    def compute_key(self, name: str, code: str) -> str:
        return digest_json(code, self.serialize_settings(name), self.get_raw_digests(name))

    def matches_key(self, name: str, stamp: Stamp) -> bool:
        """Return whether `stamp` matches the current settings and raw files of stage `name`."""
        return stamp.key == self.compute_key(name, stamp.code) or has_equivalent_key(
            stamp, self.serialize_settings(name), self.get_raw_digests(name),
            list_unused_keys(self.params),
        )  # fmt: skip

    @memoize
    def get_inputs(self, name: str) -> dict[str, tuple["Plan", str]]:
        """Return the (plan, stage name) pair of each input of stage `name`, by label."""
        inputs = {
            other: (self._get_canonical_plan(other), other)
            for other in self.list_dependencies(name)
        }
        for label, (params, others) in self.get_stage(name).variants(self.params).items():
            variant = copy(self)
            variant.params, variant.cache = params, {}
            inputs |= {
                f"{label}/{other}": (variant._get_canonical_plan(other), other) for other in others
            }
        return inputs

    def _get_canonical_plan(self, name: str) -> "Plan":
        """Return the first plan with equal `digest_settings(name)`, to deduplicate jobs."""
        project, settings = self.project, self.digest_settings(name)
        if project.is_enabled(name) and project.digest_settings(name) == settings:
            return project
        return self._owners.setdefault((name, settings), self)

    def select_variant(self, name: str, settings: str) -> "Plan":
        """Return this plan or the variant whose `digest_settings(name)` equals `settings`."""
        if self.is_enabled(name) and self.digest_settings(name) == settings:
            return self
        for plan, other in self.iterate_jobs(self.list_enabled()):
            if other == name and plan.digest_settings(name) == settings:
                return plan
        raise InputError(f"{name}: {_CHANGED_DURING_RUN}")

    def check_run_settings(self, name: str) -> None:
        """Raise InputError if the settings of stage `name` have changed since the run started."""
        if read_run_settings().get(name) not in (None, self.digest_settings(name)):
            raise InputError(f"{name}: {_CHANGED_DURING_RUN}")

    def iterate_jobs(self, names: Iterable[str]) -> Iterator[tuple["Plan", str]]:
        """Yield (plan, stage name) for `names` and their transitive inputs, in topological order.

        Variants are included, and each pair is yielded once.
        """
        visited = set()

        def visit_stage(plan: Plan, name: str) -> Iterator[tuple[Plan, str]]:
            if (id(plan), name) not in visited:
                visited.add((id(plan), name))
                for owner, other in plan.get_inputs(name).values():
                    yield from visit_stage(owner, other)
                yield plan, name

        return (job for name in names for job in visit_stage(self, name))

    def count_ranks(self, stage: Stage) -> tuple[int, int]:
        """Return the node count and the number of processes per node for `stage`."""
        if not stage.batch_size:
            return 1, 1
        return self.params.compute.get_process_layout(attrgetter(stage.batch_size)(self.params))


def read_run_settings() -> dict[str, str]:
    """Return each stage's `digest_settings` at the start of the parent run, from RUN_SETTINGS."""
    return json.loads(os.environ.get(RUN_SETTINGS, "{}")).get(str(Path.cwd()), {})


def _has_only_deletions(
    group: Files, current: GroupDigest, recorded: GroupDigest, output: Path
) -> bool:
    """Return whether `current` differs from `recorded` only by deleted files.

    A new export with fewer files also modifies or adds a file, so it returns False.
    """
    if current.file_count >= recorded.file_count or not current.file_count:
        return current.file_count < recorded.file_count
    if current.kind != recorded.kind:
        return False
    if not recorded.file_digests:  # then only modification times can tell
        paths = filter(Path.exists, [*map(Path, group.paths), output / ORIGIN])
        return max(paths, key=lambda path: path.stat().st_mtime_ns) == output / ORIGIN
    lists_every_file = len(recorded.file_digests) == recorded.file_count
    return all(
        recorded.file_digests.get(file, None if lists_every_file else value) == value
        for file, value in current.file_digests.items()
    )
