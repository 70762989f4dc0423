"""Procedural seats, beds and tables.

Each builder takes the half width `x`, the half depth `y` and the `height`, in metres. Its item
has its base at z = 0, is centred on x and y, and faces +y.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from vote2cap.synthetic.furnished.surfels import (
    CYLINDER,
    Solid,
    Surfels,
    make_span,
    merge_surfels,
    sample_solids,
)
from vote2cap.synthetic.simple.furniture import FURNITURE_TYPES, Rng

Builder = Callable[[float, float, float, Rng], Surfels]


def wrap_cuboid_builder(label: str) -> Builder:
    """Return a surfel builder for the simple rooms' furniture type `label`."""

    def build_surfels(x: float, y: float, height: float, rng: Rng) -> Surfels:
        blocks, rounding = FURNITURE_TYPES[label].build(x, y, height, rng), rng.uniform(0, 0.04)
        parts = (0 if block.tinted else 1 + n for n, block in enumerate(blocks))
        return sample_solids(*(Solid(*b[:3], part, rounding) for b, part in zip(blocks, parts)))

    return build_surfels


def build_legs(x: float, y: float, height: float, thickness: float) -> list[Solid]:
    half = thickness / 2
    centres = [(a * (x - half), b * (y - half)) for a in (-1, 1) for b in (-1, 1)]
    return [Solid(make_span(half, a), make_span(half, b), (0, height), 1) for a, b in centres]


def _shear_backrest(surfels: Surfels, min_z: float, slope: float) -> Surfels:
    """Shear the surfels above `min_z` backwards, by `slope` per metre of height."""
    return surfels.translate(np.outer((surfels.xyz[:, 2] - min_z).clip(0), (0, -slope, 0)))


def _build_arms(x: float, y: float, seat: float, rng: Rng) -> list[Solid]:
    top, posts = seat + rng.uniform(0.17, 0.25), make_span(0.02, rng.uniform(0, 0.5) * y)
    solids = []
    for side in (make_span(0.025, x - 0.025), make_span(0.025, 0.025 - x)):
        solids.append(Solid(side, (-0.7 * y, 0.55 * y), (top - 0.03, top), 1))
        solids.append(Solid(side, posts, (seat - 0.05, top), 1))
    return solids


def build_chair(x: float, y: float, height: float, rng: Rng) -> Surfels:
    seat, padding, back = rng.uniform(0.42, 0.5), rng.uniform(0.025, 0.09), 0.08 - y
    rounding, gap = (rng.uniform(0, 0.15), 0.03, rng.uniform(0, 0.12)), rng.uniform(-0.1, 0.24)
    x_span, posts = make_span(x - 0.02), [make_span(0.015, side * (x - 0.05)) for side in (-1, 1)]
    solids = [
        Solid(x_span, (back, y), (seat - padding, seat), 0, (0.1, 0.1, 0.02)),
        Solid(x_span, make_span(padding / 2, back), (seat + max(gap, 0), height), 0, rounding),
        *(Solid(post, make_span(0.015, back), (seat, height - 0.1), 1) for post in posts),
        *build_legs(x, y - 0.03, seat - padding, rng.uniform(0.02, 0.045)),
        *(_build_arms(x, y, seat, rng) if rng.random() < 0.35 else ()),
    ]
    return _shear_backrest(sample_solids(*solids), seat, rng.uniform(0.05, 0.25))


