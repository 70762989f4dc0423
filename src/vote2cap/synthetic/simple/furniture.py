"""Furniture built from cuboids.

Each builder takes the half width `x`, the half depth `y` and the `height`, in metres. Its item
has its base at z = 0, is centred on x and y, and faces +y.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

Rng = np.random.Generator
Span = tuple[float, float]


class Cuboid(NamedTuple):
    x: Span
    y: Span
    z: Span
    tinted: bool = True  # if True it has the item's colour, otherwise a random colour


def _build_legs(x: float, y: float, height: float, thickness: float) -> list[Cuboid]:
    return [
        Cuboid(xs, ys, (0, height))
        for xs in ((-x, thickness - x), (x - thickness, x))
        for ys in ((-y, thickness - y), (y - thickness, y))
    ]


def _build_sides(x: float, y: float, z: Span, thickness: float) -> list[Cuboid]:
    return [Cuboid((-x, thickness - x), (-y, y), z), Cuboid((x - thickness, x), (-y, y), z)]


def _build_open_box(x: float, y: float, height: float, thickness: float) -> list[Cuboid]:
    inner = thickness - x, x - thickness
    ends = [Cuboid(inner, ys, (0, height)) for ys in ((-y, thickness - y), (y - thickness, y))]
    bottom = Cuboid(inner, (thickness - y, y - thickness), (0, thickness))
    return [*_build_sides(x, y, (0, height), thickness), *ends, bottom]


def _build_chair(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    seat = rng.uniform(0.4, 0.5)
    arms = _build_sides(x, y, (seat + 0.16, seat + 0.21), 0.05) if rng.random() < 0.4 else []
    back = Cuboid((-x, x), (-y, 0.06 - y), (seat, height))
    board = Cuboid((-x, x), (-y, y), (seat - 0.06, seat))
    return [*_build_legs(x, y, seat - 0.06, 0.04), board, back, *arms]


def _build_table(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    top = Cuboid((-x, x), (-y, y), (height - 0.05, height))
    if rng.random() < 0.3:
        foot = Cuboid((-x / 2, x / 2), (-y / 2, y / 2), (0, 0.04))
        return [top, foot, Cuboid((-0.06, 0.06), (-0.06, 0.06), (0.04, height - 0.05))]
    return [top, *_build_legs(x - 0.04, y - 0.04, height - 0.05, 0.06)]


def _build_desk(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    support = 0, height - 0.04
    drawers = (x - 0.42, x - 0.04) if rng.random() < 0.5 else (0.04 - x, 0.42 - x)
    top = Cuboid((-x, x), (-y, y), (support[1], height))
    return [top, *_build_sides(x, y, support, 0.04), Cuboid(drawers, (-y, y), (0.1, support[1]))]


def _build_sofa(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    seat, arm = rng.uniform(0.38, 0.48), rng.uniform(0.12, 0.22)
    inner = arm - x, x - arm
    back = Cuboid(inner, (-y, 0.22 - y), (0, height))
    base = Cuboid(inner, (0.22 - y, y), (0, seat))
    return [back, base, *_build_sides(x, y, (0, seat + 0.18), arm)]


def _build_bed(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    top = rng.uniform(0.42, 0.6)
    frame = Cuboid((-x, x), (0.07 - y, y), (0, top - 0.22), tinted=False)
    mattress = Cuboid((0.03 - x, x - 0.03), (0.07 - y, y - 0.03), (top - 0.22, top))
    pillow = Cuboid((-0.7 * x, 0.7 * x), (0.12 - y, 0.48 - y), (top, top + 0.12), tinted=False)
    return [Cuboid((-x, x), (-y, 0.07 - y), (0, height)), frame, mattress, pillow]


def _build_cabinet(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    edges = np.linspace(-x, x, rng.integers(2, 4) + 1)
    doors = [
        Cuboid((left + 0.02, right - 0.02), (y - 0.03, y), (0.1, height - 0.04))
        for left, right in pairwise(edges)
    ]
    return [Cuboid((-x, x), (-y, y - 0.03), (0, height)), *doors]


def _build_bookshelf(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    cuboids = [*_build_sides(x, y, (0, height), 0.03), Cuboid((-x, x), (-y, 0.02 - y), (0, height))]
    for level in np.linspace(0.03, height, round(height / rng.uniform(0.36, 0.5)) + 1):
        cuboids.append(Cuboid((0.03 - x, x - 0.03), (-y, y), (level - 0.03, level)))
        if level < height and rng.random() < 0.6:
            left = rng.uniform(0.04 - x, 0)
            books = left, left + rng.uniform(0.4, 0.9) * x
            cuboids.append(Cuboid(books, (-y, y - 0.06), (level, level + 0.22), tinted=False))
    return cuboids


def _build_refrigerator(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    split = height * rng.uniform(0.55, 0.72)
    doors = [
        Cuboid((-x, x), (y - 0.1, y - 0.04), z) for z in ((0.06, split), (split + 0.03, height))
    ]
    handle = Cuboid((x - 0.1, x - 0.06), (y - 0.04, y), (split - 0.35, split + 0.3), tinted=False)
    return [Cuboid((-x, x), (-y, y - 0.1), (0, height)), *doors, handle]


def _build_toilet(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    seat = rng.uniform(0.38, 0.45)
    foot = Cuboid((-0.55 * x, 0.55 * x), (0.1 - y, y - 0.12), (0, seat - 0.16))
    bowl = Cuboid((-0.85 * x, 0.85 * x), (0.2 - y, y), (seat - 0.16, seat))
    return [foot, bowl, Cuboid((-x, x), (-y, 0.2 - y), (seat - 0.1, height))]


def _build_bathtub(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    return _build_open_box(x, y, height, rng.uniform(0.07, 0.11))


def _build_counter(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    body = Cuboid((0.03 - x, x - 0.03), (-y, y - rng.uniform(0.04, 0.12)), (0, height - 0.05))
    return [body, Cuboid((-x, x), (-y, y), (height - 0.05, height))]


def _build_trash_can(x: float, y: float, height: float, rng: Rng) -> list[Cuboid]:
    lid = [Cuboid((-x, x), (-y, y), (height - 0.03, height))] if rng.random() < 0.4 else []
    return [*_build_open_box(x, y, height, 0.02), *lid]


class FurnitureType(NamedTuple):
    nyu40: int
    build: Callable[[float, float, float, Rng], list[Cuboid]]
    width: Span
    depth: Span
    height: Span
    frequency: float  # relative sampling weight
    wall_probability: float  # of being placed with its back against a wall


# Columns: the fields of FurnitureType.
_TYPE_TABLE = {
    "chair": (5, _build_chair, (0.44, 0.62), (0.46, 0.62), (0.78, 1.1), 2.5, 0.25),
    "table": (7, _build_table, (0.8, 1.7), (0.65, 1.0), (0.45, 0.8), 1.5, 0.2),
    "desk": (14, _build_desk, (1.1, 1.7), (0.55, 0.8), (0.7, 0.8), 1.0, 0.85),
    "sofa": (6, _build_sofa, (1.4, 2.3), (0.8, 1.0), (0.72, 0.95), 1.0, 0.75),
    "bed": (4, _build_bed, (0.95, 1.7), (1.9, 2.15), (0.8, 1.2), 1.0, 1.0),
    "cabinet": (3, _build_cabinet, (0.6, 1.4), (0.4, 0.6), (0.7, 1.9), 1.3, 1.0),
    "bookshelf": (10, _build_bookshelf, (0.7, 1.4), (0.3, 0.42), (1.2, 2.0), 1.0, 1.0),
    "refrigerator": (24, _build_refrigerator, (0.58, 0.9), (0.62, 0.8), (1.45, 1.9), 0.8, 1.0),
    "toilet": (33, _build_toilet, (0.4, 0.52), (0.64, 0.78), (0.72, 0.86), 0.8, 1.0),
    "bathtub": (36, _build_bathtub, (1.4, 1.8), (0.7, 0.85), (0.48, 0.62), 0.8, 1.0),
    "counter": (12, _build_counter, (1.4, 2.4), (0.58, 0.7), (0.86, 1.02), 0.8, 0.8),
    "trash can": (39, _build_trash_can, (0.3, 0.48), (0.3, 0.45), (0.4, 0.75), 1.0, 0.6),
}
FURNITURE_TYPES = {label: FurnitureType(*fields) for label, fields in _TYPE_TABLE.items()}

COLOURS = {
    "red": (178, 48, 44), "green": (62, 132, 70), "blue": (52, 84, 168),
    "yellow": (212, 186, 62), "white": (228, 226, 220), "black": (38, 38, 42),
    "gray": (128, 130, 132), "brown": (116, 76, 46),
}  # fmt: skip
