"""Truncated SHA-256 digests of values, files and groups of files."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from vote2cap.files import read_json, write_json

_DIGEST_LENGTH = 16
_MAX_LISTED_FILES = 16  # a scene's exported frames are thousands of files


def digest_json(*content: object) -> str:
    """Return the digest of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def digest_file(path: str | Path) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGEST_LENGTH]


def digest_files(files: Iterable[str | Path]) -> str:
    """Return one digest of the names and contents of `files`, skipping missing ones."""
    return digest_json(_digest_each_file(files))


def _digest_each_file(files: Iterable[str | Path]) -> list[tuple[str, str]]:
    return [(Path(file).name, digest_file(file)) for file in files if Path(file).is_file()]


def list_files_recursively(path: str | Path) -> list[str]:
    """Return the sorted non-hidden files under a directory, or `[path]` for any other path."""
    if not os.path.isdir(path):  # noqa: PTH112 (pathlib is too slow for 500,000 files)
        return [str(path)]
    hidden = (".", "__pycache__")
    entries = sorted(entry.path for entry in os.scandir(path) if not entry.name.startswith(hidden))
    return [file for entry in entries for file in list_files_recursively(entry)]


class Files(NamedTuple):
    """A group of files that is digested as a unit, such as a scene's. Some may be missing."""

    paths: Sequence[str | Path]
    kind: str = ""  # the file layout, and any other input of `read`
    read: Callable[[Any], str] = digest_files


class GroupDigest(NamedTuple):
    """The digest of a `Files` group. Stamps store it as a list."""

    digest: str
    file_count: int  # excluding missing files
    kind: str
    file_digests: Mapping[str, str] = {}  # by name, of the first _MAX_LISTED_FILES


def digest_groups(groups: Mapping[str, Files], cache_path: Path | None) -> dict[str, GroupDigest]:
    """Digest each group, reading it only if a file size or timestamp differs from the cache."""
    cache = read_json(cache_path) if cache_path and cache_path.exists() else {}
    statuses = {name: _stat_files(group.paths) for name, group in groups.items()}
    stat_digests = {
        name: digest_json(groups[name].kind, statuses[name]) for name in groups if statuses[name]
    }
    if changed := [name for name in stat_digests if cache.get(name, [""])[0] != stat_digests[name]]:
        with ThreadPoolExecutor() as pool:
            results = pool.map(_digest_group, [groups[name] for name in changed])
            cache |= {name: (stat_digests[name], *result) for name, result in zip(changed, results)}
        if cache_path:
            write_json(cache_path, cache, indent=None)
    contents = {}
    for name, group in groups.items():
        _, group_digest, *file_digests = cache[name] if name in stat_digests else ("", "")
        contents[name] = GroupDigest(group_digest, len(statuses[name]), group.kind, *file_digests)
    return contents


def _digest_group(group: Files) -> tuple[str, dict[str, str]]:
    """Return the group's digest and, unless it has a custom `read`, per-file digests."""
    if group.read is not digest_files:
        return group.read(group.paths), {}
    named_digests = _digest_each_file(group.paths)
    return digest_json(named_digests), dict(named_digests[:_MAX_LISTED_FILES])


def _stat_files(files: Iterable[str | Path]) -> list[tuple[str, int, int, int]]:
    """Return the path, size, mtime and ctime of each file that exists."""
    statuses = []
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            continue
        statuses.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return statuses
