"""Detection of validation scans that are also training scans, under any path or name."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from vote2cap.digests import digest_file

_BLOCK_BYTES = 4096


class _ScanFile(NamedTuple):
    scene: str
    is_training: bool
    path: Path
    size: int  # 0 if the file is absent


def find_duplicates(train: Mapping[str, Path], val: Mapping[str, Path]) -> dict[str, str]:
    """Map each scene of `val` to a scene of `train` whose file has the same content, if any.

    Files are compared by size, then by two blocks, and only then in full. Absent and empty files
    are compared by their normalised paths.
    """
    files = [
        _ScanFile(scene, is_training, path, _get_size(path))
        for is_training, paths in ((True, train), (False, val))
        for scene, path in paths.items()
    ]
    absent = (file for file in files if not file.size)
    groups = _group_cross_split_files(absent, lambda file: os.path.normpath(file.path))
    present = (file for file in files if file.size)
    for same_size in _group_cross_split_files(present, lambda file: file.size):
        for candidates in _group_cross_split_files(same_size, _hash_blocks):
            if all(candidates[0].path.samefile(file.path) for file in candidates):
                groups.append(candidates)
            else:
                groups += _group_cross_split_files(candidates, lambda file: digest_file(file.path))
    # Groups keep the order of `files`, so each begins with a training scene.
    return {
        file.scene: group[0].scene for group in groups for file in group if not file.is_training
    }


def _group_cross_split_files(
    files: Iterable[_ScanFile], get_key: Callable[[_ScanFile], Hashable]
) -> list[list[_ScanFile]]:
    """Group `files` by `get_key`, and return the groups that contain scenes of both splits."""
    groups = defaultdict(list)
    for file in files:
        groups[get_key(file)].append(file)
    return [group for group in groups.values() if len({file.is_training for file in group}) == 2]


def _get_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # reported when the scene is read
        return 0


def _hash_blocks(file: _ScanFile) -> int:
    """Hash the first and middle blocks of `file`; distinct scans can share a header or faces."""
    with file.path.open("rb", buffering=0) as stream:
        first_block = stream.read(_BLOCK_BYTES)
        stream.seek(file.size // 2)
        return hash((first_block, stream.read(_BLOCK_BYTES)))
