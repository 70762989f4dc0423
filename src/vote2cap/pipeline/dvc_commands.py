"""Implementation of `vote2cap update STAGE`, the command of every stage in dvc.yaml."""

import os
from pathlib import Path

from vote2cap.files import remove_path, write_json
from vote2cap.pipeline import freshness
from vote2cap.pipeline.dvc_file import INDEX, INDEX_DIRECTORY, build_main_stages, check_project
from vote2cap.pipeline.paths import lock_pipeline
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.running import is_complete, run_stage
from vote2cap.pipeline.stamps import STALE, STAMP

CHECKED = "VOTE2CAP_CHECKED"


def update_stage(plan: Plan, name: str) -> None:
    """Update stage `name`. Snakemake, which takes seconds to start, runs only on a cache miss."""
    check_project(plan)
    with lock_pipeline():
        directory = INDEX_DIRECTORY if name == INDEX else plan.get_directory(name)
        _link_gitignore(directory.parent)
        remove_path(directory / STALE)
        if name == INDEX:
            return _write_index(plan)
        if not plan.is_enabled(name):  # its last result stays; DVC only needs something to record
            return None if (directory / STAMP).exists() else write_json(directory / STAMP, {})
        if freshness.find_result(plan, name):
            return None
        results = [r.work / "result" for r in freshness.find_records(plan, name) if r.work]
        if any(is_complete(plan, name, result) for result in results):
            return run_stage(plan, name)
    # DVC has run the stages before this one, or has been told not to.
    rules = [name, plan.get_stage(name).rule, "variant", f"{name}_shard"]
    command = ["snakemake", name, "--allowed-rules", *rules, "--quiet", "rules", "host"]
    os.execvpe(command[0], command, os.environ | {CHECKED: "1"})


def _write_index(plan: Plan) -> None:
    """Write each stage's cache key to the index, and a STALE file into otherwise stale outputs.

    DVC reruns a stage only if one of its files has changed.
    """
    enabled = plan.list_enabled(extras=False)
    freshness.check_retraining_confirmed((plan, name) for name in enabled)
    for name in (name for name, stage in plan.stages.items() if not stage.extra):
        key = plan.compute_key(name, "") if name in enabled else "off"
        write_json(INDEX_DIRECTORY / f"{name}.json", {"key": key})
        stamp = plan.read_output_stamp(name)
        if name in enabled and stamp and plan.matches_key(name, stamp):
            reason = freshness.get_stale_reason(plan, name)
            if reason and not reason.startswith(freshness.STALE_INPUT):
                (plan.get_directory(name) / STALE).write_text(f"{reason}\n", encoding="utf-8")
    for entry in build_main_stages(plan.declared_stages).values():
        for dependency in map(Path, entry.get("deps", ())):
            if not dependency.suffix:  # without a caption set, no stage makes the sets' parent
                dependency.mkdir(parents=True, exist_ok=True)


def _link_gitignore(directory: Path) -> None:
    """Symlink `directory/.gitignore` to the project's if it resolves outside the project.

    DVC otherwise rejects outputs in `directory`.
    """
    gitignore = directory / ".gitignore"
    if not gitignore.resolve().is_relative_to(Path.cwd()):
        directory.mkdir(parents=True, exist_ok=True)
        gitignore.unlink(missing_ok=True)
        gitignore.symlink_to(Path(".gitignore").resolve())
