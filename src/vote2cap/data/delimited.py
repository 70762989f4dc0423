"""CSV and TSV parsing that accepts both ScanNet's files and spreadsheet exports of them."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from vote2cap.errors import InputError
from vote2cap.files import read_text

_MAX_HEADER_LINE = 20


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and cells of each row of `path`, keyed by lowercase column name.

    The header is the first line that contains all of `columns`; it also determines the delimiter.
    """
    lines = io.StringIO(read_text(path)).readlines()
    header_line, delimiter, names = _find_header(lines, columns, path)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, strict=True)
    last_line = header_line
    try:
        for row in reader:
            line_number, last_line = last_line + 1, header_line + reader.line_num
            cells = [cell.strip() for cell in row]
            if not any(cells) or _normalize_column_names(row) == names:
                continue
            if any(cells[len(names) :]):
                raise InputError(
                    f"{path}, line {line_number}: {len(cells)} cells, but the header has "
                    f"{len(names)} columns; quote cells that contain the delimiter {delimiter!r}"
                )
            yield line_number, dict(zip(names, cells + [""] * len(names)))
    except csv.Error as error:
        raise InputError(f"{path}, line {last_line + 1}: {error}; check the quotes") from None


def parse_integer(value: object, name: str) -> int:
    """Parse `value` (7, "7" or "7.0") as a non-negative integer; `name` labels it in errors."""
    digits, _, decimals = str(value).strip().replace(",", ".").partition(".")
    if not digits.isdecimal() or len(digits) > 9 or decimals not in ("", "0", "00"):
        raise InputError(f"{name} must be an integer from 0 to 999,999,999, not {value!r}")
    return int(digits)


def _normalize_column_names(row: list[str]) -> list[str]:
    return ["_".join(name.lower().split()) for name in row]


def _find_header(
    lines: list[str], columns: Sequence[str], path: Path
) -> tuple[int, str, list[str]]:
    """Return the 1-based line number, delimiter and column names of the header in `lines`."""
    shortest_missing = list(columns)
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in "\t,;|":
            names = _normalize_column_names([c.strip().strip('"') for c in line.split(delimiter)])
            missing = [column for column in columns if column not in names]
            if not missing:
                if duplicates := [column for column in columns if names.count(column) > 1]:
                    raise InputError(f"{path}: duplicate column {duplicates[0]} in the header")
                return line_number, delimiter, names
            shortest_missing = min(shortest_missing, missing, key=len)
    raise InputError(f"{path}: no header line with the column {', '.join(shortest_missing)}")
