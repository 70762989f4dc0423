"""Project paths outside DVC's outputs, shared with temporary DVC experiments, and the run lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vote2cap.errors import InputError

RAW_DATA_HINT = (
    "Set VOTE2CAP_DATA to your data directory, or fix the path under `raw` in params.yaml"
)


def get_project_root() -> Path:
    return Path(os.environ.get("DVC_ROOT", ".")).absolute()


def get_work_root() -> Path:
    return get_project_root() / "data" / "work"


def get_raw_root() -> Path:
    return get_project_root() / Path(os.environ.get("VOTE2CAP_DATA") or "data/raw").expanduser()


@contextmanager
def lock_pipeline() -> Iterator[None]:
    """Acquire the project's run lock, or raise InputError if another process holds it.

    Unlike Snakemake's lock, it is released when the process is killed.
    """
    try:
        lock = FileLock(".snakemake/vote2cap.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"the pipeline is already running in {Path.cwd()}") from None
    with lock:
        yield
