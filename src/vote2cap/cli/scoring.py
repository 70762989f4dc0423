"""The commands that compute, show and compare scores."""

import json
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vote2cap.cli.options import AsJson, Labels
from vote2cap.errors import InputError

app = typer.Typer()

_PROJECT_METRICS = Path("data/results/metrics.json"), Path("data/vlm/scores/metrics.json")


class TableFormat(StrEnum):
    table = auto()
    csv = auto()
    latex = auto()
    markdown = auto()


@app.command("score")
def score_predictions(
    predictions: Annotated[Path, Argument(help="The Scan2Cap benchmark's JSON, or describe's")],
    annotations: Annotated[
        Path, Option(metavar="FILE", help="ScanRefer's JSON, nr3d.csv, or a dataset.json")
    ],
    scans: Annotated[
        Path | None,
        Option(metavar="DIR", help="ScanNet's boxes: arrays, meshes or prepared scenes"),
    ] = None,
    labels: Labels = None,
    split: Annotated[Path | None, Option(metavar="TXT", help="The scenes to score")] = None,
    as_json: AsJson = False,
) -> None:
    """Compute detection and caption metrics for a predictions file."""
    from vote2cap.cli.tables import print_scores
    from vote2cap.metrics.scoring import score_file

    scores = score_file(predictions, annotations, scans, labels, split)
    if as_json:
        typer.echo(json.dumps(scores, indent=2))
    else:
        print_scores(scores)


@app.command("results")
def print_results(
    metrics: Annotated[
        Path | None,
        Argument(
            help="The metrics.json of a run, of ablations or of vlm  [default: the project's]"
        ),
    ] = None,
    table_format: Annotated[
        TableFormat, Option("--format", case_sensitive=False)
    ] = TableFormat.table,
    as_json: AsJson = False,
) -> None:
    """Print the pipeline's scores as a table, CSV, LaTeX, Markdown or JSON."""
    from vote2cap.cli.tables import print_ablations, print_tables
    from vote2cap.files import read_json
    from vote2cap.report import tables

    files = [metrics] if metrics else [file for file in _PROJECT_METRICS if file.exists()]
    if not files:
        raise InputError(f"{_PROJECT_METRICS[0]}: no such file; run `snakemake all` to create it")
    contents = list(map(read_json, files))
    parsed = [table for pair in zip(contents, files) for table in tables.build_score_tables(*pair)]
    if as_json:
        typer.echo(json.dumps([table._asdict() for table in parsed], indent=2))
    elif table_format is not TableFormat.table:
        typer.echo(tables.FORMATTERS[table_format](parsed))
    elif "variants" in contents[0]:
        print_ablations(contents[0])
    else:
        print_tables(parsed)
        if (report := files[0].with_name("report.html")).exists():
            typer.echo(f"The full report: {report}")


@app.command("compare")
def compare_runs(
    runs: Annotated[
        list[str],
        Argument(help="Results directories or git revisions; one is compared with data/results"),
    ],
    as_json: AsJson = False,
) -> None:
    """Print each run's score differences from the first, with paired 95% confidence intervals."""
    from vote2cap.cli.tables import print_comparison, print_parameters
    from vote2cap.metrics import records
    from vote2cap.project.history import find_differing_parameters, read_run_results

    runs = runs if len(runs) > 1 else [*runs, "data/results"]
    first, *others = parsed = list(map(read_run_results, runs))
    comparisons = {
        n: records.compare_estimates(first.estimates, o.estimates) for n, o in zip(runs[1:], others)
    }
    if as_json:
        typer.echo(json.dumps(comparisons if len(runs) > 2 else comparisons[runs[1]], indent=2))
        return
    for name, differences in comparisons.items():
        print_comparison(runs[0], name, differences)
    print_parameters(runs, find_differing_parameters(parsed))
