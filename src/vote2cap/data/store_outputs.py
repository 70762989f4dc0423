"""Overwrite protection for scene stores in the `--out` directory."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from vote2cap.data.store import read_attributes
from vote2cap.errors import InputError
from vote2cap.utils.overwrite import check_output


def check_store_outputs(directory: Path, scenes: Iterable[str], multiview: bool = False) -> None:
    """Raise InputError unless each `directory/SCENE.zarr` is absent or a store of the same type."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: --out must be a directory, but this path is a file")
    is_own_output = partial(_is_store, attribute="coverage" if multiview else "boxes")
    for scene in scenes:
        check_output(directory / f"{scene}.zarr", "--out", is_own_output)


def _is_store(path: Path, attribute: str) -> bool:
    try:
        return attribute in read_attributes(path)
    except InputError:
        return False
