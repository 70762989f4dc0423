"""Random furniture placement in a rectangular room whose floor is centred on the origin."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.synthetic.simple.furniture import COLOURS, FURNITURE_TYPES, Cuboid, FurnitureType, Rng

MIN_ITEM_COUNT, MAX_ITEM_COUNT = 4, 12
_MIN_GAP = 0.05
_REPEAT_PROBABILITY = 0.25


class FurnitureItem(NamedTuple):
    label: str
    colour: str  # sampled independently of the label, so a model must infer it from the input
    blocks: list[Cuboid]
    position: np.ndarray  # [2]
    heading: float  # radians about z
    half_extent: np.ndarray  # [2], along x and y

    def compute_gap(self, other: "FurnitureItem") -> float:
        """Return the distance in metres between the footprints of this item and `other`."""
        gaps = abs(self.position - other.position) - self.half_extent - other.half_extent
        return float(np.hypot(*gaps.clip(0)))


class Room(NamedTuple):
    half_extent: np.ndarray  # [2], from the centre to the walls
    height: float
    furniture: list[FurnitureItem]

    def compute_wall_gaps(self, item: FurnitureItem) -> np.ndarray:
        """Return the distances [2] from `item` to the nearer wall along x and along y."""
        return self.half_extent - abs(item.position) - item.half_extent

    def find_nearest(self, item: FurnitureItem) -> FurnitureItem:
        """Return the item, other than `item` itself, with the smallest gap to `item`."""
        return min((other for other in self.furniture if other is not item), key=item.compute_gap)


def generate_room(rng: Rng, types: Mapping[str, FurnitureType] = FURNITURE_TYPES) -> Room:
    """Sample a room with non-overlapping furniture, restarting if an item does not fit."""
    while True:
        item_count = rng.integers(MIN_ITEM_COUNT, MAX_ITEM_COUNT + 1)
        room = Room(rng.uniform(1.5, 2.3, 2) + 0.07 * item_count, rng.uniform(2.0, 2.5), [])
        if all(_add_item(room, types, rng) for _ in range(item_count)):
            return room


def _add_item(room: Room, types: Mapping[str, FurnitureType], rng: Rng) -> bool:
    """Add a random item to `room` by rejection sampling, and return True on success."""
    frequencies = np.array([item_type.frequency for item_type in types.values()])
    label = str(rng.choice(list(types), p=frequencies / frequencies.sum()))
    if room.furniture and rng.random() < _REPEAT_PROBABILITY:
        label = room.furniture[rng.integers(len(room.furniture))].label
    item_type = types[label]
    half_size = np.array([rng.uniform(*item_type.width), rng.uniform(*item_type.depth)]) / 2
    blocks = item_type.build(half_size[0], half_size[1], rng.uniform(*item_type.height), rng)
    colour, at_wall = str(rng.choice(list(COLOURS))), rng.random() < item_type.wall_probability

    for _ in range(60):
        item = FurnitureItem(label, colour, blocks, *_sample_pose(room, half_size, at_wall, rng))
        is_clear = all(item.compute_gap(other) >= _MIN_GAP for other in room.furniture)
        if is_clear and room.compute_wall_gaps(item).min() > 0:
            room.furniture.append(item)
            return True
    return False


def _sample_pose(
    room: Room, half_size: np.ndarray, at_wall: bool, rng: Rng
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return a random position [2] and heading, and the rotated item's half extent [2]."""
    heading = rng.integers(4) * np.pi / 2 + (0 if at_wall else rng.normal(0, 0.2))
    rotation = build_z_rotation(heading)[:2, :2]
    half_extent = abs(rotation) @ half_size
    limit = room.half_extent - half_extent - rng.uniform(0.02, 0.1, 2)
    position = (rng.uniform(-1.2, 1.2, 2) * limit).clip(-limit, limit)  # biased towards corners
    if at_wall:
        facing = rotation[:, 1].round()
        position = np.where(facing == 0, position, -facing * limit)
    else:
        position *= 0.8
    return position, heading, half_extent
