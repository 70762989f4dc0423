"""Training curves as Plotly figure specifications."""

import csv
from pathlib import Path
from typing import Any

from vote2cap.model.checkpoints.metadata import read_provenance

_AXIS_TITLES = {"validation": "validation scores, %", "loss": "loss", "reward": "reward"}
_LOG_AXIS = {"type": "log", "tickformat": ".2~r", "dtick": "D2"}
_DOTTED_STYLE = {"dash": "dot", "width": 1, "color": "#59636e"}
_VERTICAL_LINE = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": _DOTTED_STYLE}


def build_training_charts(model_directory: Path) -> list[dict[str, Any]]:
    """Return a chart for each group of curves that training logged in `model_directory`."""
    best_step, charts = read_provenance(model_directory).get("best_step"), []
    for group, title in _AXIS_TITLES.items():
        paths = sorted((model_directory / "curves" / group).glob("*.tsv"))
        if not paths:
            continue
        traces = [_read_trace(path) for path in paths]
        for trace in traces:
            if group == "validation":
                _annotate_validation_trace(trace, best_step)
            elif trace["name"] != "total" and len(traces) > 1:
                trace["visible"] = "legendonly"
        axis = _LOG_AXIS if group == "loss" and _should_use_log_scale(traces) else {}
        shapes = [] if best_step is None else [_VERTICAL_LINE | {"x0": best_step, "x1": best_step}]
        layout = {"yaxis": axis | {"title": {"text": title}}, "shapes": shapes}
        charts.append({"traces": traces, "layout": layout})
    return charts


def _read_trace(path: Path) -> dict[str, Any]:
    _, *rows = csv.reader(path.read_text().splitlines(), delimiter="\t")
    return {"name": path.stem, "x": [int(r[0]) for r in rows], "y": [float(r[1]) for r in rows]}


def _should_use_log_scale(traces: list[dict[str, Any]]) -> bool:
    """Return whether the values are non-negative and span at least a factor of 10.

    Most losses decrease by orders of magnitude, but the SCST loss can be negative.
    """
    values = [y for trace in traces for y in trace["y"]]
    visible_values = [y for trace in traces if "visible" not in trace for y in trace["y"]]
    return min(values) >= 0 and max(values) >= 10 * min(visible_values)


def _annotate_validation_trace(trace: dict[str, Any], best_step: int | None) -> None:
    """Enable markers, and append the scores at step 0 and at `best_step` to the legend entry."""
    scores = dict(zip(trace["x"], trace["y"]))
    trace["mode"] = "lines+markers"
    if 0 in scores and best_step in scores:
        trace["name"] += f": {scores[0]:.1f} at the start, {scores[best_step]:.1f} selected"
