"""Procedural furniture layouts for each room type, such as bedroom, office and kitchen."""

from collections.abc import Callable
from typing import NamedTuple

from vote2cap.synthetic.furnished import groups
from vote2cap.synthetic.furnished.catalogue import Catalogue
from vote2cap.synthetic.furnished.fittings import (
    KitchenBuilder,
    add_bath,
    add_island,
    add_washstand,
)
from vote2cap.synthetic.furnished.interior import Interior
from vote2cap.synthetic.furnished.openings import (
    add_door,
    add_pictures,
    add_windows,
    mount_wall_item,
)
from vote2cap.synthetic.furnished.walls import Shell
from vote2cap.synthetic.simple.furniture import Rng, Span

_GENERIC_TYPES = (
    "chair", "armchair", "end table", "table", "cabinet", "wardrobe", "bookshelf", "shelf",
)  # fmt: skip


def _add_openings(room: Interior, max_windows: float = 1.7) -> None:
    add_door(room)
    for _ in room.sample_range(room.shell.area**0.5 / 3.5):
        add_door(room, may_open=room.sample_bernoulli(0.5))
    for _ in room.sample_range(max_windows):
        add_windows(room)


def _furnish_bedroom(room: Interior) -> None:
    groups.add_bed(room)
    _add_openings(room, 2)
    if room.sample_bernoulli(0.25):
        groups.add_bed(room)
    if room.sample_bernoulli(0.65):
        chair = room.sample_item_from("chair", "office chair")
        groups.add_desk_items(room, room.place_wall_item(room.sample_item("desk")), chair)
    for _ in room.sample_range(3):
        groups.add_storage_items(
            room, "wardrobe", "wardrobe", "dresser", "bookshelf", "cabinet", "shelf"
        )
    if room.sample_bernoulli(0.3):
        groups.add_television(room)
    if room.sample_bernoulli(0.4):
        room.place_wall_item(
            room.sample_item_from("armchair", "sofa", "small refrigerator", "chair")
        )
    add_pictures(room, 2.5)


def _furnish_living_room(room: Interior) -> None:
    groups.add_sofa_group(room)
    _add_openings(room, 2.5)
    if room.sample_bernoulli(0.15):  # in front of glass doors
        room.place_wall_item(
            room.sample_item("curtain", room.sample_uniform(1.8, 4.2), 0, 2.2), 0.04, 0.05
        )
    if room.sample_bernoulli(0.7):
        groups.add_television(room)
    if room.sample_bernoulli(0.4):
        groups.add_dining_table(room)
    for _ in room.sample_range(2.5):
        groups.add_storage_items(room, "bookshelf", "bookshelf", "cabinet", "shelf", "wardrobe")
    if room.sample_bernoulli(0.4):
        room.place_wall_item(room.sample_item_from("armchair", "sofa", "desk"), gap=0.1)
    add_pictures(room, 4)


def _furnish_lounge(room: Interior) -> None:
    _add_openings(room, 3)
    for _ in room.sample_range(2):
        groups.add_sofa_group(room)
    armchair = room.sample_item_from(*["armchair"] * 3, "loveseat")
    for _ in room.sample_range(2):
        table = room.place_floor_item(room.sample_item_from("coffee table", "end table"), 1, 0.3)
        if table:
            for quadrant in range(room.sample_choice([2, 3, 4])):
                distance = (max(table.size[:2]) + armchair.depth) / 2 + room.sample_uniform(
                    0.1, 0.5
                )
                side = table.pose.compose(yaw=1.57 * quadrant)
                room.place_item(
                    armchair, side.compose(0, -distance, 0, room.sample_uniform(-0.3, 0.3))
                )
    seats = groups.add_item_row(
        room, armchair, room.sample_choice([1, 2, 4]), room.sample_uniform(0.02, 0.7)
    )
    if seats:
        room.place_adjacent_item(
            seats[-1], room.sample_item("end table"), room.sample_choice([-1, 1]), 0.1
        )
    if room.sample_bernoulli(0.5):
        groups.add_dining_table(room)
    add_pictures(room, 3)


