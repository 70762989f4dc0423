"""Placement of kitchen units and bathroom fixtures."""

from dataclasses import replace

from vote2cap.synthetic.furnished.interior import Interior, Item
from vote2cap.synthetic.furnished.openings import mount_wall_item
from vote2cap.synthetic.furnished.surfels import Solid, make_span, sample_solids
from vote2cap.synthetic.furnished.walls import Wall

_APPLIANCES = ("refrigerator", "stove")


class KitchenBuilder:
    """A builder of kitchen units, with one palette for cupboards and one for worktops."""

    def __init__(self, room: Interior) -> None:
        self.room = room
        self.base, self.top = room.sample_item("base cabinet"), room.sample_item("counter")
        self.upper_z, self.upper_top = (
            room.sample_uniform(1.32, 1.55),
            room.sample_uniform(2.05, 2.33),
        )
        names = (*_APPLIANCES, "sink", "dishwasher")
        self.pending = [name for name in names if room.sample_bernoulli(0.85)]
        self._row_start: Item | None = None  # the first wall cupboard of the current row

    def add_unit_rows(self, wall_count: int) -> None:
        """Add kitchen units along `wall_count` consecutive walls, starting at a long wall."""
        room, walls = self.room, self.room.shell.walls
        first = max(
            range(len(walls)), key=lambda n: min(walls[n].length, 4) * room.sample_uniform(0.6, 1)
        )
        for index in range(wall_count):
            wall = walls[(first + index) % len(walls)]
            length = min(wall.length, room.sample_uniform(2.2, 4.6))
            start = 0.66 if index else wall.length - length
            self._add_unit_row(wall, start, length if index else wall.length)

    def _add_unit_row(self, wall: Wall, offset: float, end: float) -> None:
        """Alternate worktops and appliances along `wall`, from `offset` to `end`."""
        room, self._row_start = self.room, None
        is_worktop_next = room.sample_bernoulli(0.6)
        while end - offset > 0.35:
            names = [name for name in _APPLIANCES if name in self.pending]
            if names and not is_worktop_next:
                item = room.sample_item_from(*names)
                width = item.width + 0.02
                if placed := room.place_item_at_offset(item, wall, offset + width / 2, gap=0.02):
                    self.pending.remove(item.type_name)
                    room.reserve_clearance(placed, 0.6)
                    self._add_overhead_units(placed)
            else:
                width = room.sample_uniform(0.5, 2.4) if names else end - offset
                width = end - offset if end - offset - width < 0.6 else width
                self._add_worktop(wall, offset, width)
            offset, is_worktop_next = offset + width, not is_worktop_next

    def _add_worktop(self, wall: Wall, start: float, width: float) -> None:
        room, base = self.room, self.base
        overhang = 0.6 if "dishwasher" in self.pending and width > 1.5 else 0.0
        cupboard = room.sample_item("base cabinet", width - overhang, 0.58, 0.86)
        centre = start + (width + overhang) / 2
        placed = room.place_item_at_offset(replace(cupboard, palette=base.palette), wall, centre)
        if not placed:
            return
        if overhang:
            self.pending.remove("dishwasher")
            room.place_item_at_offset(room.sample_item("dishwasher"), wall, start + 0.3)
        has_sink = "sink" in self.pending and placed.width > 0.9
        top = replace(self.top, size=(width, 0.62, 0.04))
        counter = add_counter(room, placed, top, has_sink, overhang)
        if has_sink:
            self.pending.remove("sink")
        room.scatter_items(counter, 1.5 * width, *["small object"] * 5, "microwave")
        if room.sample_bernoulli(0.85):
            self._add_wall_cupboard(wall, start + width / 2, width, self.upper_z)
        else:
            self._row_start = None

    def _add_overhead_units(self, appliance: Item) -> None:
        """Randomly add a cupboard above `appliance`, and a hood or microwave if it is a stove."""
        room, wall = self.room, appliance.wall
        assert wall is not None
        if appliance.type_name == "stove" and room.sample_bernoulli(0.7):
            type_name, height = room.sample_choice([("microwave", 0.38), ("wall object", 0.16)])
            hood = room.sample_item(type_name, appliance.width, 0.42, height)
            room.place_item_at_offset(hood, wall, appliance.offset, 1.78 - height)
        if room.sample_bernoulli(0.7):
            z = max(appliance.height + 0.06, 1.79)
            self._add_wall_cupboard(wall, appliance.offset, appliance.width + 0.02, z)
        else:
            self._row_start = None

    def _add_wall_cupboard(self, wall: Wall, offset: float, width: float, z: float) -> None:
        """Mount a cupboard on `wall` at `offset` and `z`; adjacent ones form one instance."""
        item = self.room.sample_item("wall cabinet", width, 0.33, max(self.upper_top - z, 0.2))
        item = replace(item, palette=self.base.palette)
        placed = self.room.place_item_at_offset(item, wall, offset, z)
        if placed and self._row_start:
            self.room.merged_into[placed] = self._row_start
        else:
            self._row_start = placed


