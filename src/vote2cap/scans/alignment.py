"""Alignment of a scan to the models' canonical frame: metres, z up, and walls along x and y."""

import logging
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from vote2cap.data.normals import estimate_normals
from vote2cap.errors import InputError
from vote2cap.geometry.outliers import is_near_median
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.geometry.up_axis import (
    PARALLEL_COSINE,
    downsample_points,
    estimate_axes_from_vertical,
    estimate_up_axis,
)
from vote2cap.scans.paths import METRES_PER_UNIT, parse_units
from vote2cap.scans.units import HeightProfile, check_extent, estimate_units

log = logging.getLogger(__name__)

_AXES = {f"{sign}{name}": axis * (-1 if sign else 1)
         for name, axis in zip("xyz", np.eye(3)) for sign in ("", "-")}  # fmt: skip
# Normals are estimated at this many points, from neighbours among the larger sample.
_NORMAL_COUNT, _SAMPLE_SIZE = 30_000, 300_000
_NEGLIGIBLE_TILT_COSINE = np.cos(np.radians(4))
# Minimum probabilities to override the default up axis, to keep it, and to keep it without warning.
_OVERRIDE_PROBABILITY, _ACCEPT_PROBABILITY, _NO_WARNING_PROBABILITY = 0.9, 0.5, 0.97
_MAX_COORDINATE_SPACING = 0.02  # metres between adjacent representable coordinates


class CanonicalTransform(NamedTuple):
    """A similarity transform between a file's frame and the canonical frame."""

    origin: np.ndarray  # [3], in the file's frame
    rotation: np.ndarray  # [3, 3]; its rows are the canonical axes in the file's frame
    metres_per_unit: float
    floor_heights: tuple[float, ...] = (0.0,)  # one per storey, in the canonical frame

    def to_canonical_frame(self, xyz: np.ndarray) -> np.ndarray:
        centred = (xyz - self.origin.astype(xyz.dtype)).astype(np.float32)
        return centred @ (self.rotation.T * self.metres_per_unit).astype(np.float32)

    def to_matrix(self) -> np.ndarray:
        """Return `to_canonical_frame` as a homogeneous matrix [4, 4]."""
        linear = self.rotation * self.metres_per_unit
        return np.vstack([np.c_[linear, -linear @ self.origin], [0, 0, 0, 1]])

    def to_file_frame(self, xyz: np.ndarray) -> np.ndarray:
        return xyz @ self.rotation / self.metres_per_unit + self.origin

    def to_file_size_and_heading(self, size: np.ndarray) -> tuple[np.ndarray, float]:
        """Convert a canonical box size [3] to a size and a heading in the file's frame.

        The size is along the file's x, y and z, before the rotation about the up axis by `heading`.
        """
        nearest_axes = self._match_axes()
        horizontal_index = int(np.flatnonzero(nearest_axes != 2)[0])
        file_axis = np.eye(3)[horizontal_index]
        box_axis = self.rotation[nearest_axes[horizontal_index]]
        box_axis = box_axis * np.sign(box_axis @ file_axis)
        heading = np.arctan2(np.cross(file_axis, box_axis) @ self.rotation[2], file_axis @ box_axis)
        return size[nearest_axes] / self.metres_per_unit, float(heading)

    def to_canonical_size(self, size: Sequence[float]) -> np.ndarray:
        """Invert the size conversion of `to_file_size_and_heading`."""
        return np.array(size)[self._match_axes().argsort()] * self.metres_per_unit

    def _match_axes(self) -> np.ndarray:
        """Return the index of the nearest canonical axis for each of the file's axes."""
        orders = np.array([*permutations(range(3))])
        return orders[abs(self.rotation)[orders, range(3)].sum(1).argmax()]


IDENTITY_TRANSFORM = CanonicalTransform(np.zeros(3), np.eye(3), 1.0)


def estimate_alignment(
    xyz: np.ndarray,
    name: object,
    units: str | float | None,
    up: str | None,
    default_up: str = "z",
    checked: bool = True,
    auto_correct: bool = True,
) -> CanonicalTransform:
    """Estimate the transform from the frame of `xyz` [N, 3] to the canonical frame.

    `units` and `up` are estimated if they are None; an ambiguous estimate raises InputError.
    With `auto_correct=False`, so does any estimate other than metres and `default_up`.
    With `checked=False`, both are neither estimated nor validated.
    """
    if not isinstance(up, str | None):
        raise InputError(f'up must be a string, such as "y" or "0,0.8,0.6"; got {up!r}')
    vertical = _parse_direction(up or default_up)
    metres_per_unit = 1.0 if units is None else parse_units(units)
    sample = xyz[np.random.default_rng(0).permutation(len(xyz))[:_SAMPLE_SIZE]].astype(float)
    if checked:
        sample = sample[is_near_median(sample)]
    median = np.median(sample, 0)
    normal_indices = np.arange(min(len(sample), _NORMAL_COUNT))
    normal = estimate_normals(sample - median, normal_indices, workers=-1)
    points, floor_heights = sample[: len(normal)] - median, [0.0]

    if checked:
        _check_precision(sample, metres_per_unit, name)
        corrections = []  # as command-line options
        uniform_points, uniform_normal = downsample_points(points, normal)
        storey = _select_lowest_storey(uniform_points * metres_per_unit, uniform_normal, vertical)
        corrected_up = _estimate_up_correction(
            uniform_points[storey] * metres_per_unit,
            uniform_normal[storey],
            vertical,
            name,
            has_user_up=up is not None,
            correct_small_tilt=auto_correct,
        )
        if corrected_up:
            vertical = _parse_direction(corrected_up)
            corrections.append(f"--up={corrected_up}")
        axes = estimate_axes_from_vertical(vertical, normal)
        profile = HeightProfile.from_points(uniform_points @ axes.T, uniform_normal @ axes.T)
        if units is None and (unit := estimate_units(profile, name)) != "m":
            metres_per_unit = METRES_PER_UNIT[unit]
            corrections.append(f"--units {unit}")
        check_extent(profile, metres_per_unit, name, has_user_units=units is not None)
        floor_heights = profile.find_floors(metres_per_unit)
        if corrections:
            options, extent = " and ".join(corrections), profile.format_extent(metres_per_unit)
            if not auto_correct:
                raise InputError(f"{name}: the estimate is {options}; set units and up")
            log.warning("%s: using the estimated %s; the extent is %s.", name, options, extent)

    rotation = estimate_axes_from_vertical(vertical, normal)
    rotation = _compute_canonical_yaw(points @ rotation.T) @ rotation
    low, high = np.quantile(points @ rotation.T, [0.005, 0.995], axis=0)
    floor_centre = np.append((low + high)[:2] / 2, low[2])
    origin = median + floor_centre @ rotation
    return CanonicalTransform(origin, rotation, metres_per_unit, tuple(floor_heights))


