"""The commands that create, check, upgrade and run a project."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command("init")
def init_project(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new directory")],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Holds a dataset.json, or ScanNet in any layout")
    ] = None,
    start: Annotated[
        str, Option("--from", metavar="MODEL", help="To fine-tune: a name, or a directory")
    ] = "",
    preset: Annotated[
        str | None,
        Option(
            help="demo, a small model; objects; rooms; or paper  [default: by the data and --from]"
        ),
    ] = None,
) -> None:
    """Create a project directory with the workflow files and git and DVC repositories."""
    from vote2cap.project.init import create_project

    commit_hint = (
        ""
        if create_project(directory, preset, data, start)
        else " Its files are staged; commit them."
    )
    first = "vote2cap doctor && " if data or preset in ("paper", "rooms") else ""
    typer.echo(
        f"Made a project in {directory}.{commit_hint} There, run: {first}snakemake all", err=True
    )
    if data and os.environ.get("VOTE2CAP_DATA"):
        typer.echo(
            "VOTE2CAP_DATA is set, and would be read in place of --data; unset it.", err=True
        )


@app.command("doctor")
def check_project() -> None:
    """Check parameters, data, weights, devices, Java and disk before a long run."""
    from vote2cap.cli.tables import print_check_results
    from vote2cap.pipeline.plan import Plan
    from vote2cap.project.checks import run_checks

    results = list(run_checks(Plan(), thorough=True))
    print_check_results(results)
    if any(result.level == "error" for result in results):
        raise typer.Exit(1)


@app.command("upgrade")
def upgrade_current_project() -> None:
    """Migrate a project to this release, preserving its parameters, rules and results."""
    from vote2cap.project.upgrade import upgrade_project

    adopted, unmerged = upgrade_project()
    if valid := [name for name, is_valid in adopted.items() if is_valid]:
        typer.echo(f"Kept {', '.join(valid)}.", err=True)
    if invalid := [name for name, is_valid in adopted.items() if not is_valid]:
        typer.echo(
            f"Made with other parameters or data, or changed since: {', '.join(invalid)}. A run "
            "will repeat these; to keep them, restore what they were made with and upgrade again.",
            err=True,
        )
    for name in unmerged:
        version = "the new version" if name.endswith(".new") else "your version"
        typer.echo(
            f"Your edits to {name.rpartition('.')[0]} could not be merged with this release's. "
            f"{name} is {version}: merge the two by hand, and delete it.",
            err=True,
        )
    state = "Otherwise the project" if unmerged else "The project"
    typer.echo(f"{state} is up to date. Run `dvc repro`, and commit.", err=True)


@app.command()
def keep_results(
    stages: Annotated[
        list[str] | None, Argument(help="Without any, new stage versions are accepted but no edits")
    ] = None,
) -> None:
    """Mark stage results as up to date despite changes to their code."""
    from vote2cap.project import decisions
    from vote2cap.utils.progress import format_truncated_list

    outcomes = decisions.keep_results(stages or [])
    if kept := [name for name, edits in outcomes.items() if not edits]:
        typer.echo(f"Kept {', '.join(kept)}. Commit same-code.json.", err=True)
    if remaining := [name for name in outcomes if name not in kept]:
        edits = list(dict.fromkeys(edit for name in remaining for edit in outcomes[name]))
        typer.echo(
            f"Not kept: {', '.join(remaining)}, as {format_truncated_list(edits)}. To keep these "
            f"too, run: vote2cap keep-results {' '.join(remaining)}",
            err=True,
        )
    if not outcomes:
        typer.echo("No result is out of date for its code alone.", err=True)


@app.command("retrain")
def confirm_retraining(
    stages: Annotated[list[str], Argument(help="As the stopped run names them")],
) -> None:
    """Confirm that the next run retrains the stages whose code has changed."""
    from vote2cap.project.decisions import request_retraining

    typer.echo(f"The next run trains {', '.join(request_retraining(stages))} again.", err=True)


@app.command("record")
def record_extra_stage(
    extra: Annotated[str, Argument(help="ablations, submission or vlm")],
) -> None:
    """Run an extra stage with `dvc repro`, so that DVC versions and pushes its outputs."""
    from vote2cap.pipeline.plan import Plan
    from vote2cap.project.workflow_files import write_extra_file

    file = write_extra_file(Plan(), extra)
    os.execv(sys.executable, [sys.executable, "-m", "dvc", "repro", str(file)])


@app.command("work")
def show_work_directories(
    prune: Annotated[bool, Option("--prune", help="Delete the leftover directories")] = False,
) -> None:
    """List the work directories, which store checkpoints and cached results."""
    from vote2cap.cli.tables import print_work_directories
    from vote2cap.pipeline.work import list_work_directories, prune_work_directories

    if prune:
        removed = prune_work_directories()
        megabytes = sum(directory.bytes for directory in removed) / 1e6
        typer.echo(f"Deleted {len(removed)} leftover directories, {megabytes:,.1f} MB.", err=True)
    print_work_directories(list_work_directories())


@app.command("update", hidden=True)
def update_dvc_stage(name: str) -> None:
    """Run the stage NAME if it is out of date. Called by DVC."""
    from vote2cap.pipeline.dvc_commands import update_stage
    from vote2cap.pipeline.dvc_file import INDEX
    from vote2cap.pipeline.plan import Plan

    plan = Plan()
    update_stage(plan, name)
    if name == INDEX:
        from vote2cap.project.checks import check_before_running

        check_before_running(plan)


@app.command("stage")
def run_pipeline_stage(
    name: Annotated[str, Argument(help="Such as pretrain or mle_nr3d")],
    shard: Annotated[int | None, Option(min=0, help="Prepare only this shard's scenes")] = None,
    cpus: Annotated[int | None, Option(min=1, help="Threads to use  [default: all]")] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="Also gets every loss")] = None,
    settings: Annotated[str, Option(metavar="DIGEST", help="Selects an ablation's variant")] = "",
    rank_writes_to: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Run the pipeline stage NAME without Snakemake. Its inputs must be up to date."""
    from vote2cap.pipeline.torchrun import get_thread_limits

    if cpus:  # before NumPy and torch read them
        os.environ.update(get_thread_limits(cpus))
    from vote2cap.pipeline.plan import Plan
    from vote2cap.pipeline.running import run_rank, run_stage
    from vote2cap.utils.progress import log_to_file

    with log_to_file(log):
        plan = Plan().select_variant(name, settings) if settings else Plan()
        if not settings:
            plan.check_run_settings(name)
        if not plan.is_enabled(name):
            typer.echo(f"params.yaml disables {name}.", err=True)
        elif rank_writes_to:
            run_rank(plan, name, rank_writes_to)
        else:
            run_stage(plan, name, shard, log)