def add_counter(room: Interior, base: Item, top: Item, has_sink: bool, overhang: float = 0) -> Item:
    """Place the counter `top` on the cupboard `base`, and return it.

    The counter extends `overhang` metres to the left. With `has_sink`, a sink is set into both.
    """
    x, y, solids = top.width / 2, top.depth / 2, []
    if base.wall and room.sample_bernoulli(0.7):
        solids.append(Solid(make_span(x), (-y, 0.025 - y), (0, room.sample_uniform(0.1, 0.17))))
    slab = sample_solids(Solid(make_span(x), make_span(y), (0, top.height)), *solids)
    pose = base.pose.compose(-overhang / 2, y - base.depth / 2, base.height)
    if has_sink:
        bowl = room.sample_item(
            "sink", width=min(room.sample_uniform(0.38, 0.82), 0.7 * base.width)
        )
        bowl_x = room.sample_uniform(-0.8, 0.8) * (base.width - bowl.width) / 2
        hole_x = make_span(bowl.width / 2 - 0.01, bowl_x + overhang / 2)
        slab = slab.remove_box(hole_x, make_span(min(bowl.depth / 2, y - 0.04) - 0.01))
        bowl_z = base.height + 0.05 - bowl.height
        room.add_item(bowl, base.pose.compose(bowl_x, y - base.depth / 2, bowl_z))
    room.reserve_clearance(base, 0.6)
    return room.add_item(replace(top, surfels=slab, wall=base.wall, offset=base.offset), pose)


def add_island(room: Interior) -> None:
    cabinet = room.sample_item("base cabinet", depth=room.sample_uniform(0.5, 0.8))
    if base := room.place_floor_item(cabinet, 1.1, 0):
        size = base.width + 0.06, base.depth + room.sample_uniform(0.04, 0.35), 0.04
        top = replace(room.sample_item("counter"), size=size)
        room.scatter_items(add_counter(room, base, top, room.sample_bernoulli(0.2)), 3)
        stool = room.sample_item("stool")
        for lateral in (-0.3, 0.3)[: len(room.sample_range(2))]:
            room.place_facing_item(base, stool, room.sample_uniform(0.2, 0.4), lateral, 0.5)


def add_bath(room: Interior) -> None:
    """Add a bathtub to `room`, preferably along a short wall, and randomly a shower curtain."""
    short_walls = [wall for wall in room.shell.walls if 1.35 < wall.length < 1.9]
    if short_walls:
        wall = room.sample_choice(short_walls)
        item = room.sample_item("bathtub", width=wall.length - 0.02)
        tub = room.place_item_at_offset(item, wall, wall.length / 2)
    else:
        tub = room.place_wall_item(room.sample_item("bathtub"), gap=0)
    if tub and room.sample_bernoulli(0.75):
        width = tub.width * room.sample_choice(
            [room.sample_uniform(0.2, 0.6), room.sample_uniform(0.5, 1)]
        )
        curtain, side = room.sample_item("shower curtain", width=width), room.sample_choice([-1, 1])
        xy = side * (tub.width - width) / 2, tub.depth / 2 + room.sample_uniform(-0.1, 0.05)
        room.place_item(curtain, tub.pose.compose(*xy, room.sample_uniform(0.1, 0.35)), [tub])
    room.reserve_clearance(tub, 0.35)


def add_washstand(room: Interior) -> None:
    if room.sample_bernoulli(0.4):
        stand = room.place_wall_item(room.sample_item("washbasin"), gap=0)
        room.reserve_clearance(stand, 0.4)
    elif stand := room.place_wall_item(
        room.sample_item("base cabinet", room.sample_uniform(0.55, 1.5)), gap=0
    ):
        size = stand.width + 0.02, stand.depth + 0.02, 0.04
        top = replace(room.sample_item("counter"), size=size)
        if stand.width < 0.85:  # a top this narrow is annotated as part of the sink
            top = replace(top, label="sink")
        counter = add_counter(room, stand, top, True)
        if counter.label == "sink":
            room.merged_into[counter] = room.items[-2]
        room.scatter_items(counter, 2 * stand.width)
    if stand and room.sample_bernoulli(0.85):
        mount_wall_item(room, room.sample_choice(["mirror"] * 4 + ["wall cabinet"]), 1.55, stand)
