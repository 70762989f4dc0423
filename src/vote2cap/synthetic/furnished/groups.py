"""Placement of furniture groups, such as a desk with its chair and monitors."""

import math

import numpy as np

from vote2cap.synthetic.furnished.interior import Interior, Item
from vote2cap.synthetic.furnished.openings import mount_wall_item
from vote2cap.synthetic.furnished.walls import Pose


def add_bed(room: Interior) -> None:
    bed = room.place_wall_item(room.sample_item("bed"))
    if not bed:
        return
    pillow, stand = (
        room.sample_item("pillow"),
        room.sample_item_from(*["nightstand"] * 3, "end table"),
    )
    for _ in room.sample_range(2.5 * bed.width):
        item = pillow if room.sample_bernoulli(0.7) else room.sample_item("cushion")
        room.place_stacked_item(bed, item, -0.85, 0.15)
    room.scatter_items(bed, 1.5, "clothes", "clothes", "bag", "small object")
    for side in (-1, 1):
        if room.sample_bernoulli(0.7):
            placed = room.place_adjacent_item(bed, stand, side, room.sample_uniform(0.03, 0.2))
            room.scatter_items(placed, 2, "lamp", "small object")
    if room.sample_bernoulli(0.25):
        mount_wall_item(room, "picture", 1.6, bed)
    room.reserve_clearance(bed, 0.4)


def add_desk_items(room: Interior, desk: Item | None, chair: Item) -> None:
    """Add `chair`, monitors and small items at `desk`; do nothing if `desk` is None."""
    if not desk:
        return
    if room.sample_bernoulli(0.9):
        lateral = room.sample_uniform(-0.25, 0.25) * desk.width
        room.place_facing_item(
            desk, chair, room.sample_uniform(-0.35, 0.3), lateral, room.sample_choice([0.15, 0.8])
        )
    monitor = room.sample_item("monitor")
    for _ in room.sample_range(1.8):
        room.place_stacked_item(desk, monitor, -0.6, 0.15)
    room.scatter_items(desk, 4, *["small object"] * 7, "lamp", "box", "printer")
    if room.sample_bernoulli(0.3):
        item = room.sample_item_from("file cabinet", "trash can", "bag")
        room.place_adjacent_item(desk, item, room.sample_choice([-1, 1]))
    if room.sample_bernoulli(0.2):
        mount_wall_item(
            room, room.sample_choice(["wall shelf", "wall cabinet", "picture"]), 1.65, desk
        )
    room.reserve_clearance(desk)


def add_chairs(room: Interior, table: Item | None, chair: Item, side_count: int = 4) -> None:
    """Add copies of `chair` along `side_count` sides of `table`; do nothing if `table` is None."""
    if not table:
        return
    occupancy, jitter = room.sample_uniform(0.65, 1.1), room.sample_choice([0.04, 0.15, 0.45])
    pitch, gap = chair.width + room.sample_uniform(0.08, 0.3), room.sample_uniform(-0.35, 0)
    for quadrant in (0, 2, 1, 3)[:side_count]:
        length, depth = table.size[:2] if quadrant % 2 == 0 else table.size[1::-1]
        count = max(int(length / pitch), 1)
        for offset in (np.arange(count) - (count - 1) / 2) * length / count:
            distance = (depth + chair.depth) / 2 + gap + abs(room.rng.normal(0, jitter / 2))
            yaw = math.pi + room.rng.normal(0, jitter)
            if room.sample_bernoulli(occupancy):
                side_pose = table.pose.compose(yaw=quadrant * math.pi / 2)
                room.place_item(chair, side_pose.compose(offset, distance, 0, yaw), [table])
    room.scatter_items(table, room.sample_choice([0.5, 3]))


def add_dining_table(room: Interior) -> None:
    side = room.sample_uniform(0.7, 1.3)
    size = (side, side) if room.sample_bernoulli(0.3) else ()
    table = room.sample_item("table", *size)
    placed = (
        room.place_floor_item(table) if room.sample_bernoulli(0.75) else room.place_wall_item(table)
    )
    add_chairs(room, placed, room.sample_item("chair"), room.sample_choice([2, 4]))


def add_sofa_group(room: Interior) -> None:
    """Add a sofa and a coffee table to `room`, and randomly end tables and armchairs."""
    item = room.sample_item_from(*["sofa"] * 4, "loveseat", "loveseat", "corner sofa")
    sofa = room.place_wall_item(item) if room.sample_bernoulli(0.75) else None
    sofa = sofa or room.place_floor_item(item, 0.4)
    if not sofa:
        return
    for _ in room.sample_range(room.sample_choice([0, 3.5])):
        relative_y = -0.65 if sofa.depth > 1.3 else 0.1
        room.place_stacked_item(sofa, room.sample_item("cushion"), relative_y, 0.3)
    room.scatter_items(sofa, 0.5, "clothes", "bag")
    type_name, gap = (
        room.sample_choice(["coffee table"] * 5 + ["ottoman"]),
        room.sample_uniform(0.25, 0.55),
    )
    table_gap = gap - max(sofa.depth - 1, 0)
    table = room.place_facing_item(sofa, room.sample_item(type_name), table_gap, yaw_std=0.04)
    room.scatter_items(table, 2.5)
    if sofa.wall is None and room.sample_bernoulli(0.4):
        console = room.sample_item("table", 0.9 * sofa.width, 0.42, room.sample_uniform(0.72, 1.05))
        placed = room.place_item(console, sofa.pose.compose(y=-sofa.depth / 2 - 0.24))
        room.scatter_items(placed, 3)
    end_table, armchair = room.sample_item("end table"), room.sample_item("armchair")
    for side in (-1, 1):
        if room.sample_bernoulli(0.4):
            placed = room.place_adjacent_item(sofa, end_table, side, 0.08)
            room.scatter_items(placed, 1.5, "lamp", "small object")
        if table and room.sample_bernoulli(0.4):
            distance = (table.width + armchair.depth) / 2 + room.sample_uniform(0.3, 0.7)
            pose = table.pose.compose(side * distance, 0, 0, side * room.sample_uniform(1, 2))
            room.place_item(armchair, pose)
    if table and room.sample_bernoulli(0.35):
        opposite = item if room.sample_bernoulli(0.5) else armchair
        room.place_facing_item(sofa, opposite, table.depth + 2 * gap + 0.05)
    if room.sample_bernoulli(0.3):
        mount_wall_item(room, "picture", 1.6, sofa)


