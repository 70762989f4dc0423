"""Stage execution. A job runs in a locked work directory and writes its stamp last."""

import shutil
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

import vote2cap
from vote2cap.digests import digest_json
from vote2cap.errors import InputError
from vote2cap.files import (
    atomic_write,
    copy_directory,
    read_json,
    remove_path,
    remove_temporary_files,
    write_json,
)
from vote2cap.pipeline import freshness, sources, torchrun
from vote2cap.pipeline.code_changes import find_code_changes
from vote2cap.pipeline.freshness import JOB_STAMP, find_result, get_stale_reason
from vote2cap.pipeline.origin import create_provenance, write_provenance
from vote2cap.pipeline.paths import get_work_root
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.stage import Job
from vote2cap.pipeline.stamps import (
    EXCLUDED,
    ORIGIN,
    STALE,
    STAMP,
    Stamp,
    digest_contents,
    digest_program,
    read_stamp,
)
from vote2cap.pipeline.work import back_up_output, select_work_directory
from vote2cap.utils import plugins as own_code
from vote2cap.utils.progress import console, console_log, format_truncated_list, log_to_file
from vote2cap.utils.source_files import digest_source, find_imported_files, get_project_path

_WORK_LOG = "log.txt"


def run_stage(plan: Plan, name: str, shard: int | None = None, log: Path | None = None) -> None:
    """Update stage `name`, or only its `shard`. Raise InputError if an input is out of date.

    The log of any previous attempt is copied to `log`.
    """
    for owner, other in plan.get_inputs(name).values():
        if not find_result(owner, other):
            cause = (
                f"{owner.get_directory(other)} is out of date ({get_stale_reason(owner, other)})"
            )
            raise InputError(f"{name}: {cause}; run `snakemake {name}`")
    freshness.check_retraining_confirmed([(plan, name)])
    output = plan.get_directory(name)
    if not plan.is_variant:
        remove_path(output / STALE)
    if plan.get_stage(name).sharded:
        return None if is_complete(plan, name, output) else _update_sharded_stage(plan, name, shard)
    work, _ = select_work_directory(plan, name)
    if log and (work / _WORK_LOG).exists():  # Snakemake deletes a log before each attempt
        shutil.copyfile(work / _WORK_LOG, log)
    if is_complete(plan, name, output):
        return console_log.info("%s: up to date", name)
    if not plan.is_variant:
        back_up_output(plan, name)
    with FileLock(work / "lock"):
        plan.invalidate_cache(
            name
        )  # another experiment may have held the lock, and used the directory
        selected, stamp = select_work_directory(plan, name)
        if selected == work:
            if is_complete(plan, name, work / "result"):
                console.print(f"{name}: already computed")
            else:
                _reject_modified_output(plan, name)
                _compute_result(plan, name, work, stamp, log)
            return None if plan.is_variant else copy_directory(work / "result", output)
    return run_stage(plan, name, shard, log)


def is_complete(plan: Plan, name: str, directory: Path) -> bool:
    stamp = plan.project.read_stamp(directory)
    return stamp is not None and not get_stale_reason(plan, name, directory) and not stamp.lacks


def run_rank(plan: Plan, name: str, out: Path) -> None:
    """Run stage `name` as one torchrun worker, writing the result to `out`."""
    from vote2cap.utils import distributed as ranks
    from vote2cap.utils.devices import resolve_device

    torchrun.terminate_with_parent()
    work, stamp = out.parent, read_stamp(out.parent, JOB_STAMP)
    assert stamp is not None
    with (
        ranks.init_process_group(resolve_device(plan.params.compute.device)),
        log_to_file(work / _WORK_LOG),
    ):
        console.quiet = ranks.get_rank() > 0
        call_stage(plan, create_job(plan, name, out, work, stamp, read_json(work / ORIGIN)))


def create_job(plan: Plan, name: str, out: Path, work: Path, stamp: Stamp, origin: dict) -> Job:
    inputs = {label: find_result(*job) for label, job in plan.get_inputs(name).items()}
    settings = (owner.get_settings(other) for owner, other in plan.iterate_jobs([name]))
    return Job(
        name, plan.get_stage(name).captions, out, work,
        inputs={label: directory for label, directory in inputs.items() if directory},
        compute=plan.params.compute, origin=origin,
        own_code=Path() if any(map(own_code.find_plugin_specs, settings)) else None,
        code=stamp.code, made_from=stamp.made_from,
        raw={group: row[0] for group, row in stamp.raw.items()},
        missing_raw=plan.digest_raw_files(name)[1], shard=None,
    )  # fmt: skip


