"""ScanNet's file layout, scene names and split lists."""

import re
from pathlib import Path
from typing import NamedTuple

from vote2cap.errors import InputError
from vote2cap.files import read_text

_SUFFIXES = ("_vh_clean_2.ply", "_vh_clean_2.0.010000.segs.json", ".aggregation.json", ".txt")


class ScanFiles(NamedTuple):
    mesh: Path
    segments: Path
    groups: Path
    info: Path

    @classmethod
    def from_directory(cls, directory: Path) -> "ScanFiles":
        return cls(*(directory / f"{directory.name}{suffix}" for suffix in _SUFFIXES))


def parse_scene_name(text: object, location: str) -> str:
    """Return `text` stripped; raise InputError at `location` unless it is a safe directory name."""
    name = str(text).strip()
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{location}: {name[:60]!r} is not a scene name (pattern: \\w[\\w.-]*)")
    return name


def get_room_name(scene: str) -> str:
    """Return `scene` without its scan number: "scene0001_02" -> "scene0001"."""
    return re.sub(r"^(scene\d+)_\d+$", r"\1", scene)


def read_scene_list(path: Path) -> list[str]:
    """Return the sorted, unique scene names in `path`, which has one name per line."""
    lines = enumerate(read_text(path).splitlines(), 1)
    names = {parse_scene_name(line, f"{path}, line {n}") for n, line in lines if line.strip()}
    return sorted(names)


def _is_scan_directory(path: Path) -> bool:
    """Return whether `path` contains a scan file, or is a directory with a ScanNet scene name.

    An empty directory counts, so that a failed download is reported.
    """
    if path.is_dir() and re.fullmatch(r"scene\d+_\d+", path.name):
        return True
    return any(file.is_file() for file in ScanFiles.from_directory(path))


def find_scans(directory: Path) -> list[Path]:
    """Return the scan directories among `directory` itself and its children."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    candidates = [directory.resolve(), *sorted(directory.iterdir())]
    scans = [path for path in candidates if _is_scan_directory(path)]
    if not scans:
        raise InputError(f"{directory}: no scan directory found; expected NAME/NAME_vh_clean_2.ply")
    return scans
