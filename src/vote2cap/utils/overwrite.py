"""Overwrite protection: an output option may replace only a file that it wrote earlier."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from vote2cap.errors import InputError
from vote2cap.files import atomic_write

# Writers embed this in a comment or generator field; `write_with_checksum` fills in the checksum.
# Without one, a file edited by a tool that preserves comments would still count as unmodified.
MARKER = "vote2cap sha256:" + "0" * 64
_MARKER_PATTERN = re.compile(rb"vote2cap sha256:[0-9a-f]{64}")
_HEADER_BYTES = 2**20


def check_output(path: Path, option: str, is_own_output: Callable[[Path], bool]) -> None:
    """Raise InputError if `path` exists, unless it is an empty file or `is_own_output(path)`."""
    if not os.path.lexists(path) or (path.is_file() and path.stat().st_size == 0):
        return
    if not is_own_output(path):
        raise InputError(
            f"{path}: {option} would overwrite a file that is not an unmodified {option} output; "
            f"remove it or choose another {option}"
        )


def write_with_checksum(path: Path, content: bytes) -> None:
    """Write `content` atomically, with its checksum in the first occurrence of MARKER."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content.replace(MARKER.encode(), _compute_marker(content), 1))


def is_marked(path: Path, is_legacy_output: Callable[[Path, bytes], bool]) -> bool:
    """Return whether `path` is an unmodified output of `write_with_checksum`.

    Releases up to 0.6.0 wrote no marker, so `is_legacy_output(path, header)` decides for a file
    without one.
    """
    header = read_header(path)
    match = _MARKER_PATTERN.search(header)
    if match is None:
        return is_legacy_output(path, header)
    return match[0] == _compute_marker(path.read_bytes().replace(match[0], MARKER.encode(), 1))


def read_header(path: Path) -> bytes:
    """Return the first _HEADER_BYTES of `path`, or b"" if it is not a regular file."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(_HEADER_BYTES)


def _compute_marker(content: bytes) -> bytes:
    return f"{MARKER.rstrip('0')}{hashlib.sha256(content).hexdigest()}".encode()
