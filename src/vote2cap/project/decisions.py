"""Handling of code changes: `vote2cap keep-results` and `vote2cap retrain`."""

from contextlib import suppress

from vote2cap.errors import InputError, MissingFileError
from vote2cap.files import write_json
from vote2cap.pipeline import freshness, sources
from vote2cap.pipeline.code_changes import SAME_CODE, read_accepted_changes
from vote2cap.pipeline.dvc_file import check_project
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.work import get_work_directory


def keep_results(names: list[str]) -> dict[str, list[str]]:
    """Accept all code changes of the stages `names`; if it is empty, only stage version changes.

    Returns the descriptions of the unaccepted changes, for each stage whose code has changed.
    """
    plan, outcomes = _create_plan(names), dict[str, list[str]]()
    kept = read_accepted_changes(plan)
    for owner, name in plan.iterate_jobs(plan.list_enabled()):
        with suppress(MissingFileError):  # an extra's raw data
            records = [r for r in freshness.find_records(owner, name) if r.has_progress]
            changes = records[0].changes if records else []
            edits = [c.description for c in changes if c.kind != "version" and name not in names]
            if changes and (edits or name in names or not names):
                outcomes[name] = list(dict.fromkeys([*outcomes.get(name, ()), *edits]))
                if not edits:
                    kept[name] = sorted({*kept.get(name, ()), *map(str, changes)})
                    write_json(SAME_CODE, kept)
                    owner.invalidate_cache(name)
    return outcomes


def request_retraining(names: list[str]) -> list[str]:
    """Mark the training stages `names` and their dependents for rerun, and return their names."""
    plan, requested = _create_plan(names), list[str]()
    for owner, name in plan.iterate_jobs(plan.list_enabled()):
        record = freshness.find_unconfirmed_record(owner, name)
        if record and not set(names).isdisjoint(owner.list_lineage(name)):
            stamp = sources.refresh_sources(freshness.create_stamp(owner, name), record.stamp)
            stamp.write(get_work_directory(name, stamp) / freshness.JOB_STAMP)
            requested.append(name)
    if not requested:
        raise InputError(f"no unconfirmed code change affects the stages {', '.join(names)}")
    return list(dict.fromkeys(requested))


def _create_plan(names: list[str]) -> Plan:
    plan = Plan()
    check_project(plan)
    for name in names:
        plan.get_stage(name)
    return plan
