"""A mutable room model, with item sampling and collision-free placement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from vote2cap.synthetic.furnished.catalogue import Catalogue
from vote2cap.synthetic.furnished.colours import sample_palette
from vote2cap.synthetic.furnished.item_types import ITEM_TYPES
from vote2cap.synthetic.furnished.surfels import Surfels
from vote2cap.synthetic.furnished.walls import Pose, Shell, Wall
from vote2cap.synthetic.simple.furniture import Rng

T = TypeVar("T")
_MAX_ATTEMPTS = 20
_BUILDER_WEIGHT = 5  # relative to a catalogue model, as a builder has unlimited variants
_MAX_OVERLAP = 0.012  # metres, between two items
_FOOTPRINT_GRID = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 9)] * 2), -1).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Item:
    type_name: str
    label: str
    size: tuple[float, float, float]  # of the collision box, whose base is centred on `pose`
    surfels: Surfels  # in the item's local frame
    palette: np.ndarray  # [PALETTE_SIZE, 3]
    pose: Pose = Pose()
    wall: Wall | None = None  # the wall behind the item
    offset: float = 0  # of the item's centre along `wall`

    @property
    def width(self) -> float:
        return self.size[0]

    @property
    def depth(self) -> float:
        return self.size[1]

    @property
    def height(self) -> float:
        return self.size[2]


class Interior:
    """A room shell and its items. `place_*` methods return the placed copy, or None on failure."""

    def __init__(self, shell: Shell, catalogue: Catalogue, rng: Rng) -> None:
        self.shell, self.catalogue, self.rng = shell, catalogue, rng
        self.items: list[Item] = []
        self.clutter_level = rng.uniform(0.5, 2.2)  # scales the number of loose items
        self.merged_into: dict[Item, Item] = {}  # each key is annotated as part of its value
        self._reserved_boxes, self._box_owners = np.empty((0, 2, 3)), list[Item | None]()

    def sample_bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def sample_choice(self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]

    def sample_range(self, max_count: float) -> range:
        """Return a range whose length is uniform in [0, `max_count` + 1), rounded down."""
        return range(int(self.sample_uniform(0, max_count + 1)))

    def sample_item(
        self, type_name: str, width: float = 0, depth: float = 0, height: float = 0
    ) -> Item:
        """Return a random unplaced `type_name` item; a nonzero size forces a procedural model."""
        item_type, rng, requested = ITEM_TYPES[type_name], self.rng, (width, depth, height)
        names = [] if any(requested) else item_type.models.split()
        models = [name for name in names if name in self.catalogue.entries]
        if self.sample_bernoulli(
            len(models) / (len(models) + _BUILDER_WEIGHT * len(item_type.builders))
        ):
            model, scale = self.sample_choice(models), rng.uniform(0.9, 1.1, 3)
            size = self.catalogue.get_size(model) * scale
            surfels = self.catalogue.get_surfels(model)
            surfels = surfels._replace(xyz=surfels.xyz * scale.astype(np.float32))
        else:
            spans = item_type.width, item_type.depth, item_type.height
            size = np.array(
                [fixed or self.sample_uniform(*span) for fixed, span in zip(requested, spans)]
            )
            surfels = self.sample_choice(item_type.builders)(size[0] / 2, size[1] / 2, size[2], rng)
        if self.sample_bernoulli(0.5):
            flip = np.array([-1, 1, 1], np.float32)
            surfels = Surfels(surfels.xyz * flip, surfels.normal * flip, surfels.part)
        palette = sample_palette(item_type.finishes, rng)
        return Item(type_name, item_type.label, tuple(size.tolist()), surfels, palette)

    def sample_item_from(self, *type_names: str) -> Item:
        """Return a random unplaced item of one of `type_names`."""
        return self.sample_item(self.sample_choice(type_names))

    def place_item(self, item: Item, pose: Pose, ignore: Sequence[Item] = ()) -> Item | None:
        """Place `item` at `pose` if it fits in the room and collides only with `ignore`."""
        if pose.z + item.height > self.shell.height:
            return None
        if item.depth >= 0.1:  # the floor mask is too coarse for thinner items
            cos, sin = math.cos(pose.heading), math.sin(pose.heading)
            sides = np.subtract(item.size[:2], min(0.06, item.depth / 2))
            footprint = _FOOTPRINT_GRID * sides @ [[cos, sin], [-sin, cos]] + pose[:2]
            if not self.shell.contains(footprint).all():
                return None
        (low, high), boxes = _compute_bounds(item.size, pose), self._reserved_boxes
        overlap = np.minimum(boxes[:, 1], high) - np.maximum(boxes[:, 0], low)
        collisions = np.flatnonzero(overlap.min(1) > min(_MAX_OVERLAP, item.depth / 2))
        if any(self._box_owners[index] not in ignore for index in collisions):
            return None
        return self.add_item(item, pose)

    def add_item(self, item: Item, pose: Pose) -> Item:
        """Add a copy of `item` at `pose` without a collision check, and return the copy."""
        placed = replace(item, pose=pose)
        self.items.append(placed)
        self.reserve_box(item.size, pose, placed)
        return placed

    def reserve_box(self, size: Sequence[float], pose: Pose, owner: Item | None = None) -> None:
        self._reserved_boxes = np.r_[self._reserved_boxes, [_compute_bounds(size, pose)]]
        self._box_owners.append(owner)

    def reserve_clearance(self, item: Item | None, depth: float = 0.5) -> None:
        """Reserve `depth` metres of free space in front of `item`; do nothing for None."""
        if item:
            front = item.pose.compose(y=(item.depth + depth) / 2)
            self.reserve_box((0.8 * item.width, depth, item.height), front, item)

    def place_item_at_offset(
        self,
        item: Item,
        wall: Wall,
        offset: float,
        z: float = 0,
        gap: float = 0,
        ignore: Sequence[Item] = (),
    ) -> Item | None:
        """Place `item` centred `offset` metres along `wall`, with `gap` metres behind it."""
        if not _is_within_wall(wall, item, offset):
            return None
        pose = wall.start.compose(offset, gap + item.depth / 2, z)
        return self.place_item(replace(item, wall=wall, offset=offset), pose, ignore)

    def place_wall_item(self, item: Item, z: float = 0, gap: float | None = None) -> Item | None:
        """Place `item` against a random wall.

        Items on the floor are biased towards corners. `gap` defaults to a small random value for
        them, and to 0 for mounted items (`z` > 0).
        """
        walls = [wall for wall in self.shell.walls if wall.length > item.width]
        if not walls:
            return None
        for _ in range(_MAX_ATTEMPTS):
            candidates = self.sample_choice(walls), self.sample_choice(walls)
            wall = max(candidates, key=lambda candidate: candidate.length * self.rng.random())
            fraction = (
                self.sample_uniform(0.1, 0.9)
                if z
                else np.clip(self.sample_uniform(-0.3, 1.3), 0.01, 0.99)
            )
            offset = item.width / 2 + fraction * (wall.length - item.width)
            wall_gap = (0 if z else 0.15 * self.rng.random() ** 3) if gap is None else gap
            if placed := self.place_item_at_offset(item, wall, offset, z, wall_gap):
                return placed
        return None

    def place_floor_item(
        self, item: Item, margin: float = 0.6, yaw_std: float = 0.03
    ) -> Item | None:
        """Place `item` at a random position, at least `margin` inside the shell's bounding box."""
        for _ in range(_MAX_ATTEMPTS):
            heading = self.rng.integers(4) * math.pi / 2 + self.rng.normal(0, yaw_std)
            half_extent = _compute_bounds(item.size, Pose(heading=heading))[1][:2]
            limit = self.shell.size / 2 - half_extent - margin
            x, y = self.shell.size / 2 + self.rng.uniform(-1, 1, 2) * limit
            if limit.min() > 0 and (placed := self.place_item(item, Pose(x, y, 0, heading))):
                return placed
        return None

    def place_adjacent_item(
        self, anchor: Item, item: Item, side: int, gap: float = 0.03
    ) -> Item | None:
        """Place `item` `gap` metres from `side` (-1 or 1) of `anchor`, with back faces aligned."""
        step = side * ((anchor.width + item.width) / 2 + gap)
        if anchor.wall and not _is_within_wall(anchor.wall, item, anchor.offset + step):
            return None
        pose = anchor.pose.compose(step, (item.depth - anchor.depth) / 2)
        return self.place_item(replace(item, wall=anchor.wall, offset=anchor.offset + step), pose)

    def place_facing_item(
        self, anchor: Item, item: Item, gap: float, lateral: float = 0, yaw_std: float = 0
    ) -> Item | None:
        """Place `item` in front of `anchor`, facing it. A negative `gap` makes them overlap."""
        distance, yaw = (anchor.depth + item.depth) / 2 + gap, math.pi + self.rng.normal(0, yaw_std)
        return self.place_item(item, anchor.pose.compose(lateral, distance, 0, yaw), [anchor])

    def place_stacked_item(
        self, anchor: Item, item: Item, relative_y: float | None = None, yaw_std: float = 0.3
    ) -> Item | None:
        """Place `item` on the top surface of `anchor`.

        `relative_y` ranges from -1 (back) to 1 (front); None samples it uniformly.
        """
        limit = (np.subtract(anchor.size[:2], item.size[:2]) / 2).clip(0)
        anchor_x, anchor_y, anchor_z = anchor.surfels.xyz.T
        for _ in range(3):
            x = limit[0] * self.sample_uniform(-1, 1)
            y = limit[1] * (self.sample_uniform(-1, 1) if relative_y is None else relative_y)
            heights = anchor_z[(abs(anchor_x - x) < 0.05) & (abs(anchor_y - y) < 0.05)]
            if len(heights):
                pose = anchor.pose.compose(x, y, float(heights.max()), self.rng.normal(0, yaw_std))
                if placed := self.place_item(item, pose, [anchor]):
                    return placed
        return None

    def scatter_items(self, anchor: Item | None, max_count: float, *type_names: str) -> None:
        """Place up to `max_count` * `clutter_level` random items on `anchor`, unless it is None."""
        type_names = type_names or ("small object",) * 5 + ("box",)
        for _ in self.sample_range(max_count * self.clutter_level):
            if anchor:
                self.place_stacked_item(anchor, self.sample_item_from(*type_names))

    def sample_free_positions(self, count: int) -> np.ndarray:
        """Return up to `count` floor positions [N, 2] clear of walls and of items above 0.85 m."""
        xy = self.rng.random((8 * count, 2)) * self.shell.size
        for step in np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
            xy = xy[self.shell.contains(xy + 0.2 * step)]
        bounds = np.array([_compute_bounds(i.size, i.pose) for i in self.items]).reshape(-1, 2, 3)
        low, high = bounds[bounds[:, 1, 2] > 0.85, :, :2].transpose(1, 0, 2)
        blocked = ((xy[:, None] > low - 0.1) & (xy[:, None] < high + 0.1)).all(2).any(1)
        return xy[~blocked][:count]


def _is_within_wall(wall: Wall, item: Item, offset: float) -> bool:
    return abs(offset - wall.length / 2) <= (wall.length - item.width) / 2 + _MAX_OVERLAP


def _compute_bounds(size: Sequence[float], pose: Pose) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper corners of the axis-aligned bounds of a box at `pose`."""
    cos, sin = abs(math.cos(pose.heading)), abs(math.sin(pose.heading))
    x, y = (cos * size[0] + sin * size[1]) / 2, (sin * size[0] + cos * size[1]) / 2
    low, high = (pose.x - x, pose.y - y, pose.z), (pose.x + x, pose.y + y, pose.z + size[2])
    return np.array(low), np.array(high)
