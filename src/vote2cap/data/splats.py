"""Readers for Gaussian splats: INRIA PLY files, .splat files and SceneSplat arrays."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from plyfile import PlyElement

from vote2cap.data.mesh import NO_TRIANGLES, Mesh
from vote2cap.data.ply import MAX_BYTES, get_columns
from vote2cap.errors import InputError
from vote2cap.files import check_file

SH_C0 = 0.5 / np.sqrt(np.pi)  # the spherical harmonic of degree 0
_MIN_OPACITY = 0.1
_MAX_FLAT_RATIO = 0.2  # of a flat splat's smallest scale to its middle one
_THICKNESS_RATIO_2D = 1e-3
_RECORD = np.dtype([("xyz", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])


class Splats(NamedTuple):
    xyz: np.ndarray  # [N, 3]
    rgb: np.ndarray  # uint8 [N, 3]
    opacity: np.ndarray  # [N], 0..1
    scale: np.ndarray  # [N, 3], standard deviations along the splat's local axes
    rotation: np.ndarray  # [N, 4], unit quaternions w, x, y, z with w >= 0
    normal: np.ndarray | None = None

    def select(self, indices: np.ndarray) -> "Splats":
        return Splats(*(None if array is None else array[indices] for array in self))  # type: ignore[arg-type]

    def select_visible(self) -> "Splats":
        """Return the splats that have finite positions and an opacity of at least _MIN_OPACITY."""
        return self.select((self.opacity >= _MIN_OPACITY) & np.isfinite(self.xyz).all(1))

    def to_point_cloud(self) -> Mesh:
        return Mesh(self.xyz, self.rgb, self.normal, NO_TRIANGLES, self.compute_flat_axis())

    def compute_flat_axis(self) -> np.ndarray:
        """Return the shortest axis [N, 3] of each flat splat, and zeros for the others."""
        from scipy.spatial.transform import Rotation

        smallest, middle, _ = np.sort(self.scale, 1).T
        is_flat = smallest < _MAX_FLAT_RATIO * middle
        axis = np.where(is_flat[:, None], np.eye(3)[self.scale.argmin(1)], 0)
        return Rotation.from_quat(self.rotation, scalar_first=True).apply(axis).astype(np.float32)


def parse_splats(vertex: PlyElement, path: Path) -> Splats | None:
    """Parse the `vertex` element of an INRIA PLY; return None if it has no splat properties."""
    if get_columns(vertex, "packed_position") is not None:
        raise InputError(f"{path}: compressed splats are not supported; export an uncompressed PLY")
    if (colour := get_columns(vertex, "f_dc_0", "f_dc_1", "f_dc_2")) is None:
        return None

    def get_required_columns(*names: str) -> np.ndarray:
        if (values := get_columns(vertex, *names)) is None:
            raise InputError(f"{path}: missing splat properties: expected {', '.join(names)}")
        return values

    rgb = (255 * (0.5 + SH_C0 * np.nan_to_num(colour).clip(-2, 2))).clip(0, 255)
    is_2d = get_columns(vertex, "scale_2") is None  # 2D splats have no thickness
    log_scale = get_required_columns("scale_0", "scale_1", "scale_1" if is_2d else "scale_2")
    scale = np.exp(log_scale.clip(max=20))
    if is_2d:
        scale[:, 2] *= _THICKNESS_RATIO_2D
    return Splats(
        get_required_columns("x", "y", "z"),
        rgb.astype(np.uint8),
        (1 + np.tanh(get_required_columns("opacity")[:, 0] / 2)) / 2,  # an overflow-safe sigmoid
        scale,
        _normalize_quaternions(get_required_columns("rot_0", "rot_1", "rot_2", "rot_3")),
    )


def read_splat(path: Path) -> Splats:
    """Read the Gaussians in `path`, a binary .splat file as used by web viewers."""
    if path.stat().st_size % _RECORD.itemsize:
        raise InputError(f"{path}: truncated: size is not a multiple of {_RECORD.itemsize} bytes")
    records = np.fromfile(path, _RECORD)
    rgba, rotation = records["rgba"], _normalize_quaternions(records["quat"] - 128.0)
    return Splats(records["xyz"], rgba[:, :3], rgba[:, 3] / 255, records["scale"], rotation)


def read_scenesplat(directory: Path) -> Splats:
    xyz = read_npy(directory / "coord.npy")

    def read_property(name: str, *shape: int) -> np.ndarray:
        path = directory / f"{name}.npy"
        values = read_npy(path)
        if values.size != len(xyz) * np.prod(shape, dtype=int):
            raise InputError(f"{path}: expected shape {(len(xyz), *shape)}, got {values.shape}")
        return values.reshape(len(xyz), *shape)

    return Splats(
        read_property("coord", 3),
        read_property("color", 3).clip(0, 255).astype(np.uint8),
        read_property("opacity"),
        read_property("scale", 3),
        _normalize_quaternions(read_property("quat", 4)),
        read_property("normal", 3) if (directory / "normal.npy").exists() else None,
    )


def read_npy(path: Path, records: bool = False) -> np.ndarray:
    """Memory-map the numeric .npy file `path`; `records` also permits a structured dtype."""
    check_file(path, MAX_BYTES)
    try:  # memory-mapping rejects pickles, and shapes that exceed the file size
        values = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a NumPy array of numbers, or truncated ({error})") from None
    if not (values.dtype.kind in "fiu" or (records and values.dtype.names)) or not values.ndim:
        raise InputError(f"{path}: expected a numeric array, got {values.ndim}-D {values.dtype}")
    return np.asarray(values)


def _normalize_quaternions(values: np.ndarray) -> np.ndarray:
    """Scale `values` [N, 4] to unit norm with w >= 0; degenerate rows become the identity."""
    norm = np.linalg.norm(values, axis=1, keepdims=True)
    unit = np.where(np.isfinite(norm) & (norm > 1e-12), values / norm.clip(1e-12), [1, 0, 0, 0])
    return np.where(unit[:, :1] < 0, -unit, unit)