def build_office_chair(x: float, y: float, height: float, rng: Rng) -> Surfels:
    seat, x_span, back = rng.uniform(0.44, 0.56), make_span(x - 0.06), 0.12 - y
    rounding = rng.uniform(0.04, 0.2), 0.04, rng.uniform(0.04, 0.2)
    solids = [
        Solid(make_span(x), make_span(0.025), (0.04, 0.1), 1),
        Solid(make_span(0.025), make_span(y), (0.04, 0.1), 1),
        Solid(make_span(0.03), make_span(0.03), (0.1, seat - 0.08), 1),
        Solid(x_span, (back, y - 0.04), (seat - 0.09, seat), 0, (0.12, 0.12, 0.04)),
        Solid(make_span(0.04), make_span(0.02, back - 0.03), (seat - 0.1, seat + 0.3), 1),
        Solid(x_span, make_span(0.035, back), (seat + rng.uniform(0, 0.14), height), 0, rounding),
        *(_build_arms(x, y, seat, rng) if rng.random() < 0.7 else ()),
    ]
    surfels = _shear_backrest(sample_solids(*solids), seat, rng.uniform(0.05, 0.25))
    is_backrest = surfels.xyz[:, 2] > seat + 0.05
    curvature = np.where(is_backrest, surfels.xyz[:, 0] ** 2, 0) * rng.uniform(0, 1.2)
    return surfels.translate(np.outer(curvature, (0, 1, 0)))


