"""Validated reading of users' text files, and atomic writing of files and directories."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vote2cap.errors import InputError, MissingFileError

MAX_TEXT_BYTES = 2**30


def convert_to_path(value: object, description: str) -> Path:
    """Convert an argument of the public API to a Path, or raise InputError with `description`."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"expected a path for {description}, got {type(value).__name__}")
    return Path(value)


def check_file(path: Path, max_bytes: int) -> None:
    """Raise InputError if `path` is missing, empty, over `max_bytes` or a Git LFS pointer."""
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path}: the file is empty")
    if size > max_bytes:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {max_bytes:,}")
    with path.open("rb") as stream:
        if stream.read(32).startswith(b"version https://git-lfs"):
            raise InputError(f"{path}: a Git LFS pointer, not the file; run `git lfs pull`")


def read_text(path: Path) -> str:
    check_file(path, MAX_TEXT_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


class JsonObject(dict):
    """A JSON object that also keeps all its key-value `pairs`, including duplicate keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


@contextmanager
def translate_json_errors(path: Path, message: str = "not valid JSON") -> Iterator[None]:
    """Re-raise JSON parsing errors as InputError, prefixed with `path` and `message`."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{path}: {message}: nested too deeply") from None
    except ValueError as error:  # also raised for an integer with thousands of digits
        raise InputError(f"{path}: {message}: {str(error).partition('; use sys')[0]}") from None


def read_json(path: Path, object_class: type[JsonObject] | None = None) -> Any:
    text = read_text(path)
    with translate_json_errors(path):
        return json.loads(text, object_pairs_hook=object_class)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_temporary_files(pattern: Path) -> None:
    """Remove the temporary files of interrupted `atomic_write` calls on the glob `pattern`."""
    for suffix in ("draft", "old"):
        for path in pattern.parent.glob(f".{pattern.name}.*.{suffix}"):
            remove_path(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.draft")
    backup_path = temporary_path.with_suffix(".old")
    remove_path(temporary_path)
    try:
        yield temporary_path
        if temporary_path.is_dir() and path.exists():  # rename fails on a non-empty directory
            path.rename(backup_path)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)
    remove_path(backup_path)


def copy_directory(source: Path, target: Path) -> None:
    """Copy `source` to `target` atomically and by content, so no file links to DVC's cache."""
    remove_temporary_files(target)
    with atomic_write(target) as temporary_path:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, temporary_path, ignore=ignore, copy_function=shutil.copyfile)


def check_format_version(path: Path, version: object, max_version: int) -> None:
    """Raise InputError unless `version` is between 1 and `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path}: format version {version} is not in 1..{max_version}; upgrade vote2cap"
        )
