"""Estimation of a scan's units and floor heights from the distribution of its heights."""

import logging
import math
from typing import NamedTuple

import numpy as np

from vote2cap.errors import InputError
from vote2cap.geometry.up_axis import compute_robust_extent
from vote2cap.scans.paths import METRES_PER_UNIT

log = logging.getLogger(__name__)

MAX_EXTENT_METRES = 1000
# Heights in metres. The minimum is low because a scan may not reach the ceiling.
_MIN_ROOM_HEIGHT, _TYPICAL_ROOM_HEIGHT, _MAX_ROOM_HEIGHT = 1.2, 2.4, 3.9
_MAX_HALL_HEIGHT = 12
_MIN_STOREY_HEIGHT, _MAX_STOREY_HEIGHT = 2.2, 4.5  # from one floor to the next
_MAX_FURNITURE_HEIGHT = 1.3  # of tables and seats, including a margin
_BIN_COUNT = 200


class HeightProfile(NamedTuple):
    """Heights in a gravity-aligned scan, in the file's units, relative to its lowest floor."""

    extent: np.ndarray  # [3]
    slab_heights: np.ndarray  # of large horizontal surfaces, such as floors and ceilings
    furniture_height: float  # the median of the horizontal surfaces in between; 0 without any

    @classmethod
    def from_points(cls, points: np.ndarray, normal: np.ndarray) -> "HeightProfile":
        """Compute the profile from `points` [N, 3] of uniform density and their normals."""
        extent = compute_robust_extent(points).clip(1e-9)
        is_horizontal = abs(normal[:, 2]) > 0.9
        heights = (points[:, 2] - np.quantile(points[:, 2], 0.01))[is_horizontal]
        counts = np.histogram(heights / extent[2], _BIN_COUNT + 10, (-0.025, 1.025))[0]
        areas = np.convolve(counts, np.ones(5), "same")
        peaks = _find_peaks(areas, max(areas.max() / 2, 1), min_distance=5)
        furniture = heights[(heights > 0.08 * extent[2]) & (heights < 0.7 * extent[2])]
        furniture_height = (
            float(np.median(furniture)) if len(furniture) > 0.005 * len(points) else 0
        )
        return cls(extent, (peaks - 4.5) / _BIN_COUNT * extent[2], furniture_height)

    def find_floors(self, metres_per_unit: float) -> list[float]:
        """Return each storey's floor height in metres, at the scale `metres_per_unit`."""
        floors, top = [0.0], self.extent[2] * metres_per_unit
        for slab in (self.slab_heights * metres_per_unit).tolist():
            if top - slab > _MIN_ROOM_HEIGHT and slab - floors[-1] > _MIN_STOREY_HEIGHT:
                floors.append(slab)
            elif floors[-1] and slab - floors[-1] < 0.6:
                floors[-1] = slab  # the previous slab was the ceiling below this floor
        return floors if np.diff([*floors, top]).max() < _MAX_STOREY_HEIGHT else [0.0]

    def has_room_size(self, metres_per_unit: float) -> bool:
        """Return whether the extent times `metres_per_unit` fits a room or several storeys."""
        width = np.sqrt(self.extent[:2].prod()) * metres_per_unit
        height = self.extent[2] * metres_per_unit
        if height < 1.5:  # either only the lower part was scanned, or the scale is too small
            if height > _MIN_ROOM_HEIGHT:
                return width > 2.5
            return metres_per_unit == 1 and width > 3.5
        return height < _MAX_ROOM_HEIGHT or len(self.find_floors(metres_per_unit)) > 1

    def has_hall_height(self, metres_per_unit: float) -> bool:
        return _MAX_ROOM_HEIGHT < self.extent[2] * metres_per_unit < _MAX_HALL_HEIGHT

    def format_extent(self, metres_per_unit: float) -> str:
        return " x ".join(f"{side:,.3g}" for side in self.extent * metres_per_unit) + " m"


def _find_peaks(values: np.ndarray, min_height: float, min_distance: int) -> np.ndarray:
    """Return the sorted indices of the interior local maxima (plateau midpoints) of `values`.

    This replaces `scipy.signal.find_peaks`, which takes half a second to import.
    """
    steps = np.diff(values)
    changes = np.flatnonzero(steps)
    maxima = np.flatnonzero((steps[changes[:-1]] > 0) & (steps[changes[1:]] < 0))
    midpoints = (changes[maxima] + 1 + changes[maxima + 1]) // 2
    peaks: list[int] = []
    for index in midpoints[values[midpoints].argsort(kind="stable")[::-1]]:
        if values[index] >= min_height and all(abs(index - peak) >= min_distance for peak in peaks):
            peaks.append(index)
    return np.sort(peaks)


def estimate_units(profile: HeightProfile, name: object) -> str:
    """Return the key of METRES_PER_UNIT that gives `profile` a plausible extent, preferring "m".

    Raises InputError if no unit or several units are plausible.
    """
    if profile.has_room_size(1):
        return "m"
    extent = profile.format_extent(1)
    if profile.has_hall_height(1) and profile.furniture_height < _MAX_FURNITURE_HEIGHT:
        log.warning("%s: assuming a hall of %s; pass --units to override.", name, extent)
        return "m"
    log_errors = {
        unit: abs(math.log(profile.extent[2] * metres_per_unit / _TYPICAL_ROOM_HEIGHT))
        for unit, metres_per_unit in METRES_PER_UNIT.items()
        if profile.has_room_size(metres_per_unit)
    }
    units = [unit for unit, error in log_errors.items() if error < min(log_errors.values()) + 0.35]
    if len(units) == 1:
        return units[0]
    options = " or ".join(f"--units {unit}" for unit in units)
    hint = options or "the metres per unit, as in --units 2.5"
    raise InputError(
        f"{name}: the extent in metres, {extent}, is implausible for a room; pass {hint} "
        "(--units m if the extent is correct)"
    )


def check_extent(
    profile: HeightProfile, metres_per_unit: float, name: object, has_user_units: bool
) -> None:
    """Raise InputError if the scaled extent of `profile` exceeds MAX_EXTENT_METRES.

    With `has_user_units`, also log a warning if the extent is implausible for a room or a hall.
    """
    prefix = f"{name}: the scaled extent is {profile.format_extent(metres_per_unit)}"
    if profile.extent.max() * metres_per_unit > MAX_EXTENT_METRES:
        raise InputError(f"{prefix}, over the limit of {MAX_EXTENT_METRES:,} m; check `units`")
    if has_user_units and not (
        profile.has_hall_height(metres_per_unit) or profile.has_room_size(metres_per_unit)
    ):
        log.warning(
            "%s, implausible for a room; check `units` (%g m each)", prefix, metres_per_unit
        )
