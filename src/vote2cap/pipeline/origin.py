"""Provenance metadata (origin.json). It omits paths outside the project, as results are shared."""

import platform
import shutil
import subprocess
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any

import vote2cap
from vote2cap.digests import digest_json
from vote2cap.files import read_json, write_json
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.stage import Job
from vote2cap.pipeline.stamps import ORIGIN, Stamp

_LIBRARIES = (
    *("torch", "triton", "numba", "numpy", "scipy", "zarr", "pycocoevalcap"),
    *("snakemake", "dvc", "transformers", "sentence-transformers", "nltk"),
)


def create_provenance(plan: Plan, name: str) -> dict[str, Any]:
    installed = (
        distribution
        for library in _LIBRARIES
        for distribution in islice(distributions(name=library), 1)
    )
    return {
        "stage": name,
        "data": plan.params.source,
        "commit": _run_git("rev-parse", "HEAD"),
        "uncommitted_changes": bool(_run_git("status", "--porcelain", "--", ":!*dvc.lock")),
        **collect_parameters(plan, name),
        "libraries": {"python": platform.python_version(), "vote2cap": vote2cap.__version__}
        | {library.name.lower(): library.version for library in installed},
    }


def collect_parameters(plan: Plan, name: str) -> dict[str, Any]:
    """Return the settings and raw data digest of stage `name` and its upstream stages."""
    lineage = plan.list_lineage(name)
    raw = [list(plan.get_raw_digests(other).values()) for other in lineage]
    settings = {key: value for n in lineage for key, value in plan.serialize_settings(n).items()}
    return {"data_digest": digest_json(raw), "parameters": settings}


def write_provenance(job: Job, stamp: Stamp, is_written: bool) -> None:
    """Write origin.json to `job.out`, adding digests of the code used by `job` and its inputs."""
    origin = read_json(job.out / ORIGIN) if is_written else job.origin
    paths = [directory / ORIGIN for directory in job.inputs.values()]
    inputs = list(map(read_json, filter(Path.exists, paths)))
    own_code = {file: d for other in inputs for file, d in other.get("own_code", {}).items()}
    own_code |= {file: value.partition(":")[0] for file, value in stamp.project_files.items()}
    upstream = [other.get("code_digest") for other in inputs]
    code_digest = digest_json(stamp.package_files, own_code, upstream)
    write_json(job.out / ORIGIN, origin | {"code_digest": code_digest, "own_code": own_code})


def _run_git(*arguments: str) -> str | None:
    """Return the stdout of `git *arguments`, or None if git fails or is not installed."""
    if shutil.which("git") is None:
        return None
    result = subprocess.run(["git", *arguments], capture_output=True, text=True)
    return None if result.returncode else result.stdout.strip()
