"""Resizing of images and their intrinsics to ENet's resolution, and camera matrix readers."""

from pathlib import Path

import numpy as np
from PIL import Image

from vote2cap.errors import InputError
from vote2cap.files import read_text

COLOUR_SIZE, FEATURE_SIZE = (328, 256), (41, 32)  # width, height
# At FEATURE_SIZE. The published weights were trained with these, not with per-scene intrinsics.
SCANNET_INTRINSICS = np.array([[37.01983, 0, 20], [0, 38.5247, 15.5], [0, 0, 1]])


def _compute_crop(size: tuple[int, int], target: tuple[int, int]) -> tuple[int, int]:
    """Return the width after scaling `size` to the height of `target`, and the left offset."""
    width = max(target[1] * size[0] // size[1], 1)
    return width, round((width - target[0]) / 2)


def resize_and_crop(image: Image.Image, target: tuple[int, int]) -> np.ndarray:
    """Scale `image` to the height of `target`, and centre-crop it to the width of `target`.

    Pillow is required: the nearest-neighbour resampling of other libraries selects other pixels.
    """
    width, left = _compute_crop(image.size, target)
    scaled = image.resize((width, target[1]), Image.Resampling.NEAREST)
    return np.asarray(scaled.crop((left, 0, left + target[0], target[1])))


def rescale_intrinsics(intrinsics: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return `intrinsics` [3, 3] after `resize_and_crop` from `size` to FEATURE_SIZE."""
    width, left = _compute_crop(size, FEATURE_SIZE)
    x, y = width / size[0], FEATURE_SIZE[1] / size[1]
    # Integer coordinates are pixel centres, both before and after resizing.
    return np.array([[x, 0, (x - 1) / 2 - left], [0, y, (y - 1) / 2], [0, 0, 1]]) @ intrinsics


def read_matrix(path: Path, sizes: tuple[int, ...]) -> np.ndarray:
    """Read a row-major square matrix from `path`, with a size in `sizes`; -1.#INF becomes NaN."""
    tokens = read_text(path).replace(",", " ").replace(";", " ").split()
    try:
        values = np.array([np.nan if "#" in token else float(token) for token in tokens])
        return values.reshape(-1, {size * size: size for size in sizes}[len(values)])
    except (ValueError, KeyError):
        counts = " or ".join(str(size * size) for size in sizes)
        raise InputError(f"{path}: expected {counts} numbers, with '.' as decimal point") from None


def read_intrinsics(path: Path) -> np.ndarray:
    matrix = read_matrix(path, (3, 4))[:3, :3]
    is_valid = np.isfinite(matrix).all() and np.allclose(matrix[2], [0, 0, 1])
    if not is_valid or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise InputError(
            f"{path}: expected fx 0 cx / 0 fy cy / 0 0 1 (pixels), got {matrix.tolist()}"
        )
    return matrix
