"""Placement of doors, windows and wall-mounted items."""

import math
from dataclasses import replace

import numpy as np

from vote2cap.synthetic.furnished.colours import sample_palette
from vote2cap.synthetic.furnished.interior import Interior, Item
from vote2cap.synthetic.furnished.surfels import (
    Solid,
    Surfels,
    make_span,
    merge_surfels,
    sample_noise,
    sample_solids,
)
from vote2cap.synthetic.furnished.walls import FLOOR, OTHER_WALL, sample_rectangle
from vote2cap.synthetic.simple.furniture import Span

_OPENING_DEPTH = 0.04  # metres that a door or window occupies in front of its wall


def _build_frame(x: float, y: Span, z: Span, border: float, has_sill: bool) -> list[Solid]:
    uprights = [Solid(make_span(border / 2, side * (x - border / 2)), y, z, 1) for side in (-1, 1)]
    bars = [(z[1] - border, z[1])]
    if has_sill:
        bars.append((z[0], z[0] + border))
    return [*uprights, *(Solid(make_span(x), y, bar, 1) for bar in bars)]


def _cut_wall_opening(item: Item, margin: float = 0.01) -> None:
    """Add an opening to `item.wall` with the outline of `item`, inset by `margin`."""
    if item.wall:
        z_span = item.pose.z - margin, item.pose.z + item.height - margin
        item.wall.openings.append((make_span(item.width / 2 - margin, item.offset), z_span))


def _build_door_leaf(room: Interior, x: Span, y: float, height: float) -> Surfels:
    handle = Solid(make_span(0.05, x[1] - 0.1), make_span(0.07, y), make_span(0.02, 1.0), 2)
    leaf = sample_solids(Solid(x, make_span(0.02, y), (0.01, height)), handle)
    if room.sample_bernoulli(0.15):
        pane = make_span(room.sample_uniform(0.1, 0.35) * (x[1] - x[0]), sum(x) / 2)
        return leaf.remove_box(pane, (-9, 9), (room.sample_choice([0.25, 1.1]), height - 0.2))
    return leaf


def add_door(room: Interior, may_open: bool = True) -> None:
    """Add a door to a wall of `room`; if it is open, also add the exterior floor and wall."""
    is_double = room.sample_bernoulli(0.12)
    x = room.sample_uniform(0.65, 0.95) if is_double else room.sample_uniform(0.38, 0.55)
    height, border = room.sample_uniform(2.0, 2.2), room.sample_uniform(0.04, 0.1)
    reveal, angle = room.sample_uniform(0.1, 0.22), room.sample_uniform(0.3, 2.9)
    parts = [sample_solids(*_build_frame(x, (-reveal, 0), (0, height), border, False))]
    is_open, inner = may_open and room.sample_bernoulli(0.45), x - border
    if not is_open:
        set_back = room.sample_choice([0.04, room.sample_uniform(0.04, reveal)])
        parts.append(_build_door_leaf(room, make_span(inner), -set_back, height - border))
    palette = sample_palette("wood wood white white neutral", room.rng)
    item = Item("door", "door", (2 * x, _OPENING_DEPTH, height), merge_surfels(parts), palette)
    door = room.place_wall_item(item, gap=0)
    if not door:
        return
    _cut_wall_opening(door)
    if is_open:
        distance = room.sample_uniform(1, 2.2)
        floor = sample_rectangle(make_span(1.5), (-distance, 0), 2, FLOOR)
        wall = sample_rectangle(make_span(1.5), (0, 2.3), 1, OTHER_WALL)
        wall = wall.translate((0, -distance, 0))
        exterior = door.pose.transform_surfels(merge_surfels([floor, wall]))
        room.shell.extra_surfels.append(exterior.select(~room.shell.contains(exterior.xyz[:, :2])))
    if is_open and not is_double and room.sample_bernoulli(0.8):
        size, side = (2 * inner, 0.1, height - border), room.sample_choice([-1, 1])
        surfels = _build_door_leaf(room, make_span(inner), 0, size[2])
        leaf = Item("door", "door", size, surfels, palette)
        swing = room.sample_choice([angle, math.pi / 2 + room.sample_uniform(-0.15, 0.15)])
        hinge = door.pose.compose(side * inner, 0.05, 0, swing if side < 0 else math.pi - swing)
        room.place_item(leaf, hinge.compose(inner), [door])
    room.reserve_clearance(door, 0.75)


