"""PLY parsing, with validation of the element counts that a header declares."""

import codecs
import io
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement, PlyElementParseError, PlyListProperty, PlyParseError

from vote2cap.errors import InputError
from vote2cap.files import check_file

MAX_BYTES = 8 * 2**30
MAX_VERTICES = 100_000_000
_MAX_HEADER_BYTES = 2**16
_TYPE_BYTES = {
    **dict.fromkeys(("short", "ushort", "int16", "uint16"), 2),
    **dict.fromkeys(("int", "uint", "float", "int32", "uint32", "float32"), 4),
    **dict.fromkeys(("double", "float64"), 8),
}
_KEYWORDS = ("ply", "format", "element", "property", "obj_info", "comment", "end_header")
VERTEX_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")
_TRIANGLE_LIST_LENGTHS = dict.fromkeys(VERTEX_INDEX_PROPERTIES, 3) | {"texcoord": 6}
# Binary data may start with a line feed, so prefer the line ending that precedes `end_header`.
_HEADER_END = re.compile(rb"(\r\n?|\n)[ \t]*end_header[ \t]*(?:\1|\r\n?|\n)")


def read_elements(path: Path) -> dict[str, PlyElement]:
    """Validate and parse the PLY file `path`, and return its elements by lowercase name."""
    check_ply(path)
    return {element.name.lower(): element for element in _parse_ply(path)}


def get_columns(element: PlyElement, *names: str) -> np.ndarray | None:
    """Stack the properties `names`, ignoring case, to [N, len(names)]; None if one is missing."""
    stored_names = {name.lower(): name for name in element.data.dtype.names}
    if not stored_names.keys() >= set(names):
        return None
    return np.stack([element.data[stored_names[name]] for name in names], 1)


def check_ply(path: Path) -> None:
    """Raise InputError if the element counts of `path` exceed its file size or MAX_VERTICES."""
    header, data_offset = _read_header(path)
    remaining = path.stat().st_size - data_offset + 1  # the last ASCII row may have no newline
    for declaration in re.split(r"\nelement\s", header)[1:]:
        if match := re.match(r"\s*(\S+)\s+([0-9]{1,30})", declaration):
            name, count = match[1], int(match[2])
            remaining -= count * _compute_min_row_bytes(declaration, "format binary" in header)
            if remaining < 0:
                raise InputError(f"{path}: truncated: the header declares {count:,} {name} rows")
            if name.lower() == "vertex" and count > MAX_VERTICES:
                raise InputError(f"{path}: {count:,} vertices; the limit is {MAX_VERTICES:,}")


def _read_header(path: Path) -> tuple[str, int]:
    """Return the PLY header of `path`, normalized to ASCII for plyfile, and the data offset."""
    check_file(path, MAX_BYTES)
    with path.open("rb") as stream:
        prefix = stream.read(_MAX_HEADER_BYTES)
    match = _HEADER_END.search(prefix)
    raw_lines = prefix[: match.end() if match else 0].removeprefix(codecs.BOM_UTF8).splitlines()
    if not match or raw_lines[0].strip() != b"ply":
        raise InputError(f"{path}: not a PLY file, or truncated before end_header")
    lines = (line.strip().decode("ascii", "backslashreplace") for line in raw_lines)
    lines = (line if line.startswith(_KEYWORDS) else f"comment {line}".strip() for line in lines)
    return "".join(f"{line}\n" for line in lines), match.end()


class _NormalizedHeaderReader(io.BufferedReader):
    """A memory-mappable stream that yields a PLY file's normalized header, then its data."""

    def __init__(self, path: Path) -> None:
        header, data_offset = _read_header(path)
        super().__init__(io.FileIO(path))
        self.seek(data_offset)
        self._header = io.BytesIO(header.encode())

    def read(self, size: int | None = -1) -> bytes:
        return self._header.read(size) or super().read(size)


