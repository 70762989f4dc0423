"""Parquet tables with a format version in their schema metadata."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vote2cap.errors import InputError
from vote2cap.files import atomic_write, check_format_version

FORMAT = 1
_FORMAT_KEY = b"vote2cap_format"


def write_rows(rows: list[dict[str, Any]], path: Path, schema: pa.Schema | None = None) -> None:
    table = pa.Table.from_pylist(rows, schema)
    with atomic_write(path) as temporary_path:
        pq.write_table(table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)}), temporary_path)


def is_vote2cap_table(path: Path, schema: pa.Schema) -> bool:
    """Return whether `path` has the metadata of `write_rows` and the columns of `schema`."""
    if not path.is_file():
        return False
    try:
        actual = pq.read_schema(path)
    except (OSError, pa.ArrowException):
        return False
    return list(actual.metadata or ()) == [_FORMAT_KEY] and actual.names == schema.names


def read_rows(path: Path, content: bytes | None = None) -> list[dict[str, Any]]:
    """Read a table written by `write_rows`, from `content` if given and otherwise from `path`."""
    try:
        table = pq.ParquetFile(path if content is None else io.BytesIO(content)).read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None
    if (version := (table.schema.metadata or {}).get(_FORMAT_KEY)) is None:
        raise InputError(f"{path}: not a vote2cap table: no {_FORMAT_KEY.decode()} metadata")
    check_format_version(path, int(version), FORMAT)
    return table.to_pylist()