def add_television(room: Interior) -> None:
    if room.sample_bernoulli(0.3):
        mount_wall_item(room, "wall tv", 1.45)
    elif stand := room.place_wall_item(room.sample_item_from("cabinet", "dresser", "coffee table")):
        room.reserve_clearance(stand)
        room.place_stacked_item(stand, room.sample_item("tv"), 0, 0.08)
        room.scatter_items(stand, 2)


def add_item_row(room: Interior, item: Item, max_count: int, gap: float) -> list[Item]:
    """Add up to `max_count` copies of `item` along a wall, `gap` metres apart, and return them."""
    row, side, placed = list[Item](), room.sample_choice([-1, 1]), room.place_wall_item(item)
    while placed:
        row.append(placed)
        placed = room.place_adjacent_item(placed, item, side, gap) if len(row) < max_count else None
    return row


def add_storage_items(room: Interior, *type_names: str) -> None:
    """Add a row of storage items to `room`, with a type sampled from `type_names`.

    Adjacent bookshelves are annotated as one object.
    """
    item = room.sample_item_from(*type_names)
    row = add_item_row(room, item, room.sample_choice([1, 1, 1, 2, 3]), 0.005)
    for member in row:
        room.reserve_clearance(member, 0.4)
        max_count = 2.5 if item.height < 1.5 else 0.7
        room.scatter_items(member, max_count, *["small object"] * 6, "box", "plant")
        if member is not row[0] and item.label == "bookshelf":
            room.merged_into[member] = row[0]


def add_item_grid(room: Interior, item: Item, gaps: tuple[float, float]) -> list[Item]:
    """Add copies of `item` to `room` on a grid with (x, y) spacing `gaps`; return the copies."""
    quadrant, placed = room.sample_choice([0, 1]), []
    width, depth = room.shell.size[::-1] if quadrant else room.shell.size
    origin = Pose(*room.shell.size / 2).compose(yaw=quadrant * math.pi / 2)
    pitches, jitter = np.add(item.size[:2], gaps), room.sample_choice([0.005, 0.04])
    columns, rows = ((np.subtract((width, depth), (0.7, 1.5)) + gaps) // pitches).clip(1)
    for y in (np.arange(rows) - (rows - 1) / 2) * pitches[1]:
        for x in (np.arange(columns) - (columns - 1) / 2) * pitches[0]:
            pose = origin.compose(x, y + room.rng.normal(0, jitter), 0, room.rng.normal(0, jitter))
            if room.sample_bernoulli(0.92) and (member := room.place_item(item, pose)):
                placed.append(member)
    return placed


def add_clutter(room: Interior) -> None:
    """Add small items on the floor, walls, chairs and doors, scaled by `room.clutter_level`."""
    max_count = 0.35 * room.clutter_level * room.shell.area**0.9
    floor_types = "trash can", "trash can", "box", "bag", "large object", "large object", "clothes"
    for _ in room.sample_range(max_count):
        item = room.sample_item_from(
            *floor_types, room.sample_choice(["plant", "floor lamp", "stool"])
        )
        if room.sample_bernoulli(0.8):
            placed = room.place_wall_item(item, gap=room.sample_uniform(0.02, 0.25))
        else:
            placed = room.place_floor_item(item, 0.2, 1)
        room.scatter_items(placed, 1 if item.label == "box" else 0, "box")
    for _ in room.sample_range(max_count / 2):
        type_name = room.sample_choice(["wall object"] * 3 + ["coat", "wall shelf", "fixture"])
        placed = mount_wall_item(room, type_name, room.sample_uniform(1, 1.8))
        room.scatter_items(placed, 3 if type_name == "wall shelf" else 0)
    for item in list(room.items):
        if item.label == "chair" and room.sample_bernoulli(0.06 * room.clutter_level):
            room.place_stacked_item(item, room.sample_item_from("clothes", "bag", "cushion"), 0)
        if item.label == "door" and room.sample_bernoulli(0.06 * room.clutter_level):
            garment = room.sample_item_from("coat", "towel")
            pose = item.pose.compose(0, garment.depth / 2, 1.75 - garment.height)
            room.place_item(garment, pose, [item])
