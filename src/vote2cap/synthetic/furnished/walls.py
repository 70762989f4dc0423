"""The room shell: walls, floor and ceiling."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.synthetic.furnished.surfels import VOXEL_SIZE, Surfels, merge_surfels
from vote2cap.synthetic.simple.furniture import Rng, Span

WALL, SKIRTING, FLOOR, CEILING, OTHER_WALL, RUG = range(6)  # the shell's part indices
_PIXEL_SIZE = 0.02  # metres per pixel of the floor mask


class Pose(NamedTuple):
    x: float = 0
    y: float = 0
    z: float = 0
    heading: float = 0

    def compose(self, x: float = 0, y: float = 0, z: float = 0, yaw: float = 0) -> "Pose":
        """Return this pose after a translation and a `yaw` rotation in its local frame."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        new_x, new_y = self.x + x * cos - y * sin, self.y + x * sin + y * cos
        return Pose(new_x, new_y, self.z + z, self.heading + yaw)

    def transform_surfels(self, surfels: Surfels) -> Surfels:
        """Transform `surfels` from this pose's local frame to its parent frame."""
        rotation = build_z_rotation(self.heading).T.astype(np.float32)
        rotated = Surfels(surfels.xyz @ rotation, surfels.normal @ rotation, surfels.part)
        return rotated.translate(self[:3])


@dataclass(eq=False)
class Wall:
    start: Pose  # x points along the wall, and y into the room
    length: float
    ends_in_corner: tuple[bool, bool] = (False, False)  # per end; False at a protruding edge
    openings: list[tuple[Span, Span]] = field(default_factory=list)  # horizontal, vertical


class Shell:
    def __init__(self, width: float, depth: float, rng: Rng) -> None:
        self.size, self.height = np.array([width, depth]), rng.uniform(2.35, 3.1)
        corners = _sample_floor_polygon(width, depth, rng)
        self.walls = [
            Wall(Pose(x, y, 0, math.atan2(to_y - y, to_x - x)), math.hypot(to_x - x, to_y - y))
            for (x, y), (to_x, to_y) in pairwise([*corners, corners[0]])
        ]
        ring = [self.walls[-1], *self.walls, self.walls[0]]
        for previous, wall, following in zip(ring, ring[1:], ring[2:]):
            angles = np.diff([side.start.heading for side in (previous, wall, following)])
            wall.ends_in_corner = tuple(np.sin(angles) > 0.9)
        floor_mask = Image.new("1", (int(width / _PIXEL_SIZE) + 3, int(depth / _PIXEL_SIZE) + 3))
        polygon = [(x / _PIXEL_SIZE + 1, y / _PIXEL_SIZE + 1) for x, y in corners]
        ImageDraw.Draw(floor_mask).polygon(polygon, 1)
        self._floor_mask = np.array(floor_mask).T
        self.area = self._floor_mask.sum() * _PIXEL_SIZE**2
        self.extra_surfels: list[Surfels] = []  # e.g. the surfaces visible through a doorway

    def contains(self, xy: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the points `xy` [N, 2] that lie inside the floor plan."""
        pixels = (xy / _PIXEL_SIZE + 1).astype(int).clip(0, np.subtract(self._floor_mask.shape, 1))
        return self._floor_mask[pixels[:, 0], pixels[:, 1]]

    def sample_surface(self, with_ceiling: bool, rng: Rng) -> Surfels:
        """Sample surfels on the floor, the walls (less openings) and, optionally, the ceiling."""
        floor = sample_rectangle((0, self.size[0]), (0, self.size[1]), 2, FLOOR)
        floor = floor.select(self.contains(floor.xyz[:, :2]))
        if rng.random() < 0.25:
            half_size, centre = rng.uniform(0.4, 1.3, 2), rng.uniform(0.3, 0.7, 2) * self.size
            floor.part[(abs(floor.xyz[:, :2] - centre) < half_size).all(1)] = RUG
        parts = [floor, *self.extra_surfels]
        if with_ceiling:
            ceiling = floor._replace(part=np.full_like(floor.part, CEILING))
            parts.append(ceiling.translate((0, 0, self.height)))
        skirting = rng.choice([0, 0.1, rng.uniform(0.8, 1.5)], p=[0.35, 0.55, 0.1])
        for wall in self.walls:
            part = OTHER_WALL if rng.random() < 0.12 else WALL
            face = sample_rectangle((0, wall.length), (0, self.height), 1, part)
            x, _, z = face.xyz.T
            face.part[z < skirting] = SKIRTING
            keep = np.ones(len(z), bool)
            for (left, right), (low, high) in wall.openings:
                keep &= (x < left) | (x > right) | (z < low) | (z > high)
            parts.append(wall.start.transform_surfels(face.select(keep)))
        return merge_surfels(parts)


def sample_rectangle(u_span: Span, v_span: Span, normal_axis: int, part: int) -> Surfels:
    """Sample a voxel-aligned rectangle normal to `normal_axis`; the spans are on the other axes."""
    spans = u_span, v_span
    axes = [np.arange(low + VOXEL_SIZE / 2, high, VOXEL_SIZE, dtype="f4") for low, high in spans]
    axes.insert(normal_axis, np.zeros(1, np.float32))
    xyz = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    normal = np.zeros_like(xyz)
    normal[:, normal_axis] = 1
    return Surfels(xyz, normal, np.full(len(xyz), part, np.int32))


def _sample_floor_polygon(width: float, depth: float, rng: Rng) -> list[tuple[float, float]]:
    """Return the floor polygon's corners, anticlockwise.

    It is a rectangle with random notched or chamfered corners, piers and partitions.
    """
    corners, start, is_small = [], Pose(), min(width, depth) < 2.6
    for length, other_length in ((width, depth), (depth, width)) * 2:
        steps, variant = [(0.0, 0.0)], rng.random() * (2 if is_small else 1)
        notch_y, notch_x = rng.uniform(0.06, 0.36, 2) * (other_length, length)
        if variant < 0.16:
            steps = [(0, notch_y), (notch_x, notch_y), (notch_x, 0)]
        elif variant < 0.18:
            steps = [(0, notch_y), (notch_x, 0)]
        if length > 3.5 and rng.random() < 0.15:
            partition = 0.12, 0.25 * other_length
            pier_x, pier_y = partition if rng.random() < 0.4 else rng.uniform(0.15, 0.5, 2)
            left = rng.uniform(0.4, 0.48) * length
            right = left + pier_x
            steps += [(left, 0), (left, pier_y), (right, pier_y), (right, 0)]
        corners += [start.compose(*step)[:2] for step in steps]
        start = start.compose(length, yaw=math.pi / 2)
    return corners
