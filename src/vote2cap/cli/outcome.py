"""The summary printed after a pipeline run: the main scores and the report paths."""

from collections.abc import Iterable
from pathlib import Path

from vote2cap.cli.tables import print_tables
from vote2cap.files import read_json
from vote2cap.report.tables import build_summary_tables


def print_outcome(directories: Iterable[Path]) -> None:
    """Print the summary scores and the report path of each stage output in `directories`."""
    for directory in directories:
        if (directory / "summary.json").exists() and (directory / "report.html").exists():
            print_tables(build_summary_tables(read_json(directory / "metrics.json")))
        if (report := directory / "report.html").exists():
            print(f"The full report: {report}", flush=True)