def _build_window(room: Interior, x: float, height: float, reveal: float) -> Surfels:
    """Return surfels of a window frame, with random blinds and patches but no glass.

    The patches simulate surfaces on or behind the glass.
    """
    plane, border = make_span(0.025, -reveal), room.sample_uniform(0.04, 0.08)
    solids = _build_frame(x, plane, (0, height), border, True)
    lining = -reveal, room.sample_choice([-0.02, 0])
    solids += _build_frame(x + 0.02, lining, (-0.02, height + 0.02), 0.03, True)
    solids.append(
        Solid(make_span(x), (-reveal, room.sample_uniform(-0.02, 0.08)), (-0.03, 0.01), 1)
    )
    for offset in np.linspace(-x, x, max(round(x / room.sample_uniform(0.25, 0.7)), 1) + 1)[1:-1]:
        solids.append(Solid(make_span(border / 2, offset), plane, (0, height), 1))
    if room.sample_bernoulli(0.5):
        transom = make_span(0.025, room.sample_uniform(0.3, 0.7) * height)
        solids.append(Solid(make_span(x), plane, transom, 1))
    parts = [sample_solids(*solids)]
    if room.sample_bernoulli(0.5):
        lowest, y = max(room.sample_uniform(-0.7, 0.8), 0) * height, -room.sample_uniform(0, reveal)
        blind = sample_solids(Solid(make_span(x), (y, y), (lowest, height)))
        parts.append(blind.displace(room.sample_uniform(0, 0.012), 0.15, room.rng))
    if room.sample_bernoulli(0.45):
        pane = sample_rectangle(make_span(x), (0, height), 1, 2).translate((0, -reveal, 0))
        pane = pane.select(sample_noise(pane.xyz, 0.8, room.rng)[:, 0] > room.sample_uniform(-2, 1))
        parts.append(pane.displace(0.03, 0.4, room.rng))
    return merge_surfels(parts)


def add_windows(room: Interior) -> None:
    """Add one window or a row of windows to `room`, with random curtains or radiators."""
    x = room.sample_choice([room.sample_uniform(0.3, 0.8), room.sample_uniform(0.5, 1.7)])
    sill = room.sample_choice([room.sample_uniform(0.5, 1.2)] * 6 + [0.15, 1.5])
    height = room.sample_uniform(1.7, 2.5) - 0.9 * min(sill, 1.2) - 0.1
    height = min(height, room.shell.height - sill - 0.12)
    surfels = _build_window(room, x, height, room.sample_uniform(0.06, 0.35))
    palette = sample_palette("white white neutral", room.rng)
    window = Item("window", "window", (2 * x, _OPENING_DEPTH, height), surfels, palette)
    placed, has_curtains = room.place_wall_item(window, sill), room.sample_bernoulli(0.4)
    while placed and placed.wall:
        _cut_wall_opening(placed)
        if has_curtains:
            _add_curtains(room, placed)
        elif room.sample_bernoulli(0.3):
            radiator = room.sample_item("radiator")
            room.place_item_at_offset(radiator, placed.wall, placed.offset, 0.05, 0.02)
        room.reserve_box((2 * x, 0.9, height - 0.3), placed.pose.compose(z=0.3), placed)
        if not room.sample_bernoulli(0.4):
            break
        placed = room.place_adjacent_item(placed, window, 1, room.sample_uniform(0.3, 1))


def _add_curtains(room: Interior, window: Item) -> None:
    assert window.wall is not None
    top = min(window.pose.z + window.height + 0.15, room.shell.height - 0.02)
    hem = room.sample_choice([0.04, 0.04, window.pose.z - 0.15])
    x = window.width / 2 + room.sample_choice([0.1, 0.3, 0.3, 1])
    left, right = max(window.offset - x, 0.02), min(window.offset + x, window.wall.length - 0.02)
    is_closed = room.sample_bernoulli(0.6)
    width = right - left if is_closed else min(room.sample_uniform(0.3, 0.9), 0.4 * (right - left))
    curtain = room.sample_item("curtain", width=width, height=top - hem)
    for offset in [left + width / 2, right - width / 2][: 1 if is_closed else 2]:
        room.place_item_at_offset(curtain, window.wall, offset, hem, 0.05, [window])


def mount_wall_item(
    room: Interior, type_name: str, centre_z: float, above: Item | None = None
) -> Item | None:
    """Mount a new item on a wall, centred at height `centre_z`, optionally over `above`."""
    item = room.sample_item(type_name)
    z = max(centre_z - item.height / 2, 0.05)
    if above and above.wall:
        z = max(z, above.height + 0.15)
        placed = room.place_item_at_offset(item, above.wall, above.offset, z)
    else:
        placed = room.place_wall_item(item, z)
    if placed and item.depth < 0.07:
        _cut_wall_opening(placed)  # otherwise the wall's surfels would be visible through it
    return placed


def add_pictures(room: Interior, max_count: float) -> None:
    for _ in room.sample_range(max_count):
        picture = mount_wall_item(room, "picture", room.sample_uniform(1.35, 1.8))
        if picture and room.sample_bernoulli(0.25):
            other = replace(picture, palette=sample_palette("any", room.rng))
            if second := room.place_adjacent_item(picture, other, 1, room.sample_uniform(0.1, 0.4)):
                _cut_wall_opening(second)
