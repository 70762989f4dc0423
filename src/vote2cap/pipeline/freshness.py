"""Staleness checks of stage results. Snakemake and DVC both use `get_stale_reason`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import vote2cap
from vote2cap.digests import digest_json
from vote2cap.errors import InputError
from vote2cap.migrations.stamps import convert_unfinished_job
from vote2cap.pipeline import sources
from vote2cap.pipeline.code_changes import CodeChange, find_code_changes, list_upgraded_inputs
from vote2cap.pipeline.origin import collect_parameters
from vote2cap.pipeline.paths import get_work_root
from vote2cap.pipeline.plan import Plan, memoize
from vote2cap.pipeline.stamps import Stamp, digest_contents, digest_program, read_stamp
from vote2cap.utils.config import flatten_settings
from vote2cap.utils.progress import format_truncated_list

JOB_STAMP = "job.json"  # in a work directory, the stamp of the unfinished job
STALE_INPUT = "it depends on the out-of-date"


class Record(NamedTuple):
    """A result or unfinished job that matches a stage's current settings, raw files and inputs."""

    work: Path | None  # None for the stage's output
    stamp: Stamp
    changes: list[CodeChange]

    @property
    def has_project_changes(self) -> bool:
        return any(change.kind == "project" for change in self.changes)

    @property
    def has_progress(self) -> bool:
        return bool(self.stamp.contents or (self.work and any(self.work.rglob("last.pt"))))


@memoize
def get_stale_reason(plan: Plan, name: str, directory: Path | None = None) -> str:
    """Return why the result of stage `name` is out of date, or "" if it is up to date.

    `directory` defaults to the stage's output directory.
    """
    directory = directory or plan.get_directory(name)
    stamp = plan.project.read_stamp(directory)
    if stamp is None:
        return "it has no result"
    if own_reason := _get_direct_stale_reason(plan, name, directory, stamp):
        return own_reason
    if stale := [label for label, job in plan.get_inputs(name).items() if not find_result(*job)]:
        return f"{STALE_INPUT} {format_truncated_list(stale)}"
    changed = _list_changed_inputs(plan, name, stamp)
    return f"input {format_truncated_list(changed)} has changed" if changed else ""


def _get_direct_stale_reason(plan: Plan, name: str, directory: Path, stamp: Stamp) -> str:
    if not plan.matches_key(name, stamp):
        return (
            format_truncated_list(list(_describe_key_changes(plan, name, stamp)))
            or "its settings have changed"
        )
    if changes := find_code_changes(plan, name, stamp, predict_input_digests(plan, name)):
        return format_truncated_list([change.description for change in changes])
    if modified := list_modified_entries(plan, name, directory, stamp):
        return f"{format_truncated_list(modified)} modified after the stage ran"
    installed = [name for name, state in stamp.lacks.items() if state != digest_program(name)]
    return f"it was computed without {format_truncated_list(installed)}" if installed else ""


@memoize
def find_result(plan: Plan, name: str) -> Path | None:
    """Return the directory of an up-to-date result of stage `name`, or None.

    For a variant, work directories are searched too.
    """
    if not get_stale_reason(plan, name):
        return plan.get_directory(name)
    records = find_records(plan, name) if plan.is_variant else []
    results = [record.work / "result" for record in records if record.work]
    return next((result for result in results if not get_stale_reason(plan, name, result)), None)


def list_modified_entries(plan: Plan, name: str, directory: Path, stamp: Stamp) -> list[str]:
    """Return the entries of `directory` whose digests differ from `stamp.contents`.

    Added entries are included, unless stage `name` is sharded.
    """
    contents = digest_contents(directory, stamp.contents if plan.get_stage(name).sharded else None)
    return sorted({entry for entry, _ in contents.items() ^ stamp.contents.items()})


@memoize
def predict_input_digests(plan: Plan, name: str) -> dict[str, str]:
    """Return the expected digest of each input of stage `name`, by label.

    Package changes are assumed not to alter an input. An input that must be recomputed because its
    settings, data or project code changed is omitted.
    """
    digests = {}
    for label, (owner, other) in plan.get_inputs(name).items():
        if result := find_result(owner, other):
            stamps = [plan.project.read_stamp(result)]
        else:
            stamps = [r.stamp for r in find_records(owner, other) if not r.has_project_changes]
        if finished := [stamp for stamp in stamps if stamp and stamp.contents]:
            digests[label] = finished[0].result
    return digests