def _furnish_office(room: Interior) -> None:
    _add_openings(room)
    desk, chair = room.sample_item("desk"), room.sample_item_from(*["office chair"] * 4, "chair")
    for _ in range(1 + int(room.shell.area // 12)):
        for placed in groups.add_item_row(
            room, desk, room.sample_choice([1, 2, 3]), room.sample_uniform(0.01, 0.3)
        ):
            groups.add_desk_items(room, placed, chair)
    if room.sample_bernoulli(0.35):
        groups.add_desk_items(room, room.place_floor_item(desk, 0.8), chair)
    elif room.sample_bernoulli(0.4):
        groups.add_dining_table(room)
    for _ in room.sample_range(4):
        groups.add_storage_items(
            room, "bookshelf", "bookshelf", "file cabinet", "cabinet", "wardrobe"
        )
    for _ in room.sample_range(1.5):
        mount_wall_item(room, "whiteboard", 1.45)
    for _ in room.sample_range(1.5):
        room.place_wall_item(
            room.sample_item_from("chair", "chair", "sofa", "small refrigerator", "table")
        )
    add_pictures(room, 1.5)


def _furnish_meeting_room(room: Interior) -> None:
    _add_openings(room)
    short, long = sorted(room.shell.size)
    width = max(long - room.sample_uniform(1.9, 3), 1.2)
    depth = min(max(short - 2.2, 0.8), room.sample_uniform(1, 1.6))
    chair = room.sample_item_from("office chair", "chair")
    table = room.place_floor_item(room.sample_item("table", width, depth), 0.7, 0.01)
    groups.add_chairs(room, table, chair)
    if room.sample_bernoulli(0.4):
        groups.add_item_row(
            room, chair, room.sample_choice([2, 4, 6]), room.sample_uniform(0.03, 0.2)
        )
    for _ in room.sample_range(2):
        mount_wall_item(room, room.sample_choice(["whiteboard", "whiteboard", "wall tv"]), 1.45)
    if room.sample_bernoulli(0.4):
        groups.add_storage_items(room, "cabinet", "table", "bookshelf")
    add_pictures(room, 1.5)


def _furnish_classroom(room: Interior) -> None:
    _add_openings(room, 2.5)
    chair = room.sample_item_from("chair", "chair", "office chair")
    if room.sample_bernoulli(0.25):
        groups.add_item_grid(
            room, chair, (room.sample_uniform(0.04, 0.4), room.sample_uniform(0.4, 0.8))
        )
    else:
        sides = room.sample_choice([1, 1, 2])
        width, depth = (
            room.sample_uniform(0.7, 1.9),
            room.sample_uniform(0.45, 0.6) + 0.3 * (sides - 1),
        )
        table = room.sample_item("table", width, depth)
        gaps = room.sample_uniform(0.3, 0.9), room.sample_uniform(0.8, 1.1) + 0.6 * (sides - 1)
        for placed in groups.add_item_grid(room, table, gaps):
            groups.add_chairs(room, placed, chair, sides)
    for _ in range(2):
        mount_wall_item(room, "whiteboard", 1.45)
    groups.add_storage_items(room, "cabinet", "desk", "bookshelf", "wardrobe")


def _furnish_library(room: Interior) -> None:
    _add_openings(room, 1)
    if room.sample_bernoulli(0.6):
        shelves = room.sample_item(
            "bookshelf", room.sample_uniform(1.5, 3), room.sample_uniform(0.3, 0.45), 2
        )
        groups.add_item_grid(room, shelves, (1, room.sample_uniform(0.9, 1.4)))
    for _ in range(4):
        groups.add_storage_items(
            room, "bookshelf", "bookshelf", "shelf", "wardrobe", "file cabinet"
        )
    groups.add_dining_table(room)


def _furnish_kitchen(room: Interior) -> None:
    KitchenBuilder(room).add_unit_rows(room.sample_choice([1, 2, 2, 3]))
    _add_openings(room)
    if room.sample_bernoulli(0.35):
        add_island(room)
    if room.shell.area > 11 and room.sample_bernoulli(0.7):
        groups.add_dining_table(room)
    if room.sample_bernoulli(0.3):
        groups.add_storage_items(room, "shelf", "wardrobe", "washing machine", "refrigerator")
    add_pictures(room, 1)


def _add_washing_machine(room: Interior) -> None:
    room.place_wall_item(room.sample_item("washing machine"))


def _furnish_bathroom(room: Interior) -> None:
    if room.sample_bernoulli(0.7):
        add_bath(room)
    toilet = room.sample_item("toilet")
    room.reserve_clearance(room.place_wall_item(toilet, gap=0.02), 0.35)
    add_washstand(room)
    add_door(room)
    if room.shell.area > 6:
        add_extra = room.sample_choice([add_washstand, add_windows, _add_washing_machine])
        add_extra(room)
    for _ in room.sample_range(3):
        mount_wall_item(room, "towel", room.sample_uniform(0.9, 1.4))
    mount_wall_item(room, "wall object", 0.7)
    add_pictures(room, 0.4)


def _furnish_studio(room: Interior) -> None:
    KitchenBuilder(room).add_unit_rows(room.sample_choice([1, 2]))
    if room.sample_bernoulli(0.4):
        add_island(room)
    if room.sample_bernoulli(0.6):
        groups.add_bed(room)
    if room.sample_bernoulli(0.15):
        room.reserve_clearance(room.place_wall_item(room.sample_item("toilet"), gap=0.02))
        add_washstand(room)
    _furnish_living_room(room)


class Layout(NamedTuple):
    furnish: Callable[[Interior], None]
    width: Span
    depth: Span
    frequency: float


LAYOUTS = {
    "bedroom": Layout(_furnish_bedroom, (3.0, 5.6), (2.8, 4.4), 16),
    "living room": Layout(_furnish_living_room, (3.8, 6.5), (3.2, 5.0), 14),
    "lounge": Layout(_furnish_lounge, (4.5, 8.0), (3.0, 5.5), 6),
    "office": Layout(_furnish_office, (3.2, 6.5), (2.6, 5.0), 14),
    "meeting room": Layout(_furnish_meeting_room, (3.8, 7.0), (3.0, 5.0), 6),
    "classroom": Layout(_furnish_classroom, (4.5, 8.0), (4.0, 6.0), 4),
    "library": Layout(_furnish_library, (3.5, 6.5), (2.8, 5.0), 3),
    "kitchen": Layout(_furnish_kitchen, (2.8, 5.5), (2.2, 4.2), 15),
    "bathroom": Layout(_furnish_bathroom, (2.1, 3.6), (1.45, 2.3), 16),
    "studio": Layout(_furnish_studio, (5.5, 8.0), (4.2, 6.5), 6),
}


def generate_interior(catalogue: Catalogue, rng: Rng, layout_name: str | None = None) -> Interior:
    """Generate a furnished room with the layout `layout_name`, or with a random layout if None."""
    total = sum(layout.frequency for layout in LAYOUTS.values())
    probabilities = [layout.frequency / total for layout in LAYOUTS.values()]
    layout = LAYOUTS[layout_name or str(rng.choice(list(LAYOUTS), p=probabilities))]
    sides = rng.permutation([rng.uniform(*layout.width), rng.uniform(*layout.depth)])
    room = Interior(Shell(sides[0], sides[1], rng), catalogue, rng)
    layout.furnish(room)
    if room.shell.area > 12:
        for _ in room.sample_range(room.shell.area / 15):
            room.place_wall_item(room.sample_item_from(*_GENERIC_TYPES))
    groups.add_clutter(room)
    return room
