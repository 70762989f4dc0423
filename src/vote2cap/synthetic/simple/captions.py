"""Ground-truth captions for furniture items, in the styles of ScanRefer and Nr3D."""

from vote2cap.synthetic.simple.floor_plan import FurnitureItem, Room
from vote2cap.synthetic.simple.furniture import Rng

CAPTIONS_PER_OBJECT = 5
_MAX_WALL_GAP, _MAX_NEXT_TO_GAP = 0.25, 0.6  # metres

_DESCRIPTION_TEMPLATES = (
    "this is a {colour} {kind}. it is {beside}.",
    "there is a {colour} {kind} {place}. it is {beside}.",
    "a {colour} {kind}. it is {place}.",
    "the {kind} is {colour}. it is {side}.",
    "this is a {colour} {kind}. it is {place}, {side}.",
    "the {colour} {kind} is {beside}. it is {among}.",
    "it is a {colour} {kind} that stands {place}.",
    "this {kind} is {colour} and sits {beside}.",
)
_INSTRUCTION_TEMPLATES = (
    "The {colour} {kind} {beside}",
    "The {colour} {kind} {place}.",
    "Choose the {colour} {kind} that is {beside}.",
    "Find the {colour} {kind}, {side}",
    "It's the {colour} {kind} {place}, {beside}.",
    "Pick the {kind} that is {colour}; it is {among}.",
    "Look for a {colour} {kind} {place}",
    "Standing in the middle of the room, you want the {colour} {kind} {side}.",
)


def generate_descriptions(room: Room, item: FurnitureItem, rng: Rng) -> list[str]:
    """Return ScanRefer-style descriptions of `item`."""
    return _sample_captions(_DESCRIPTION_TEMPLATES, compute_caption_fields(room, item), rng)


def generate_instructions(room: Room, item: FurnitureItem, rng: Rng) -> list[str]:
    """Return Nr3D-style referring expressions for `item`."""
    return _sample_captions(_INSTRUCTION_TEMPLATES, compute_caption_fields(room, item), rng)


def _sample_captions(templates: tuple[str, ...], fields: dict[str, str], rng: Rng) -> list[str]:
    indices = rng.permutation(len(templates))[:CAPTIONS_PER_OBJECT]
    return [templates[index].format(**fields) for index in indices]


def compute_caption_fields(room: Room, item: FurnitureItem) -> dict[str, str]:
    """Return the template fields for `item`. Left and right are relative to the room's centre."""
    nearest = room.find_nearest(item)
    neighbour = f"{'another' if nearest.label == item.label else 'the'} {nearest.label}"
    (x, y), (other_x, other_y) = item.position, nearest.position
    wall_count = int((room.compute_wall_gaps(item) < _MAX_WALL_GAP).sum())
    is_adjacent = item.compute_gap(nearest) < _MAX_NEXT_TO_GAP
    is_unique = sum(other.label == item.label for other in room.furniture) == 1
    return {
        "colour": item.colour,
        "kind": item.label,
        "place": ("away from the walls", "against the wall", "in the corner")[wall_count],
        "beside": f"{'next' if is_adjacent else 'closest'} to {neighbour}",
        "side": f"to the {'left' if other_x * y > other_y * x else 'right'} of {neighbour}",
        "among": f"{'the only' if is_unique else 'not the only'} {item.label} in the room",
    }
