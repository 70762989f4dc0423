"""Questions and ground-truth answers about a room, in the styles of ScanQA, SQA3D and 3D-LLM."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vote2cap.synthetic.simple.captions import compute_caption_fields
from vote2cap.synthetic.simple.floor_plan import FurnitureItem, Room
from vote2cap.synthetic.simple.furniture import FURNITURE_TYPES, Rng
from vote2cap.text.inflection import pluralize_noun, spell_number

_GOALS = {
    "sleep": ("bed", "lie down"), "work": ("desk", "start typing"), "rest": ("sofa", "sit down"),
    "read": ("bookshelf", "take a book"), "eat": ("refrigerator", "take some food"),
    "wash": ("bathtub", "run the water"), "sit": ("chair", "sit down"),
}  # fmt: skip
_DIRECTIONS = ("in front", "on the left", "behind", "on the right")
QAPair = tuple[str, list[str]]  # a question and its answers


class SituatedQuestion(NamedTuple):
    position: np.ndarray  # [2]
    heading: float
    situation: str
    question: str
    answer: str


def _sample_text(rng: Rng, *choices: str) -> str:
    return choices[rng.integers(len(choices))]


def _find_unique_items(room: Room) -> list[FurnitureItem]:
    """Return the items whose label occurs once in `room`."""
    return [item for item in room.furniture if _count_items_with_label(room, item.label) == 1]


def _count_items_with_label(room: Room, label: str) -> int:
    return sum(item.label == label for item in room.furniture)


def _compute_direction(item: FurnitureItem, position: np.ndarray, heading: float) -> int:
    """Return the index in _DIRECTIONS of `item`, relative to an agent's position and heading."""
    bearing = np.arctan2(*(item.position - position)[::-1]) - heading
    return round(bearing / (np.pi / 2)) % 4


def generate_scanqa(room: Room, rng: Rng) -> Iterator[QAPair]:
    """Yield (question, answers) pairs on the colours, locations and counts of items in `room`."""
    colour_counts = Counter(item.colour for item in room.furniture)
    for item in _find_unique_items(room):
        template = _sample_text(rng, "What color is the {}?", "What is the color of the {}?")
        yield template.format(item.label), [item.colour]
        template = _sample_text(rng, "Where is the {}?", "Where does the {} stand?")
        yield template.format(item.label), [compute_caption_fields(room, item)["place"]]
        templates = "What is closest to the {}?", "Which object is nearest the {}?"
        yield _sample_text(rng, *templates).format(item.label), [room.find_nearest(item).label]
    for item in room.furniture:
        if colour_counts[item.colour] == 1:
            templates = "What is the {} object?", "Which piece of furniture is {}?"
            yield _sample_text(rng, *templates).format(item.colour), [item.label]
    for label in rng.permutation(list(FURNITURE_TYPES))[:4].tolist():
        template = _sample_text(rng, "How many {} are there?", "How many {} are in the room?")
        yield template.format(pluralize_noun(label)), [str(_count_items_with_label(room, label))]
    label = _sample_text(rng, *FURNITURE_TYPES)
    yield (
        f"Is there a {label} in the room?",
        ["yes" if _count_items_with_label(room, label) else "no"],
    )


def generate_sqa3d(room: Room, rng: Rng) -> Iterator[SituatedQuestion]:
    """Yield situated questions for three random agent poses in `room`, each facing an item."""
    unique_items = _find_unique_items(room)
    for _ in range(3):
        position = rng.uniform(-0.6, 0.6, 2) * room.half_extent
        target = room.furniture[rng.integers(len(room.furniture))]
        heading = float(np.arctan2(*(target.position - position)[::-1]))
        agent = target._replace(position=position, half_extent=np.zeros(2))
        closest = min(room.furniture, key=agent.compute_gap)
        direction, label = rng.integers(4), _sample_text(rng, *FURNITURE_TYPES)
        directions = [_compute_direction(item, position, heading) for item in room.furniture]
        phrase = _DIRECTIONS[direction]
        answers = {
            "What is closest to me?": closest.label,
            "What color is the closest object?": closest.colour,
            f"How many objects are {phrase}?": spell_number(directions.count(int(direction))),
            "Can I reach anything from here?": "yes" if agent.compute_gap(closest) < 0.4 else "no",
            f"Does the room have a {label}?": "yes"
            if _count_items_with_label(room, label)
            else "no",
        }
        for index in rng.permutation(len(unique_items))[:2].tolist():
            item = unique_items[index]
            item_direction = _compute_direction(item, position, heading)
            answers[f"Which way is the {item.label}?"] = _DIRECTIONS[item_direction]
            answers[f"Is the {item.label} {phrase}?"] = (
                "yes" if item_direction == direction else "no"
            )
        situation = f"I am facing a {target.label}."
        for question, answer in answers.items():
            yield SituatedQuestion(position, heading, situation, question, answer)


def generate_description(room: Room, rng: Rng) -> Iterator[QAPair]:
    """Yield one (prompt, answers) pair that gives the item count and largest items of `room`."""
    largest, second, *_ = sorted(room.furniture, key=lambda item: -item.half_extent.prod())
    text = (
        f"The room has {spell_number(len(room.furniture))} pieces of furniture. The largest is a "
        f"{largest.colour} {largest.label}, and there is also a {second.colour} {second.label}."
    )
    yield "### human: Describe the room. ### assistant:", [text]


def generate_dialogue(room: Room, rng: Rng) -> Iterator[QAPair]:
    """Yield two (prompt, answers) dialogue turns for each item with a unique label in `room`."""
    for item in _find_unique_items(room):
        prompt = f"### human: I need the {item.label}. ### assistant:"
        first_reply = f"It is the {item.colour} one."
        yield prompt, [first_reply]
        location = compute_caption_fields(room, item)["place"]
        second_reply = f"It is {location}, near the {room.find_nearest(item).label}."
        yield f"{prompt} {first_reply} ### human: Where? ### assistant:", [second_reply]


def generate_plans(room: Room, rng: Rng) -> Iterator[QAPair]:
    """Yield a two-step plan for each goal whose item is unique in `room` or absent from it."""
    unique_items = {item.label: item for item in _find_unique_items(room)}
    for goal, (label, action) in _GOALS.items():
        question = f"### human: i want to {goal}. what should i do?"
        if label in unique_items:
            yield question, [f"1. go to the {unique_items[label].colour} {label} 2. {action}"]
        elif not _count_items_with_label(room, label):
            yield question, [f"1. leave the room 2. look for a {label}"]
