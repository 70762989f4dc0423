"""Loading of the scores and parameters of previous runs, for `vote2cap compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vote2cap.errors import InputError
from vote2cap.files import translate_json_errors
from vote2cap.metrics.records import Estimates, read_estimates
from vote2cap.utils.config import flatten_settings

_RESULTS, _SCORES = Path("data/results"), "intervals.parquet"


class RunResults(NamedTuple):
    estimates: Estimates
    parameters: dict[str, Any]  # by dotted key, with the digests of its code and data


def read_run_results(run: str) -> RunResults:
    """Return the results of `run`: a results directory, project directory or git revision."""
    estimates = read_estimates(Path(run) / _SCORES, _read_result_file(run, _SCORES))
    with translate_json_errors(Path(run) / "origin.json"):
        origin = json.loads(_read_result_file(run, "origin.json"))
    digests = {"the code": origin["code_digest"], "the data": origin["data_digest"]}
    return RunResults(estimates, flatten_settings(origin["parameters"]) | digests)


def find_differing_parameters(runs: Sequence[RunResults]) -> dict[str, list[Any]]:
    """Return the per-run values of each key that differs among `runs` (None if unset)."""
    keys = dict.fromkeys(key for run in runs for key in run.parameters)
    values = {key: [run.parameters.get(key) for run in runs] for key in keys}
    return {key: row for key, row in values.items() if row.count(row[0]) < len(row)}


def _read_result_file(run: str, name: str) -> bytes:
    for directory in (Path(run), Path(run) / _RESULTS):
        if (directory / _SCORES).is_file():
            return (directory / name).read_bytes()
    import dvc.api

    try:
        return dvc.api.read(str(_RESULTS / name), rev=run, mode="rb")
    except Exception as error:  # DVC, git and each kind of remote have errors of their own
        raise InputError(
            f"{run}: not a results directory, or a git revision with results in the DVC "
            "cache or remote. Its author may need to run `dvc push --all-commits` "
            f"({type(error).__name__}: {error})"
        ) from None
