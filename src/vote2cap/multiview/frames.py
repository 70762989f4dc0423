"""Streaming reader of posed RGB-D frames, resized to ENet's resolution."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from vote2cap.errors import InputError
from vote2cap.files import check_file
from vote2cap.multiview import sens
from vote2cap.multiview.camera import (
    COLOUR_SIZE,
    FEATURE_SIZE,
    SCANNET_INTRINSICS,
    read_intrinsics,
    read_matrix,
    rescale_intrinsics,
    resize_and_crop,
)
from vote2cap.multiview.layout import FrameSource, find_frames, list_exported_files

_MAX_IMAGE_BYTES = 2**28
_RawFrame = tuple[np.ndarray, Image.Image, Image.Image, float]  # pose, RGB, depth, units per metre


class Frame(NamedTuple):
    colour: np.ndarray  # uint8 [256, 328, 3]
    depth: np.ndarray  # float32 [32, 41], metres
    camera: np.ndarray  # [3, 4], projects raw mesh coordinates to (column * z, row * z, z)


@dataclass(frozen=True)
class FrameReader:
    """An iterable of a scene's frames; it yields None if pose, depth or colour is missing."""

    source: Path  # a directory or a .sens file, as returned by `find_frames`
    step: int = 20
    intrinsics: Path | None = None

    @classmethod
    def from_source(cls, source: FrameSource, scene: str) -> "FrameReader":
        return cls(find_frames(source.root, scene), source.step, source.get_intrinsics_path(scene))

    def __iter__(self) -> Iterator[Frame | None]:
        intrinsics = read_intrinsics(self.intrinsics) if self.intrinsics else None
        for raw_frame in (
            self._read_exported_frames() if self.source.is_dir() else self._read_sens()
        ):
            if raw_frame is None:
                yield None
                continue
            pose, colour, depth, units_per_metre = raw_frame
            if intrinsics is None:
                camera_matrix = SCANNET_INTRINSICS
            else:
                camera_matrix = rescale_intrinsics(intrinsics, depth.size)
            resized_depth = resize_and_crop(depth, FEATURE_SIZE).astype(np.float32)
            metres = resized_depth / np.float32(units_per_metre)
            projection = camera_matrix @ np.linalg.inv(pose)[:3]
            frame = Frame(resize_and_crop(colour, COLOUR_SIZE), metres, projection)
            yield frame if metres.any() else None

    def _read_exported_frames(self) -> Iterator[_RawFrame | None]:
        for files in list_exported_files(self.source):
            paths = {key: Path(file) for key, file in files.items() if Path(file).stat().st_size}
            pose = read_matrix(paths["pose"], (4,)) if len(paths) == 3 else None
            if pose is None or not _is_valid_pose(pose, paths["pose"]):
                yield None
                continue
            depth = _read_image(paths["depth"])
            if not depth.mode.startswith("I"):
                raise InputError(f"{paths['depth']}: depth must be 16-bit (mm), got {depth.mode=}")
            yield pose, _to_rgb(_read_image(paths["color"])), depth, 1000

    def _read_sens(self) -> Iterator[_RawFrame | None]:
        header = sens.read_header(self.source)
        for packet in sens.read_packets(self.source, self.step):
            pose, location = np.reshape(packet.pose, (4, 4)), f"{self.source}, frame {packet.frame}"
            if not (packet.colour and packet.depth and _is_valid_pose(pose, location)):
                yield None
                continue
            try:
                size, data = (header.depth_width, header.depth_height), packet.depth
                if header.depth_compression == sens.ZLIB_DEPTH:
                    data = zlib.decompressobj().decompress(data, 2 * size[0] * size[1])
                depth = Image.frombytes("I;16", size, data)
                if header.colour_compression == sens.RAW:
                    size = header.colour_width, header.colour_height
                    colour = Image.frombytes("RGB", size, packet.colour)
                else:
                    colour = _decode_image(packet.colour)
            except (zlib.error, ValueError, OSError) as error:
                raise InputError(f"{location}: corrupted: {error}") from None
            yield pose, _to_rgb(colour), depth, header.units_per_metre


def _is_valid_pose(pose: np.ndarray, location: object) -> bool:
    """Return False for a non-finite or singular `pose`; raise InputError if it is not affine."""
    if not (np.isfinite(pose).all() and abs(np.linalg.det(pose)) > 1e-9):
        return False
    if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-4):
        raise InputError(f"{location}: a row-major pose must end in 0 0 0 1, not {pose[3]}")
    return True


def _to_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def _decode_image(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "PPM"))
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        raise ValueError("not a JPEG or PNG image, or over Pillow's pixel limit") from None
    if image.width * image.height > sens.MAX_PIXELS:
        raise ValueError(f"image size {image.size} exceeds {sens.MAX_PIXELS:,} pixels")
    image.load()
    return image


def _read_image(path: Path) -> Image.Image:
    check_file(path, _MAX_IMAGE_BYTES)
    try:
        return _decode_image(path.read_bytes())
    except (ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
