"""Score tables built from metrics.json, and their CSV, Markdown and LaTeX formatters."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vote2cap.errors import InputError

STAGES = {"control": "Control", "mle": "MLE", "scst": "SCST", "imported": "Imported"}
_PROTOCOL_TITLES = {
    "scan2cap": "Captions, scan2cap protocol (as in published tables)",
    "strict": "Captions, strict protocol (a miss scores 0)",
    "grounding": "Grounding of the references, and of the model's own captions",
}
_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"[": "{[}", "*": "{*}"}  # LaTeX would parse these as options of a preceding \\
)


class ScoreTable(NamedTuple):
    title: str
    data: str  # name of the evaluated data set
    rows: Mapping[str, Mapping[str, float | None]]  # None if the score was not computed

    @property
    def columns(self) -> list[str]:
        longest_first = sorted(self.rows.values(), key=len, reverse=True)
        return list(dict.fromkeys(column for row in longest_first for column in row))

    def format_rows(self, missing: str) -> Iterator[list[str]]:
        """Yield each row's name and formatted scores, with `missing` for an absent score.

        Sim is in [0, 1] and has 3 decimals. All other scores are percentages with 1 decimal.
        """
        for name, row in self.rows.items():
            scores = ((row.get(column), 3 if column == "Sim" else 1) for column in self.columns)
            yield [name, *(missing if v is None else f"{v:.{digits}f}" for v, digits in scores)]


def build_score_tables(metrics: Any, path: object) -> list[ScoreTable]:
    """Return the score tables of run, ablation or VLM `metrics`. `path` is used in errors."""
    try:
        if "variants" in metrics:
            return build_ablation_tables(metrics)
        return build_vlm_tables(metrics) if "tasks" in metrics else build_run_tables(metrics)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: not a run, ablation or VLM metrics.json") from None


def build_detection_table(detection: dict[str, Any], data: str = "") -> ScoreTable:
    """Return a one-row table of the class-averaged scores in `detection`."""
    means = {name: score for name, score in detection.items() if not isinstance(score, dict)}
    return ScoreTable("Detection", data, {"all classes": means})


def build_run_tables(metrics: dict[str, Any]) -> list[ScoreTable]:
    """Return the detection table, followed by one table for each protocol in `metrics`."""
    tables = [build_detection_table(metrics["detection"], metrics["data"])]
    for protocol, title in _PROTOCOL_TITLES.items():
        rows = {
            f"{dataset} {stage}": stages[stage][protocol]
            for dataset, stages in _get_caption_metrics(metrics).items()
            for stage in STAGES
            if protocol in stages.get(stage, ())
        }
        if rows:
            tables.append(ScoreTable(title, metrics["data"], rows))
    return tables


def build_summary_tables(metrics: dict[str, Any]) -> list[ScoreTable]:
    """Return the detection table and, if captions were scored, C@0.5 by caption set and stage."""
    detection, *_ = build_run_tables(metrics)
    rows = {
        dataset: {name: stages[s]["scan2cap"]["C@0.5"] for s, name in STAGES.items() if s in stages}
        for dataset, stages in _get_caption_metrics(metrics).items()
    }
    captions = ScoreTable("Captions: C@0.5, scan2cap protocol", metrics["data"], rows)
    return [detection, captions] if rows else [detection]


def _get_caption_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: metrics[name] for name in metrics if name not in ("data", "detection")}


def build_vlm_tables(metrics: dict[str, Any]) -> list[ScoreTable]:
    """Return one table of VLM `metrics`, with a model row and a blind-baseline row per task."""
    rows = {
        f"{task} {system}": {name: scores[system][name] for name in scores[system]["intervals"]}
        for task, scores in metrics["tasks"].items()
        for system in ("model", "blind")
    }
    title = f"Vision-language tasks, {metrics['protocol']} protocol"
    return [ScoreTable(title, metrics["data"], rows)]


def build_ablation_tables(metrics: dict[str, Any]) -> list[ScoreTable]:
    """Return one table of each variant's scores, differences from the baseline and 95% margins."""
    rows: dict[str, dict[str, float]] = {name: {} for name in metrics["variants"]}
    for name, cells in metrics["variants"].items():
        for column, cell in cells.items():
            rows[name][column] = cell["value"]
            if difference := cell.get("difference"):
                rows[name][f"{column} difference"] = difference["value"]
                rows[name][f"{column} margin"] = difference["interval"][1] - difference["value"]
    seeds = "1 seed" if len(metrics["seeds"]) == 1 else f"{len(metrics['seeds'])} seeds"
    title = f"Ablations on {metrics['dataset']}, the mean of {seeds}"
    return [ScoreTable(title, metrics.get("data", "validation scenes"), rows)]


def format_csv(tables: Sequence[ScoreTable]) -> str:
    """Format `tables` as one CSV table with the union of their columns."""
    columns = dict.fromkeys(column for table in tables for column in table.columns)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, ["data", "table", "row", *columns], lineterminator="\n")
    writer.writeheader()
    for table in tables:
        for name, *scores in table.format_rows(""):
            labels = map(_escape_formula, (table.data, table.title, name))
            writer.writerow(dict(zip(["data", "table", "row", *table.columns], [*labels, *scores])))
    return buffer.getvalue().rstrip("\n")


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return re.sub(r"^(?=\s*[-=+@])", "'", text)


def format_markdown(tables: Sequence[ScoreTable]) -> str:
    """Format `tables` as Markdown pipe tables, each under a bold title."""

    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(text.split()))

    def iter_lines(table: ScoreTable) -> Iterator[str]:
        yield f"**{escape_text(table.title)}**, on {escape_text(table.data)}\n"
        separator = ["---", *["---:"] * len(table.columns)]
        for cells in (["", *table.columns], separator, *table.format_rows("")):
            yield f"| {' | '.join(map(escape_text, cells))} |"

    return "\n\n".join("\n".join(iter_lines(table)) for table in tables)


def format_latex(tables: Sequence[ScoreTable]) -> str:
    """Format `tables` as LaTeX table environments, which require the booktabs package."""

    def escape_text(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX_ESCAPES)

    def iter_lines(table: ScoreTable) -> Iterator[str]:
        header, *rows = (
            " & ".join(map(escape_text, cells)) + r" \\"
            for cells in (["", *table.columns], *table.format_rows("--"))
        )
        yield from (r"\begin{table}", r"\centering")
        yield rf"\caption{{{escape_text(f'{table.title}, on {table.data}')}.}}"
        yield rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
        yield from (r"\toprule", header, r"\midrule", *rows, r"\bottomrule")
        yield from (r"\end{tabular}", r"\end{table}")

    return "\n\n".join("\n".join(iter_lines(table)) for table in tables)


FORMATTERS = {"csv": format_csv, "latex": format_latex, "markdown": format_markdown}