def build_sofa(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a sofa of half width `x`; armchairs use the same builder."""
    seat, foot, radius = rng.uniform(0.38, 0.48), rng.uniform(0.02, 0.2), rng.uniform(0.03, 0.1)
    arm = rng.uniform(0.05, min(0.24, x / 2.5))
    if rng.random() >= 0.88:
        arm = 0
    back = rng.uniform(0.1, 0.2)
    arm_top = min(seat + rng.uniform(0.1, 0.35), height)
    solids = [
        *build_legs(x - 0.03, y - 0.03, foot, 0.05),
        Solid(make_span(x), (-y, y - 0.03), (foot, seat - 0.1), 0, 0.02),
        Solid(make_span(x - arm / 2), (-y, back - y), (foot, height - 0.04), 0, radius),
    ]
    if arm:
        arm_spans = [make_span(arm / 2, side * (x - arm / 2)) for side in (-1, 1)]
        solids += [Solid(span, make_span(y), (foot, arm_top), 0, radius) for span in arm_spans]
    padding = rng.uniform(0.03, 0.2)
    for cushion in pairwise(np.linspace(arm - x, x - arm, max(round(x / 0.36), 1) + 1)):
        solids.append(Solid(cushion, (back - y, y), (seat - 0.14, seat), 0, radius))
        solids.append(Solid(cushion, (0.05 - y, back + padding - y), (seat, height), 0, radius))
    return sample_solids(*solids).displace(rng.uniform(0, 0.012), 0.4, rng)


def build_corner_sofa(x: float, y: float, height: float, rng: Rng) -> Surfels:
    seat_y = rng.uniform(0.42, 0.5)
    main = build_sofa(x, seat_y, height, rng).translate((0, seat_y - y, 0))
    main = main.remove_box((x - 0.3, x + 1), (0.3 - y, y), (0.48, 2))
    if rng.random() < 0.4:
        chaise = Solid((x - 2 * seat_y, x), (seat_y - y, y), (0.05, 0.44), 0, 0.06)
        return merge_surfels([main, sample_solids(chaise)])
    wing = build_sofa(y, seat_y, height, rng)
    wing = wing.remove_box((-y - 1, 0.3 - y), (0.3 - seat_y, 1), (0.48, 2))
    rotation = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], np.float32)
    wing = wing._replace(xyz=wing.xyz @ rotation, normal=wing.normal @ rotation)
    return merge_surfels([main, wing.translate((x - seat_y, 0, 0))])


def build_stool(x: float, y: float, height: float, rng: Rng) -> Surfels:
    radius = rng.uniform(0, 0.3)
    seat = Solid(make_span(x), make_span(y), (height - 0.06, height), 0, (radius, radius, 0.02))
    return sample_solids(seat, *build_legs(0.8 * x, 0.8 * y, height - 0.06, 0.035))


def build_ottoman(x: float, y: float, height: float, rng: Rng) -> Surfels:
    radius = rng.uniform(0.08, 0.4)
    body = Solid(make_span(x), make_span(y), (0.03, height), 0, (radius, radius, 0.1))
    return sample_solids(body)


def build_bed(x: float, y: float, height: float, rng: Rng) -> Surfels:
    top = rng.uniform(0.42, 0.75)
    hem = max(top - rng.uniform(0.2, 0.6), 0.03)
    head = top + (height - 0.6) if rng.random() < 0.7 else top
    headboard = Solid(make_span(x), (-y, 0.05 - y), (0.2, head), 1)
    frame = [*build_legs(x, y, top - 0.2, 0.06), headboard]
    if rng.random() < 0.3:
        frame.append(Solid(make_span(x), (y - 0.04, y), (0.2, top + rng.uniform(-0.05, 0.25)), 1))
    covers = [Solid(make_span(x), (0.05 - y, y - 0.04), (hem, top), 0, rng.uniform(0.05, 0.14))]
    if rng.random() < 0.6:
        duvet = make_span(rng.uniform(0.5, 1) * x), (rng.uniform(-0.6, 0.3) * y, y - 0.1)
        covers.append(Solid(*duvet, (top - 0.1, top + rng.uniform(0.02, 0.14)), 2, (0.3, 0.3, 0.1)))
    amplitude, wavelength = rng.uniform(0.005, 0.035), rng.uniform(0.3, 0.6)
    bedding = sample_solids(*covers).displace(amplitude, wavelength, rng)
    return merge_surfels([sample_solids(*frame), bedding])


def build_table(x: float, y: float, height: float, rng: Rng) -> Surfels:
    leg_z, style = height - rng.uniform(0.025, 0.06), rng.random()
    radius = np.inf if abs(x - y) < 0.02 else rng.choice([0, 0.05, y], p=[0.6, 0.28, 0.12])
    solids = [Solid(make_span(x), make_span(y), (leg_z, height), 0, (radius, radius, 0))]
    inset = rng.uniform(0, 0.08) + 0.3 * min(radius, y)
    if style < 0.3:
        post, foot = rng.uniform(0.03, 0.1), min(0.6 * y, 0.3)
        for offset in (0,) if x < 0.65 else (-0.6 * x, 0.6 * x):
            solids.append(Solid(make_span(post, offset), make_span(post), (0, leg_z), 1, CYLINDER))
            solids.append(Solid(make_span(foot, offset), make_span(foot), (0, 0.04), 1, CYLINDER))
    elif style < 0.42:
        panels = [make_span(0.02, side * (x - inset)) for side in (-1, 1)]
        solids += [Solid(panel, make_span(y - inset), (0, leg_z)) for panel in panels]
    else:
        solids += build_legs(x - inset, y - inset, leg_z, rng.uniform(0.03, 0.08))
        apron = leg_z - rng.uniform(0.01, 0.1), leg_z
        solids.append(Solid(make_span(x - inset), make_span(y - inset), apron))
    if height < 0.65 and rng.random() < 0.35:
        solids.append(Solid(make_span(x - inset), make_span(y - inset), make_span(0.015, 0.15)))
    return sample_solids(*solids)


def build_desk(x: float, y: float, height: float, rng: Rng) -> Surfels:
    leg_z = height - 0.035
    solids = [Solid(make_span(x), make_span(y), (leg_z, height)), *build_legs(x, y, leg_z, 0.04)]
    if rng.random() < 0.5:
        solids.append(Solid(make_span(x), (-y, 0.02 - y), (rng.uniform(0, 0.45), leg_z), 1))
    for side in (-1, 1):
        half_width = rng.choice([0, 0.015, 0.2])
        if half_width > 0:
            x_span = make_span(half_width, side * (x - half_width))
            solids.append(Solid(x_span, make_span(y - 0.02), (0.05, leg_z)))
    if rng.random() < 0.15:
        top = height + rng.uniform(0.3, 0.7)
        solids.append(Solid(make_span(x), (-y, 0.28 - y), (top - 0.03, top)))
        solids += [Solid(make_span(0.015, s * x), (-y, 0.28 - y), (height, top)) for s in (-1, 1)]
    return sample_solids(*solids)