@memoize
def find_records(plan: Plan, name: str) -> list[Record]:
    """Return the records that match the current settings, raw files and inputs of stage `name`.

    Their code may differ. They are sorted by: no project code changes, no code changes, finished.
    """
    candidates: list[tuple[Path | None, Stamp | None]] = [(None, plan.read_output_stamp(name))]
    for work, stamp in read_work_stamps(plan.project, name).items():
        candidates.append((work, stamp or _convert_unfinished_job(plan, name, work)))
    records = [
        Record(work, stamp, find_code_changes(plan, name, stamp, predict_input_digests(plan, name)))
        for work, stamp in candidates
        if stamp and plan.matches_key(name, stamp) and not _list_changed_inputs(plan, name, stamp)
    ]
    records.sort(key=lambda r: (r.has_project_changes, bool(r.changes), not r.stamp.contents))
    return records


@memoize
def read_work_stamps(plan: Plan, name: str) -> dict[Path, Stamp | None]:
    stamps = {}
    for work in sorted(get_work_root().glob(f"{name}-*/")):
        if not work.name.startswith(f"{name}-aside-"):
            stamp = read_stamp(work, JOB_STAMP)
            unfinished = stamp and sources.add_sources(stamp, work)
            stamps[work] = plan.read_stamp(work / "result") or unfinished
    return stamps


def find_unconfirmed_record(plan: Plan, name: str) -> Record | None:
    """Return the record of training stage `name` that only package changes invalidate, or None."""
    if not plan.get_stage(name).trains or find_result(plan, name):
        return None
    records = [record for record in find_records(plan, name) if not record.has_project_changes]
    if any(not record.changes for record in records):  # also what `vote2cap retrain` creates
        return None
    return next((record for record in records if record.has_progress), None)


def check_retraining_confirmed(jobs: Iterable[tuple[Plan, str]]) -> None:
    """Raise InputError if an unconfirmed package change would rerun a training stage in `jobs`."""
    causes: dict[str, dict[str, None]] = {}
    for plan, name in jobs:
        if record := find_unconfirmed_record(plan, name):
            causes.setdefault(name, {}).update({c.description: None for c in record.changes})
    if causes:
        lines = "".join(
            f"\n  {name}: {format_truncated_list(list(changes))}"
            for name, changes in causes.items()
        )
        raise InputError(
            f"the code has changed since these training stages ran:{lines}\n"
            f"To retrain them:       vote2cap retrain {' '.join(causes)}\n"
            f"To keep their results: vote2cap keep-results {' '.join(causes)}\n"
            "Then run the pipeline again."
        )


def create_stamp(plan: Plan, name: str, code: str = "") -> Stamp:
    """Return the stamp for a new job of stage `name`. `code` defaults to an unused code digest."""
    stage = plan.get_stage(name)
    if not code:
        used = sorted({record.stamp.code for record in find_records(plan, name)})
        code = digest_json(stage.version, vote2cap.__version__, sources.digest_package(), used)
    raw = {group: list(content) for group, content in plan.digest_raw_files(name)[0].items()}
    return Stamp(
        plan.compute_key(name, code), predict_input_digests(plan, name), {}, code, raw,
        version=stage.version, release=vote2cap.__version__, settings=plan.serialize_settings(name),
        upstream_versions={n: plan.get_stage(n).version for n in plan.list_lineage(name)[:-1]},
        upstream_settings=plan.digest_settings(name),
    )  # fmt: skip


def _convert_unfinished_job(plan: Plan, name: str, work: Path) -> Stamp | None:
    if not any(work.rglob("last.pt")):
        return None
    fields = convert_unfinished_job(work, collect_parameters(plan, name))
    if fields is None:
        return None
    return Stamp(
        plan.compute_key(name, fields["code"]), predict_input_digests(plan, name), {}, **fields
    )


def _list_changed_inputs(plan: Plan, name: str, stamp: Stamp) -> list[str]:
    """Return the input labels whose digests are unknown or differ from `stamp.made_from`.

    Inputs changed by a stage version increment are excluded.
    """
    inputs = predict_input_digests(plan, name)
    upgraded = list_upgraded_inputs(plan, name, stamp, inputs)
    return [
        label
        for label in dict.fromkeys([*plan.get_inputs(name), *stamp.made_from])
        if label not in upgraded and inputs.get(label, "") != stamp.made_from.get(label)
    ]


def _describe_key_changes(plan: Plan, name: str, stamp: Stamp) -> Iterator[str]:
    recorded = {k: v for k, v in stamp.settings.items() if k in plan.get_stage(name).settings}
    old, new = flatten_settings(recorded), flatten_settings(plan.serialize_settings(name))
    for key in old | new if old else ():
        before, after = (json.dumps(side[key]) if key in side else "default" for side in (old, new))
        if before != after and {before, after} != {"null", "default"}:
            key = key.replace("data.source", "source").replace("data.exclude", "raw.exclude")
            yield f"{key}: {before} → {after}"
    old = {group: row[0] for group, row in stamp.raw.items()}
    new = plan.get_raw_digests(name)
    if groups := sorted({group.rpartition(" ")[2] for group, _ in old.items() ^ new.items()}):
        yield f"raw files have changed: {format_truncated_list(groups)}"
