"""Reader of .sens RGB-D streams, as specified by SensReader in github.com/ScanNet/ScanNet."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from vote2cap.errors import InputError
from vote2cap.files import check_file

MAX_BYTES = 2**40
MAX_PIXELS = 50_000_000
VERSION = 4
RAW, ZLIB_DEPTH, JPEG_COLOUR = 0, 1, 2
PREAMBLE = struct.Struct("<IQ")  # the version, and the length of the sensor's name
HEADER = struct.Struct("<256x2i4IfQ")  # after four calibration matrices
FRAME = struct.Struct("<16f16x2Q")  # pose, two timestamps, and the colour and depth byte counts


class Header(NamedTuple):
    colour_compression: int
    depth_compression: int
    colour_width: int
    colour_height: int
    depth_width: int
    depth_height: int
    units_per_metre: float
    frame_count: int


class Packet(NamedTuple):
    frame: int  # its index in the stream
    pose: list[float]
    colour: bytes
    depth: bytes


def read_header(path: Path) -> Header:
    check_file(path, MAX_BYTES)
    with path.open("rb") as stream:
        return _parse_header(stream, path)


def read_packets(path: Path, step: int) -> Iterator[Packet]:
    """Yield every `step`-th frame of the .sens file `path`, without decompressing it."""
    file_size = path.stat().st_size
    with path.open("rb") as stream:
        header = _parse_header(stream, path)
        max_bytes = 8 * max(header.colour_width * header.colour_height, 2**16)
        max_bytes += 8 * header.depth_width * header.depth_height
        for index in range(header.frame_count):
            *pose, colour_bytes, depth_bytes = _read_struct(FRAME, stream, path)
            if stream.tell() + colour_bytes + depth_bytes > file_size:
                raise InputError(f"{path}: truncated in frame {index} of {header.frame_count}")
            if colour_bytes + depth_bytes > max_bytes:
                raise InputError(f"{path}: corrupted: frame {index} exceeds {max_bytes:,} bytes")
            if index % step:
                stream.seek(colour_bytes + depth_bytes, os.SEEK_CUR)
            else:
                yield Packet(index, pose, stream.read(colour_bytes), stream.read(depth_bytes))


def _read_struct(layout: struct.Struct, stream: BinaryIO, path: Path) -> tuple:
    data = stream.read(layout.size)
    if len(data) < layout.size:
        raise InputError(f"{path}: truncated after {path.stat().st_size:,} bytes")
    return layout.unpack(data)


def _parse_header(stream: BinaryIO, path: Path) -> Header:
    version, name_bytes = _read_struct(PREAMBLE, stream, path)
    if version != VERSION or name_bytes > 2**16:
        raise InputError(
            f"{path}: not a .sens file of version {VERSION} ({version=}, {name_bytes=})"
        )
    stream.seek(name_bytes, os.SEEK_CUR)
    header = Header(*_read_struct(HEADER, stream, path))
    if header.frame_count * FRAME.size > path.stat().st_size:
        raise InputError(f"{path}: truncated: the header declares {header.frame_count:,} frames")
    pixels = header.colour_width * header.colour_height, header.depth_width * header.depth_height
    if not (0 < min(pixels) <= max(pixels) <= MAX_PIXELS and header.units_per_metre > 0):
        raise InputError(
            f"{path}: expected units_per_metre > 0 and 1 to {MAX_PIXELS:,} pixels, got {header}"
        )
    if header.depth_compression not in (RAW, ZLIB_DEPTH):
        raise InputError(f"{path}: depth compression {header.depth_compression} is not raw or zlib")
    return header