def call_stage(plan: Plan, job: Job) -> None:
    """Call the stage function of `job`, and log the source files that it imports to `job.work`."""
    stage = plan.get_stage(job.name)
    # Planning has imported every stage and the data set. Only those in use may count.
    stage_files = {
        sources.get_package_path(s.run.__code__.co_filename) for s in plan.stages.values()
    }
    stage_files.remove(sources.get_package_path(stage.run.__code__.co_filename))
    own_code.unload_modules()
    with sources.record_imports(job.work, ignored=stage_files):
        for file in _list_planned_project_files(plan, job.name):
            own_code.import_file(Path(), file)
        settings = plan.get_settings(job.name)
        stage.run(job, **{key.replace(".", "_"): value for key, value in settings.items()})


def _list_planned_project_files(plan: Plan, name: str) -> list[Path]:
    """Return the project source files that define stage `name` or its data set."""
    stage = plan.get_stage(name)
    source = plan.params.source.partition(":")[0] if "data" in stage.settings else ""
    return list(filter(None, map(get_project_path, [source, stage.run.__code__.co_filename])))


def _reject_modified_output(plan: Plan, name: str) -> None:
    """Raise InputError if the output of stage `name` was modified after its stamp was written.

    Restoring it from DVC's cache can save days of recomputation.
    """
    output = plan.get_directory(name)
    for record in freshness.find_records(plan, name):
        is_current_output = record.work is None and not record.changes
        modified = is_current_output and freshness.list_modified_entries(
            plan, name, output, record.stamp
        )
        if modified:
            raise InputError(
                f"{output}: {format_truncated_list(modified)} modified after the stage ran. "
                f"Run `dvc checkout --force {output}`, or delete it to recompute it"
            )


def _compute_result(plan: Plan, name: str, work: Path, previous: Stamp, log: Path | None) -> None:
    remove_temporary_files(work / "*")
    # The origin is read now, as git may move on while the job runs. A resumed job keeps its own.
    if not (any(work.rglob("last.pt")) and (work / ORIGIN).exists()):
        write_json(work / ORIGIN, create_provenance(plan, name))
    stamp = sources.refresh_sources(freshness.create_stamp(plan, name, previous.code), previous)
    stamp.write(work / JOB_STAMP)
    remove_path(work / sources.SOURCE_LOG)
    with log_to_file(work / _WORK_LOG), atomic_write(work / "result") as temporary_path:
        _log_stage_start(plan, name)
        temporary_path.mkdir()
        job = create_job(plan, name, temporary_path, work, stamp, read_json(work / ORIGIN))
        nodes, processes = plan.count_ranks(plan.get_stage(name))
        if nodes == processes == 1:
            call_stage(plan, job)
        else:
            torchrun.launch_workers(
                name, plan.digest_settings(name), temporary_path, log, nodes, processes
            )
        stamp = sources.add_sources(stamp, work)
        write_provenance(job, stamp, is_written=(temporary_path / ORIGIN).exists())
        lacks = {program: digest_program(program) for program in sorted(job.missing_programs)}
        contents = digest_contents(temporary_path, cached=False)
        replace(stamp, contents=contents, lacks=lacks).write(temporary_path / STAMP)
    retained = {work / entry for entry in ("result", "lock", "tensorboard", _WORK_LOG)}
    for path in set(work.iterdir()) - retained:
        remove_path(path)


def _update_sharded_stage(plan: Plan, name: str, shard: int | None) -> None:
    stage, output = plan.get_stage(name), plan.get_directory(name)
    previous = plan.read_output_stamp(name) or Stamp("", {}, {})
    code = previous.code
    # Each store's record includes `code`, so another value makes all of them stale.
    if not code or find_code_changes(plan, name, previous, {}):
        files = (f for p in _list_planned_project_files(plan, name) for f in find_imported_files(p))
        project_files = list(map(digest_source, [*files, *map(Path, previous.project_files)]))
        package = stage.version, vote2cap.__version__, sources.digest_package()
        code = digest_json(code, package, project_files)
    stamp = sources.refresh_sources(freshness.create_stamp(plan, name, code), previous)
    work = get_work_root() / "parts" / name / code
    job = create_job(plan, name, output, work, stamp, create_provenance(plan, name))
    if shard == 0:
        _log_stage_start(plan, name)
    call_stage(plan, replace(job, shard=shard))
    if shard is not None:
        return
    remove_temporary_files(output / "*")
    stamp = sources.add_sources(stamp, work)
    write_provenance(job, stamp, is_written=False)
    contents = digest_contents(output, [*job.parts, *stage.list_main_files(plan.params), ORIGIN])
    stores = previous.list_stores()
    names = {store.name for store in output.glob(f"{EXCLUDED}/*.zarr")} & stores.keys()
    excluded = {store: stores[store] for store in sorted(names - job.parts.keys())}
    replace(stamp, contents=contents, parts=job.parts, excluded=excluded).write(output / STAMP)
    remove_path(work.parent)


def _log_stage_start(plan: Plan, name: str) -> None:
    if plan.read_output_stamp(name) and not plan.is_variant:
        console_log.info("%s was out of date: %s", name, get_stale_reason(plan, name))
    console.print(f"{name}: {plan.get_stage(name).summary}", style="dim")
