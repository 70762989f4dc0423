"""stamp.json, which records the digests of a result's inputs, code and contents."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from vote2cap.digests import Files, digest_file, digest_groups, digest_json, list_files_recursively
from vote2cap.errors import InputError
from vote2cap.files import check_format_version, read_json, write_json
from vote2cap.migrations.stamps import migrate_stamp
from vote2cap.pipeline.paths import get_work_root

STAMP, ORIGIN, STALE = "stamp.json", "origin.json", "stale.txt"
EXCLUDED = "excluded"  # in a sharded result, the directory of stores that are no longer listed
FORMAT = 2


@dataclass(frozen=True)
class Stamp:
    key: str  # the digest of `code`, the settings and the raw files
    made_from: dict[str, str]  # the digest of each input
    contents: dict[str, str]  # the digest of each entry of the result; empty while unfinished
    code: str = ""  # tells apart results that differ only in the code that computed them
    raw: dict[str, list] = field(default_factory=dict)  # each group's `Content`
    parts: dict[str, str] = field(default_factory=dict)  # the digest of each store's sources
    lacks: dict[str, str] = field(default_factory=dict)  # `digest_program` of those that failed
    format: int = FORMAT
    version: int = 1  # the stage's
    release: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    package_files: dict[str, str] = field(default_factory=dict)  # the digest of each imported one
    project_files: dict[str, str] = field(default_factory=dict)
    # These two tell whether another input comes from an upgrade or from the user's settings.
    upstream_versions: dict[str, int] = field(default_factory=dict)
    upstream_settings: str = ""
    # Of each store under EXCLUDED, its former entries in `parts`, `contents` and `raw`.
    excluded: dict[str, list] = field(default_factory=dict)

    @property
    def result(self) -> str:
        """The digest of `contents` without origin.json, which downstream stages record."""
        return digest_json({name: value for name, value in self.contents.items() if name != ORIGIN})

    def list_stores(self) -> dict[str, list]:
        """Return [input digest, content digest, raw file record] by store name.

        Stores in `excluded` are included.
        """
        listed = {n: [d, self.contents.get(n), self.raw.get(n)] for n, d in self.parts.items()}
        return self.excluded | listed

    def write(self, path: Path) -> None:
        write_json(path, vars(self), indent=1)


def read_stamp(directory: Path, name: str = STAMP) -> Stamp | None:
    """Return the stamp in `directory / name`, or None if it is missing or corrupted.

    Unknown fields are ignored.
    """
    try:
        stored = migrate_stamp(read_json(directory / name), directory)
        stamp = Stamp(**{f.name: stored[f.name] for f in fields(Stamp) if f.name in stored})
    except (InputError, TypeError):
        return None
    check_format_version(directory / name, stamp.format, FORMAT)
    return stamp


def digest_contents(
    directory: Path, names: Iterable[str] | None = None, cached: bool = True
) -> dict[str, str]:
    """Return the digest of each existing entry of `directory` in `names` (default: all entries)."""
    if names is None:
        entries = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208
        names = [name for name in entries if name not in (STAMP, STALE) and name[0] != "."]
    read = partial(_digest_entry, prefix_length=len(str(directory)))
    groups = {
        name: Files(list_files_recursively(f"{directory}/{name}"), read=read)
        for name in sorted(names)
    }
    cache_path = get_work_root() / "digests" / f"{digest_json(str(directory))}.json"
    contents = digest_groups(groups, cache_path if cached else None)
    return {name: content.digest for name, content in contents.items() if content.file_count}


def _digest_entry(files: list[str], prefix_length: int) -> str:
    return digest_json([(f[prefix_length:], digest_file(f)) for f in files if Path(f).is_file()])


def digest_program(program: str) -> str:
    """Return the digest of the executable `program`, or "" if it is not on PATH."""
    path = shutil.which(program)
    return digest_file(path) if path else ""
