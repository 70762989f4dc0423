"""Procedural cupboards, sanitary ware, appliances and clutter.

The builders follow the conventions of `seats_and_tables`.
"""

from itertools import pairwise

import numpy as np

from vote2cap.synthetic.furnished.seats_and_tables import build_legs
from vote2cap.synthetic.furnished.surfels import (
    CYLINDER,
    Solid,
    Surfels,
    make_span,
    merge_surfels,
    sample_solids,
)
from vote2cap.synthetic.simple.furniture import Rng, Span


def build_box(x: float, y: float, height: float, rng: Rng) -> Surfels:
    return sample_solids(Solid(make_span(x), make_span(y), (0, height), 0, rng.uniform(0, 0.02)))


def build_blob(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a rounded box with noise displacement, for pillows and clothes."""
    rounding = tuple(rng.uniform(0.5, 1, 3) * (x, y, height / 2))
    surfels = sample_solids(Solid(make_span(x), make_span(y), (0, height), 0, rounding))
    return surfels.displace(min(x, y, height / 2) * rng.uniform(0.03, 0.25), 0.3, rng)


def build_box_cluster(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a cluster of random boxes, which represents an object without a class."""
    solids, max_half_size = [], np.array([x, y, height / 2])
    for part in range(rng.integers(3, 9)):
        half_size = max_half_size * np.exp(-rng.exponential(0.9, 3))
        centre = (0, 0, height / 2) + rng.uniform(-1, 1, 3) * (max_half_size - half_size)
        x_span, y_span, z_span = map(make_span, half_size, centre)
        solids.append(Solid(x_span, y_span, z_span, part, rng.choice([0, 0.05, 0.3])))
    foot = Solid(make_span(0.3 * x), make_span(0.3 * y), (0, height / 2))
    return sample_solids(foot, *solids).displace(rng.uniform(0, 0.02), 0.3, rng)


def _build_cabinet_body(
    x: float, y: float, z: Span, columns: int, rows: int, rng: Rng
) -> list[Solid]:
    """Build a cabinet body with a `columns` by `rows` grid of doors or drawers."""
    solids, gap = [Solid(make_span(x), (-y, y - 0.025), z)], rng.uniform(0.003, 0.025)
    handle = (0.06, 0.01) if rows > 1 else (0.01, 0.06)
    for left, right in pairwise(np.linspace(-x, x, columns + 1)):
        for low, high in pairwise(np.linspace(*z, rows + 1)):
            solids.append(Solid((left + gap, right - gap), (y - 0.025, y), (low + gap, high - gap)))
            x_span = make_span(handle[0], (left + right) / 2)
            z_span = make_span(handle[1], (low + high) / 2)
            solids.append(Solid(x_span, (y, y + 0.025), z_span, 1))
    return solids


def build_cupboard(x: float, y: float, height: float, rng: Rng) -> Surfels:
    columns = max(round(x / rng.uniform(0.18, 0.3)), 1)
    return sample_solids(*_build_cabinet_body(x, y, (0, height), columns, 1, rng))


def build_base_cupboard(x: float, y: float, height: float, rng: Rng) -> Surfels:
    columns, plinth = max(round(x / 0.25), 1), Solid(make_span(x), (-y, y - 0.08), (0, 0.1), 1)
    rows = int(rng.integers(1, 3))
    return sample_solids(plinth, *_build_cabinet_body(x, y, (0.1, height), columns, rows, rng))


def build_open_top_cupboard(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a base cupboard without its top face, which would intersect a sink."""
    surfels = build_base_cupboard(x, y, height, rng)
    return surfels.remove_box(make_span(x - 0.01), make_span(y - 0.03), (height - 0.01, height + 1))


def build_drawers(x: float, y: float, height: float, rng: Rng) -> Surfels:
    foot, rows = rng.choice([0.02, 0.08, 0.16]), max(round(height / rng.uniform(0.2, 0.35)), 2)
    body = _build_cabinet_body(x, y, (foot, height), 2 if x > 0.55 else 1, rows, rng)
    return sample_solids(*body, *build_legs(x, y, foot, 0.05))


def _build_shelves(x: float, y: float, height: float, fill_rate: float, rng: Rng) -> list[Solid]:
    """Return solids for shelf boards and their contents; `fill_rate` is the slot occupancy."""
    solids = []
    levels = np.linspace(0.06, height, max(round(height / rng.uniform(0.3, 0.42)), 2) + 1)
    for level, next_level in zip(levels, [*levels[1:], height]):
        solids.append(Solid(make_span(x), make_span(y), (level - 0.025, level)))
        left = 0.02 - x
        while level < height and (right := left + rng.uniform(0.05, 0.3)) < x:
            if rng.random() < fill_rate:
                front = y - rng.uniform(0, 0.7) * y
                top = rng.uniform(0.45, 0.9) * (next_level - level)
                spans = (left, right), (front - 0.15, front), (level, level + top)
                solids.append(Solid(*spans, int(rng.integers(2, 8))))
            left = right
    return solids


def build_bookshelf(x: float, y: float, height: float, rng: Rng) -> Surfels:
    offsets = np.linspace(-x, x, max(round(x / 0.42), 1) + 1)
    sides = [Solid(make_span(0.012, offset), make_span(y), (0, height)) for offset in offsets]
    back = Solid(make_span(x), (-y, 0.01 - y), (0, height))
    return sample_solids(back, *sides, *_build_shelves(x, y, height, rng.uniform(0.4, 1), rng))


def build_rack(x: float, y: float, height: float, rng: Rng) -> Surfels:
    shelves = _build_shelves(x, y, height, rng.uniform(0, 0.5), rng)
    return sample_solids(*build_legs(x, y, height, 0.03), *shelves)


def build_refrigerator(x: float, y: float, height: float, rng: Rng) -> Surfels:
    split, rounding = height * rng.choice([0.35, 0.68, 0.98]), rng.uniform(0.01, 0.05)
    solids = [Solid(make_span(x), (-y, y - 0.1), (0, height))]
    for low, high in ((0.07, split - 0.01), (split + 0.01, height)):
        solids.append(Solid(make_span(x), (y - 0.1, y - 0.03), (low, high), 0, rounding))
        grip = make_span(0.25 * (high - low), (low + high) / 2)
        solids.append(Solid(make_span(0.015, x - 0.07), (y - 0.03, y + 0.01), grip, 1))
    for part in range(2, int(rng.integers(-2, 8))):  # notes and magnets
        note_x, note_z = rng.uniform(-0.6, 0.6) * x, rng.uniform(0.55, 0.9) * height
        spans = make_span(0.06, note_x), make_span(0.002, y - 0.025), make_span(0.08, note_z)
        solids.append(Solid(*spans, part))
    return sample_solids(*solids)


def build_appliance(x: float, y: float, height: float, rng: Rng) -> Surfels:
    window = Solid(make_span(0.7 * x), (y - 0.02, y), (0.25 * height, 0.75 * height), 1)
    return sample_solids(Solid(make_span(x), (-y, y - 0.02), (0, height), 0, 0.02), window)


def build_stove(x: float, y: float, height: float, rng: Rng) -> Surfels:
    panel = Solid(make_span(x), (-y, 0.08 - y), (height, height + rng.uniform(0.02, 0.25)))
    rings = [
        Solid(make_span(0.09, a * x), make_span(0.09, b * y), (height, height + 0.025), 1, CYLINDER)
        for a in (-0.5, 0.5)
        for b in (-0.35, 0.5)
    ]
    return merge_surfels([build_appliance(x, y, height, rng), sample_solids(panel, *rings)])


def _build_bowl(x: float, y: Span, z: Span, radius: float, bottom: float) -> Surfels:
    """Build an open-topped box with corner radius `radius` and bottom edge radius `bottom`."""
    rounding = radius, radius, bottom
    closed = sample_solids(Solid(make_span(x), y, (z[0], z[1] + bottom), 0, rounding))
    return closed.select(closed.xyz[:, 2] < z[1] - 0.002)


def _build_basin(x: float, y: float, z: Span, rim: float, radius: float) -> Surfels:
    """Return surfels of a basin with corner radius `radius` and a flat rim of width `rim`."""
    rounding = radius / 2, radius / 2, 0
    top = sample_solids(Solid(make_span(x), make_span(y), (z[1] - 0.02, z[1]), 0, rounding))
    x, y, radius = x - rim, y - rim, min(radius, x - rim, y - rim)
    is_rim = np.hypot(*(abs(top.xyz[:, :2]) - (x - radius, y - radius)).clip(0).T) > radius
    return merge_surfels([top.select(is_rim), _build_bowl(x, make_span(y), z, radius, 0.1)])


def build_sink(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a sink with a tap. `height` is the depth of the basin."""
    spout = height + rng.uniform(0.06, 0.22)
    tap = Solid(make_span(0.02), make_span(0.02, 0.02 - y), (height, spout), 1)
    nozzle = Solid(make_span(0.015), (-y, 0.15 - y), (spout - 0.03, spout), 1)
    divider = [Solid(make_span(0.02), make_span(y), (0, height - 0.02))] if x > 0.34 else []
    basin = _build_basin(x, y, (0, height), rng.uniform(0.02, 0.05), rng.uniform(0.04, 0.25))
    return merge_surfels([basin, sample_solids(tap, nozzle, *divider)])


def build_washbasin(x: float, y: float, height: float, rng: Rng) -> Surfels:
    depth, post = rng.uniform(0.12, 0.2), rng.uniform(0.04, 0.11)
    foot = 0 if post > 0.07 else height - 0.4  # a pedestal, or only a pipe
    support = Solid(make_span(post), make_span(post, -0.3 * y), (foot, height - depth), 0, CYLINDER)
    outer = _build_bowl(x, make_span(y), (height - depth - 0.03, height), 0.1, 0.12)
    inner = build_sink(x, y, depth, rng).translate((0, 0, height - depth))
    return merge_surfels([inner, outer, sample_solids(support)])


def build_toilet(x: float, y: float, height: float, rng: Rng) -> Surfels:
    seat, bowl_x, hinge = rng.uniform(0.38, 0.45), rng.uniform(0.17, 0.2), 0.22 - y
    solids = [Solid(make_span(0.11), (0.08 - y, y - 0.12), (0, seat - 0.1), 0, (0.1, 0.1, 0))]
    if rng.random() < 0.8:
        solids.append(Solid(make_span(x), (-y, hinge - 0.02), (seat - 0.04, height), 0, 0.04))
    else:
        solids.append(Solid(make_span(0.03), make_span(0.03, 0.08 - y), (seat, height), 1))
    lid_state, x_span = rng.random(), make_span(bowl_x)
    if lid_state < 0.4:  # open
        rounding = np.inf, 0, np.inf
        solids.append(Solid(x_span, make_span(0.015, hinge), (seat, seat + 0.42), 0, rounding))
    elif lid_state < 0.85:  # closed
        solids.append(Solid(x_span, (hinge, y), (seat, seat + 0.03), 0, CYLINDER))
    bowl_y = (y - hinge) / 2
    ring = _build_basin(bowl_x, bowl_y, (seat - 0.2, seat), 0.05, 0.4).translate((0, y - bowl_y, 0))
    bowl = _build_bowl(bowl_x, (hinge, y), (seat - 0.26, seat), np.inf, 0.2)
    return merge_surfels([sample_solids(*solids), ring, bowl])


def build_bathtub(x: float, y: float, height: float, rng: Rng) -> Surfels:
    apron = _build_bowl(x, make_span(y), (0, height), 0.02, 0.01)
    inside = _build_basin(x, y, (0.08, height), rng.uniform(0.06, 0.11), rng.uniform(0.1, 0.3))
    return merge_surfels([apron, inside])


def build_bin(x: float, y: float, height: float, rng: Rng) -> Surfels:
    radius, has_lid = rng.choice([0.04, np.inf]), rng.random() < 0.3
    tub = _build_bowl(x, make_span(y), (0, height), radius, 0.01)
    top = Solid(make_span(x), make_span(y), (height - 0.03, height), 1, (radius, radius, 0.02))
    tub = merge_surfels([tub, sample_solids(top)]) if has_lid else tub
    taper = rng.uniform(0, 0.25) * (1 - tub.xyz[:, 2:] / height)
    return tub.translate(-taper * tub.xyz * (1, 1, 0))


def build_screen(x: float, y: float, height: float, rng: Rng) -> Surfels:
    foot = Solid(make_span(0.4 * x), make_span(y), (0, 0.02))
    neck = Solid(make_span(0.03), (-0.05, -0.02), (0, height / 2))
    panel = Solid(make_span(x), make_span(0.02), (rng.uniform(0.05, 0.14), height))
    return sample_solids(panel, foot, neck)


def build_lamp(x: float, y: float, height: float, rng: Rng) -> Surfels:
    shade = Solid(make_span(x), make_span(x), (height - min(0.28, height / 2), height), 0, CYLINDER)
    foot = Solid(make_span(0.6 * x), make_span(0.6 * x), (0, 0.03), 1, CYLINDER)
    pole = Solid(make_span(0.02), make_span(0.02), (0, height - 0.1), 1)
    return sample_solids(shade, foot, pole)


def build_panel(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a flat panel whose frame has part index 1."""
    panel = sample_solids(Solid(make_span(x), make_span(y), (0, height)))
    border = rng.uniform(0, 0.06)
    is_frame = abs(panel.xyz[:, ::2] - (0, height / 2)) > (x - border, height / 2 - border)
    return panel._replace(part=is_frame.any(1).astype(np.int32))


def build_cloth(x: float, y: float, height: float, rng: Rng) -> Surfels:
    """Return surfels of a vertical cloth with sinusoidal folds of amplitude up to about `y`."""
    flat = sample_solids(Solid(make_span(1.3 * x), (0, 0), (0, height)))
    flat = flat.select(flat.normal[:, 1] > 0.5)
    u, v = flat.xyz[:, 0] / 1.3, 1 - flat.xyz[:, 2] / height
    phase = u * rng.uniform(18, 45) + 2 * np.sin(u * rng.uniform(3, 9) + v)
    folds = y * (0.45 + 0.4 * v) * np.sin(phase)
    depth = folds + 0.3 * y * np.sin(5 * u + rng.uniform(0, 6))
    tapered_x = u * (1 - rng.uniform(0, 0.15) * v)
    return flat._replace(xyz=np.c_[tapered_x, depth, flat.xyz[:, 2]].astype(np.float32))
