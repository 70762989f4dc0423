"""Terminal tables of scores, detected objects and check results."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vote2cap.report.tables import ScoreTable, build_detection_table


def print_scores(scores: dict[str, Any]) -> None:
    """Print one method's caption and detection scores."""
    detection, tables = scores["detection"], []
    if "benchmark" in scores:
        tables = [
            ScoreTable("Captions", "", {name: scores[name] for name in ("scan2cap", "strict")}),
            ScoreTable("Captions, as the online benchmark scores them", "", scores["benchmark"]),
        ]
    columns = [key for key, value in detection.items() if isinstance(value, dict)]
    classes = {name: {c: detection[c][name] for c in columns} for name in detection[columns[0]]}
    by_class = ScoreTable("Detection by class", "", classes)
    print_tables([*tables, build_detection_table(detection), by_class])


def print_tables(tables: Sequence[ScoreTable]) -> None:
    console, data = _create_console(), ""
    for score_table in tables:
        if score_table.data != data:
            data = score_table.data
            console.print(f"\nValidation scores on {data}, in percent\n")
        table = _create_table("", padding=(0, 0))
        for column in score_table.columns:
            table.add_column(column, justify="right", min_width=6)
        for line in score_table.format_rows("n/a"):
            table.add_row(*line)
        console.print(score_table.title, style="bold")
        console.print(table, "")


def print_ablations(ablations: dict[str, Any]) -> None:
    columns, table = list(ablations["variants"]["baseline"]), _create_table("")
    for column in columns:
        table.add_column(column, justify="right")
        table.add_column("difference")
    for name, row in ablations["variants"].items():
        table.add_row(
            name, *(text for column in columns for text in _format_ablation_cell(row.get(column)))
        )
    data, seeds = ablations.get("data", "validation scenes"), len(ablations["seeds"])
    title = f"{ablations['dataset']} on {data}: the mean of {seeds} seed{'s' * (seeds != 1)}"
    _create_console().print(title, table, "* The 95% interval excludes 0.", sep="\n")


def _format_ablation_cell(cell: dict[str, Any] | None) -> tuple[str, str]:
    if not cell or "difference" not in cell:
        return f"{cell['value']:.1f}" if cell else "n/a", ""
    change, (low, high) = cell["difference"]["value"], cell["difference"]["interval"]
    return f"{cell['value']:.1f}", f"{change:+6.1f} ± {high - change:.1f}{' *' * (low * high > 0)}"


def print_answer_scores(scores: dict[str, Any]) -> None:
    table, against = _create_table("", "score", "95% interval"), scores.get("against", {})
    for column in ("against", "difference", "95% interval") if against else ():
        table.add_column(column)
    rows = {name: (scores[name], *bounds) for name, bounds in scores["intervals"].items()}
    for question_type, type_scores in scores.get("by_type", {}).items():
        rows[f"EM1, {question_type} ({type_scores['questions']:,})"] = (
            type_scores["EM1"],
            *type_scores["interval"],
        )
    for name, values in rows.items():
        digits = ".3f" if name == "Sim" else ".1f"
        value, low, high = (format(value, digits) for value in values)
        paired = []
        if other := against.get(name):
            gain, *bounds = (f"{v:+{digits}}" for v in (other["difference"], *other["interval"]))
            paired = [format(other["first"], digits), gain, " to ".join(bounds)]
        table.add_row(name, value, f"{low} to {high}", *paired)
    title = f"{scores['task']}: {scores['questions']:,} questions, {scores['protocol']} protocol"
    _create_console().print(title, table, scores["note"] or "", sep="\n")


def print_comparison(first: str, second: str, differences: dict[str, dict[str, Any]]) -> None:
    """Print the score `differences` between the runs `first` and `second` at IoU 0.5."""
    table = _create_table("")
    for column in (first, second, "difference", "95% interval", ""):
        table.add_column(column, justify="right")
    for name, row in differences.items():
        low, high = row["interval"]
        if name.endswith("@0.5") and ".control." not in name:
            values = f"{row['first']:.1f}", f"{row['second']:.1f}", f"{row['difference']:+.1f}"
            table.add_row(name, *values, f"{low:+.1f} to {high:+.1f}", "*" * (low * high > 0))
    _create_console().print(table, "")


def print_parameters(runs: Sequence[str], differing: dict[str, list[Any]]) -> None:
    """Print the parameters that differ between `runs`."""
    table = _create_table("what differs", *runs)
    for key, values in differing.items():
        table.add_row(key, *("-" if value is None else json.dumps(value) for value in values))
    same = "These runs have the same parameters, code and data."
    note = "* The interval excludes 0. It covers scenes, not training seeds.\n"
    _create_console().print(note, table if differing else same, sep="\n")


def print_objects(scan: str, objects: Sequence[Any]) -> None:
    table = _create_table(collapse_padding=True)
    ranked = any(item.match is not None for item in objects)
    caption_column = ["caption"] if any(item.caption for item in objects) else []
    match_column = ["match"] if ranked else []
    for column in (*match_column, "label", "score", "centre", "size", *caption_column):
        table.add_column(column, no_wrap=column != "caption")
    for item in objects:
        centre, size = (
            " ".join(f"{v:z5.2f}" for v in type_scores) for type_scores in (item.center, item.size)
        )
        match = [f"{item.match:.2f}"] if ranked else []
        caption = [item.caption] if caption_column else []
        table.add_row(*match, item.label, f"{item.score:.2f}", centre, size, *caption)
    heading = f", each turned by {math.degrees(objects[0].heading):z.1f}°" if objects else ""
    console, noun = _create_console(), "object" if len(objects) == 1 else "objects"
    noun = f"likely {noun}" if ranked else noun
    console.print(f"{scan}: {len(objects)} {noun}{heading}", style="bold")
    console.print(table if objects else "", "")


def print_check_results(results: Iterable[tuple[str, str, str]]) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for level, topic, message in results:
        colour = {"ok": "green", "warning": "yellow", "error": "bold red"}[level]
        indented = message.replace("\n", "\n" + " " * 19)
        console.print(Text.assemble((f"{level:9}", colour), f"{topic:10}", indented))


def print_work_directories(directories: Iterable[Any]) -> None:
    for directory in directories:
        use = "current" if directory.current else "leftover"
        state = "finished" if directory.finished else "unfinished"
        print(f"{use:9}{state:11}{directory.bytes / 1e6:10,.1f} MB  {directory.path.name}")


def _create_console() -> Console:
    """Create a console that does not truncate rows if its output is a pipe."""
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _create_table(*headers: str, **style: Any) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **style)