def _select_lowest_storey(
    points: np.ndarray, normal: np.ndarray, expected_up: np.ndarray
) -> np.ndarray | slice:
    """Return a mask of the `points` in the lowest storey, or a full slice for a single storey.

    A building with several storeys is too tall for `estimate_up_axis`, which expects a room.
    """
    for vertical in (expected_up, _AXES["y" if expected_up[2] else "z"]):
        axes = estimate_axes_from_vertical(vertical, normal)
        floors = HeightProfile.from_points(points @ axes.T, normal @ axes.T).find_floors(1)
        if len(floors) > 1:
            heights = points @ vertical
            mask = heights < np.quantile(heights, 0.01) + floors[1] - 0.15
            estimate, probability = estimate_up_axis(points[mask], normal[mask], expected_up)
            if estimate @ vertical > PARALLEL_COSINE and probability > _OVERRIDE_PROBABILITY:
                return mask
    return slice(None)


def _estimate_up_correction(
    points: np.ndarray,
    normal: np.ndarray,
    vertical: np.ndarray,
    name: object,
    has_user_up: bool,
    correct_small_tilt: bool,
) -> str | None:
    """Return the estimated up direction as a value of `--up`, or None to keep `vertical`.

    A direction that the user specified is never overridden.
    """
    estimate, probability = estimate_up_axis(points, normal, vertical)
    cosine, direction = estimate @ vertical, _format_direction(estimate)
    if has_user_up:
        if cosine <= PARALLEL_COSINE and probability > _OVERRIDE_PROBABILITY:
            log.warning("%s: `up` differs from the estimated up axis: %s", name, direction)
        return None
    if probability < (_ACCEPT_PROBABILITY if cosine > 0.9 else _OVERRIDE_PROBABILITY):
        raise InputError(
            f"{name}: cannot determine the up axis; pass --up={direction} (probability "
            f"{probability:.2f}) or the correct direction"
        )
    min_cosine = _NEGLIGIBLE_TILT_COSINE if correct_small_tilt else PARALLEL_COSINE
    if cosine <= min_cosine:
        return direction
    if probability < _NO_WARNING_PROBABILITY:
        log.warning("%s: assuming the up axis %s; pass --up to override.", name, direction)
    return None


def _check_precision(xyz: np.ndarray, metres_per_unit: float, name: object) -> None:
    """Raise InputError if `xyz` lost precision by rounding to float32 far from the origin."""
    max_coordinate = abs(xyz).max()
    spacing = float(np.spacing(np.float32(max_coordinate)))
    is_coarse = (
        spacing * metres_per_unit > _MAX_COORDINATE_SPACING
        and spacing > np.ptp(xyz, axis=0).max() / 2000
    )
    if is_coarse and (xyz.astype(np.float32) == xyz).all():
        raise InputError(
            f"{name}: insufficient precision: at {max_coordinate:,.0f} from the origin, float32 "
            f"rounds to steps of {spacing:g}. Export it as float64, or translated to the origin"
        )


def _parse_direction(text: str) -> np.ndarray:
    """Parse `text`, an axis name ("-z") or a vector ("0,0.8,0.6"), into a unit vector."""
    if (axis := _AXES.get(text.strip().lower().removeprefix("+"))) is not None:
        return axis
    try:
        vector = np.array([float(number) for number in text.split(",")]).reshape(3)
    except ValueError:
        vector = np.zeros(3)
    if not 0 < np.linalg.norm(vector) < np.inf:
        raise InputError(
            f"up must be one of {', '.join(_AXES)}, or a vector such as 0,0.8,0.6; got {text!r}"
        )
    return vector / np.linalg.norm(vector)


def _format_direction(direction: np.ndarray) -> str:
    """Format the unit vector `direction` as an axis name if near an axis, else as "x,y,z"."""
    for name, axis in _AXES.items():
        if axis @ direction > _NEGLIGIBLE_TILT_COSINE:
            return name
    return ",".join(f"{value:.3f}" for value in direction)


def _compute_canonical_yaw(points: np.ndarray) -> np.ndarray:
    """Return the z rotation (k * 90°) that moves the centroid of `points` to the first quadrant.

    This makes the canonical frame independent of the orientation in the file.
    """
    x, y, _ = points.mean(0) - np.quantile(points, [0.01, 0.99], axis=0).mean(0)
    return build_z_rotation(-(np.arctan2(y, x) // (np.pi / 2)) * np.pi / 2)
