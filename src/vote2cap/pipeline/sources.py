"""Tracking of the package and project source files that a job imports."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from vote2cap.digests import digest_file
from vote2cap.files import atomic_write
from vote2cap.pipeline.stamps import Stamp
from vote2cap.utils.source_files import (
    PACKAGE_DIRECTORY,
    digest_source,
    find_imported_files,
    get_project_path,
)

SOURCE_LOG = "sources.jsonl"
_ENGINE_PACKAGES = ("cli", "migrations", "pipeline", "project")  # they compute no result
_import_listeners: list[Callable[[str], None]] = []


@cache
def digest_package() -> dict[str, str]:
    """Return the digest of each package source file, by path such as `vote2cap/train/losses.py`."""
    return {
        get_package_path(str(file)): digest_file(file)
        for file in sorted(PACKAGE_DIRECTORY.rglob("*.*"))
        if file.suffix in (".py", ".html", ".css", ".js")
        if file.relative_to(PACKAGE_DIRECTORY).parts[0] not in _ENGINE_PACKAGES
    }


def get_package_path(filename: str) -> str:
    return filename.removeprefix(f"{PACKAGE_DIRECTORY.parent}/")


@contextmanager
def record_imports(work: Path, ignored: set[str]) -> Iterator[None]:
    """Log loaded package modules and later imports to `work`, except the files in `ignored`.

    Each line is flushed immediately, so the log is valid for a killed job's checkpoint, and the
    job's processes can share it. Project files are also copied to `work/code`, for saved models.
    """
    visited, package = set(ignored), digest_package()

    def append_entry(origin: str, name: str, source_digest: str) -> None:
        visited.add(name)
        with (work / SOURCE_LOG).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps([origin, name, source_digest]) + "\n")

    def record_file(filename: str) -> None:
        name = get_package_path(filename)
        if name in package and name not in visited:
            templates = f"{Path(name).parent}/templates/"
            for source in (name, *(other for other in package if other.startswith(templates))):
                append_entry("package", source, package[source])
        elif path := get_project_path(filename):
            for file in (f for f in find_imported_files(path) if str(f) not in visited):
                with atomic_write(work / "code" / file) as copy:
                    shutil.copyfile(file, copy)
                    append_entry("project", str(file), digest_source(copy))

    _install_audit_hook()
    work.mkdir(parents=True, exist_ok=True)
    loaded = [m.__file__ for name, m in sys.modules.items() if name.partition(".")[0] == "vote2cap"]
    for filename in filter(None, loaded):
        record_file(filename)
    _import_listeners.append(record_file)
    try:
        yield
    finally:
        _import_listeners.remove(record_file)


def refresh_sources(stamp: Stamp, previous: Stamp) -> Stamp:
    """Return `stamp` with the current digests of the source files recorded in `previous`."""
    package = digest_package()
    return replace(
        stamp,
        package_files={file: package[file] for file in previous.package_files if file in package},
        project_files={file: digest_source(Path(file)) for file in previous.project_files},
    )


def add_sources(stamp: Stamp, work: Path) -> Stamp:
    """Return `stamp` with the files that `record_imports` has logged to `work`."""
    files: dict[str, dict[str, str]] = {"package": {}, "project": {}}
    text = (work / SOURCE_LOG).read_text("utf-8") if (work / SOURCE_LOG).exists() else ""
    for origin, name, source_digest in map(json.loads, text.split("\n")[:-1]):
        files[origin][name] = source_digest
    package_files, project_files = (dict(sorted(group.items())) for group in files.values())
    return replace(
        stamp,
        package_files=stamp.package_files | package_files,
        project_files=stamp.project_files | project_files,
    )


@cache
def _install_audit_hook() -> None:
    """Install an audit hook that passes each executed file name to `_import_listeners`.

    Unlike `sys.modules`, the `exec` event also reports files that are loaded by path.
    """

    def notify_listeners(event: str, arguments: tuple) -> None:
        if event == "exec":
            for listener in _import_listeners:
                listener(arguments[0].co_filename)

    sys.addaudithook(notify_listeners)