def _compute_min_row_bytes(declaration: str, is_binary: bool) -> int:
    """Return a lower bound on the bytes per row of the PLY element `declaration`.

    A face has at least 3 vertex indices; other lists may be empty.
    """
    types = []
    for tokens in (line.split() for line in declaration.splitlines()):
        if tokens[:2] == ["property", "list"]:
            min_length = 3 if tokens[-1] in VERTEX_INDEX_PROPERTIES else 0
            types += tokens[2:3] + tokens[3:4] * min_length
        elif tokens[:1] == ["property"]:
            types += tokens[1:2]
    return max(sum(_TYPE_BYTES.get(name, 1) if is_binary else 2 for name in types), 1)


def _normalize_ascii(path: Path, header: str, data_offset: int) -> io.BytesIO:
    """Return the ASCII PLY `path` without blank lines and zero decimals (255.000000 -> 255).

    Some exporters write those decimals for a uchar.
    """
    data = re.sub(rb"(?<=\d)\.0*(?=\s|\Z)", b"", path.read_bytes()[data_offset:])
    lines = (line + b"\n" for line in data.splitlines() if line.strip())
    return io.BytesIO(header.encode() + b"".join(lines))


def _read_fixed_length_ascii(path: Path, header: str, data_offset: int) -> PlyData | None:
    """Parse the ASCII PLY file `path` with NumPy, 20 times as fast as plyfile's loop.

    Return None unless the file is well-formed and all faces are triangles.
    """
    elements = PlyData._parse_header(io.StringIO(header))
    with path.open("rb") as file, io.TextIOWrapper(file, "latin-1") as text:
        file.seek(data_offset)
        lines = filter(str.strip, text)
        try:
            for element in elements:
                element.data = _parse_ascii_rows(element, islice(lines, element.count))
        except (KeyError, ValueError):
            return None
    return elements


def _parse_ascii_rows(element: PlyElement, lines: Iterable[str]) -> np.ndarray:
    fields: list[tuple] = []
    for field in element.properties:
        if isinstance(field, PlyListProperty):
            fields += [(f"{field.name} length", field.len_dtype)]
            fields += [(field.name, field.val_dtype, _TRIANGLE_LIST_LENGTHS[field.name])]
        else:
            fields += [(field.name, field.val_dtype)]
    # Parse every field as a float, because some exporters write 255.000000 for a uchar.
    float_dtype = np.dtype([(name, float, *length) for name, _, *length in fields])
    with warnings.catch_warnings(action="ignore"):
        float_rows = np.loadtxt(lines, float_dtype, comments=None, ndmin=1)
        rows = float_rows.astype(fields)
    for name, dtype, *length in fields:
        is_lossless = dtype.startswith("f") or np.array_equal(rows[name], float_rows[name])
        if not is_lossless or (length and (rows[f"{name} length"] != length).any()):
            raise ValueError(f"property {name} does not match its declared type or list length")
    if len(rows) < element.count:
        raise ValueError(f"expected {element.count} {element.name} rows, got {len(rows)}")
    return rows[[field.name for field in element.properties]]


def _parse_ply(path: Path) -> PlyData:
    header, data_offset = _read_header(path)
    try:
        if re.search(r"\nformat\s+ascii", header):
            elements = _read_fixed_length_ascii(path, header, data_offset)
            return elements or PlyData.read(_normalize_ascii(path, header, data_offset))
        # With known list lengths, plyfile memory-maps the file instead of looping over its rows.
        with suppress(PlyElementParseError), _NormalizedHeaderReader(path) as file:
            return PlyData.read(file, known_list_len={"face": _TRIANGLE_LIST_LENGTHS})
        with _NormalizedHeaderReader(path) as file:
            return PlyData.read(file)
    except (PlyParseError, ValueError, OverflowError) as error:
        cause = "truncated" if "early end" in str(error) else "not a valid PLY file"
        raise InputError(f"{path}: {cause}: {error}") from None
