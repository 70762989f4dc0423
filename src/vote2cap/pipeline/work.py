"""Work directories, which store checkpoints and cache all computed or replaced results."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from vote2cap.digests import digest_json
from vote2cap.errors import MissingFileError
from vote2cap.files import copy_directory, remove_path
from vote2cap.pipeline.dvc_file import check_project
from vote2cap.pipeline.freshness import create_stamp, find_records, read_work_stamps
from vote2cap.pipeline.paths import get_work_root
from vote2cap.pipeline.plan import Plan
from vote2cap.pipeline.stamps import Stamp, digest_contents, read_stamp
from vote2cap.utils.progress import console


class WorkDirectory(NamedTuple):
    path: Path
    finished: bool
    current: bool  # it has the present settings and data, or is an output's copy
    bytes: int


def select_work_directory(plan: Plan, name: str) -> tuple[Path, Stamp]:
    """Return the work directory and stamp of a reusable job of stage `name`, or of a new job."""
    for record in find_records(plan, name):
        if record.work and not record.changes:
            return record.work, record.stamp
    stamp = create_stamp(plan, name)
    return get_work_directory(name, stamp), stamp


def get_work_directory(name: str, stamp: Stamp) -> Path:
    return get_work_root() / f"{name}-{digest_json(stamp.key, stamp.made_from)}"


def back_up_output(plan: Plan, name: str) -> Path | None:
    """Copy the output of stage `name` to a work directory, unless a copy exists.

    Returns the copy's path, or None if the output has no stamp or does not match it.
    """
    directory = plan.get_directory(name)
    stamp, contents = read_stamp(directory), digest_contents(directory)
    if stamp is None or stamp.contents != contents:
        if contents.items() - (stamp.contents.items() if stamp else ()):
            console.print(
                f"{name}: the files of {directory} are in {_archive_directory(name, directory)}"
            )
        return None
    copies = (work for work, other in read_work_stamps(plan, name).items() if other == stamp)
    backup = next(copies, get_work_directory(name, stamp)) / "result"
    if read_stamp(backup) != stamp:
        if backup.exists():  # the same training can give other weights
            _archive_directory(name, backup)
        copy_directory(directory, backup)
    return backup


def _archive_directory(name: str, directory: Path) -> Path:
    target = get_work_root() / f"{name}-aside-{digest_json(digest_contents(directory))}" / "result"
    copy_directory(directory, target)
    return target


def list_work_directories() -> Iterator[WorkDirectory]:
    plan, current = Plan(), set[Path | None]()
    check_project(plan)  # or all of an earlier release's would count as left over
    for name in plan.stages:
        if output := plan.read_output_stamp(name):
            current |= {work for work, s in read_work_stamps(plan, name).items() if s == output}
    for owner, name in plan.iterate_jobs(plan.list_enabled()):
        with suppress(MissingFileError):  # an extra's raw data
            records = find_records(owner, name)
            current |= {r.work for r in records if r.changes == records[0].changes}
    for path in sorted(get_work_root().glob("*-*/")):
        size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        yield WorkDirectory(path, (path / "result").exists(), path in current, size)


def prune_work_directories() -> list[WorkDirectory]:
    """Delete and return the work directories that are neither current nor locked by a job."""
    removed = []
    for directory in [entry for entry in list_work_directories() if not entry.current]:
        with suppress(Timeout), FileLock(directory.path / "lock", timeout=0):
            for result in directory.path.glob("result"):  # after a kill, half must not count
                result.rename(directory.path / f".result.{os.getpid()}.old")
            remove_path(directory.path)
            removed.append(directory)
    return removed
