"""Surfels (oriented surface points), and their sampling from rounded boxes without a mesh."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from vote2cap.synthetic.simple.furniture import Rng, Span

VOXEL_SIZE = 0.04  # metres; a scan has at most one point per voxel
SPACING = 0.7 * VOXEL_SIZE  # small enough to hit every voxel at any surface orientation


class Surfels(NamedTuple):
    xyz: np.ndarray  # float32 [N, 3]
    normal: np.ndarray  # float32 [N, 3], unoriented
    part: np.ndarray  # int32 [N], index into the palette; 0 is the main colour

    def select(self, indices: np.ndarray) -> "Surfels":
        """Return the surfels at `indices`, which may also be a boolean mask."""
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        return Surfels(*(values.take(indices, 0) for values in self))

    def translate(self, offset: np.ndarray | Sequence[float]) -> "Surfels":
        return self._replace(xyz=self.xyz + np.asarray(offset, np.float32))

    def remove_box(self, x: Span, y: Span, z: Span = (-np.inf, np.inf)) -> "Surfels":
        """Return the surfels that lie outside the axis-aligned box `x`, `y`, `z`."""
        low, high = np.transpose([x, y, z])
        return self.select(((self.xyz < low) | (self.xyz > high)).any(1))

    def displace(self, amplitude: float, wavelength: float, rng: Rng) -> "Surfels":
        """Displace the surfels along their normals by smooth noise scaled by `amplitude`."""
        return self.translate(amplitude * self.normal * sample_noise(self.xyz, wavelength, rng))


class Solid(NamedTuple):
    """A box with rounded edges. `rounding` is one radius, or one radius per axis."""

    x: Span
    y: Span
    z: Span
    part: int = 0
    rounding: float | tuple[float, ...] = 0


CYLINDER = (np.inf, np.inf, 0)  # the `rounding` of a vertical cylinder


def make_span(half_size: float, centre: float = 0) -> Span:
    """Return the interval that extends `half_size` to each side of `centre`."""
    return centre - half_size, centre + half_size


def merge_surfels(groups: Iterable[Surfels]) -> Surfels:
    return Surfels(*map(np.concatenate, zip(*groups)))


def sample_solids(*solids: Solid) -> Surfels:
    """Sample surfels on the surfaces of `solids`, about SPACING apart."""
    spans = np.sort(np.array([solid[:3] for solid in solids], float))
    radii = [s.rounding if isinstance(s.rounding, tuple) else [s.rounding] * 3 for s in solids]
    xyz, normal, solid_indices = _sample_lattices(spans, np.array(radii, float))
    return Surfels(xyz, normal, np.array([solid.part for solid in solids], np.int32)[solid_indices])


def sample_noise(xyz: np.ndarray, wavelength: float, rng: Rng, channels: int = 1) -> np.ndarray:
    """Return smooth noise [N, channels] at `xyz`, with a standard deviation of about 1."""
    wave_count = 8
    frequencies = rng.standard_normal((3, wave_count), np.float32) * (3.6 / wavelength)
    waves = np.sin(xyz @ frequencies + 2 * np.pi * rng.random(wave_count, np.float32))
    return waves @ rng.standard_normal((wave_count, channels), np.float32) * (2 / wave_count) ** 0.5


@njit(cache=True, fastmath={"reassoc", "contract", "arcp"})
def _sample_lattices(
    spans: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample a lattice on each box's faces, and project it onto the rounded edges.

    Returns the points [N, 3], their normals [N, 3] and their box indices [N].
    """
    half_sizes, centres = (spans[..., 1] - spans[..., 0]) / 2, spans.sum(2) / 2
    counts = (2 * half_sizes / SPACING).astype(np.int64) + 1
    total = 2 * (counts[:, 0] * (counts[:, 1] + counts[:, 2]) + counts[:, 1] * counts[:, 2]).sum()
    xyz, normal = np.empty((total, 3), np.float32), np.empty((total, 3), np.float32)
    solid_indices, index = np.empty(total, np.int64), 0
    point, outward = np.empty(3), np.empty(3)
    for solid in range(len(spans)):
        half, count = half_sizes[solid], counts[solid]
        radius = np.maximum(np.minimum(radii[solid], half), 1e-4)
        for face in range(6):
            axis, u, v = face % 3, (face + 1) % 3, (face + 2) % 3
            for step in range(count[u] * count[v]):
                point[axis] = half[axis] if face < 3 else -half[axis]
                point[u] = half[u] * ((2 * (step // count[v]) + 1) / count[u] - 1)
                point[v] = half[v] * ((2 * (step % count[v]) + 1) / count[v] - 1)
                for k in range(3):
                    core = min(max(point[k], radius[k] - half[k]), half[k] - radius[k])
                    outward[k], point[k] = (point[k] - core) / radius[k], core
                length = np.sqrt(outward[0] ** 2 + outward[1] ** 2 + outward[2] ** 2) + 1e-9
                for k in range(3):
                    normal[index, k] = outward[k] / length
                    xyz[index, k] = centres[solid, k] + point[k] + radius[k] * normal[index, k]
                solid_indices[index], index = solid, index + 1
    return xyz, normal, solid_indices
