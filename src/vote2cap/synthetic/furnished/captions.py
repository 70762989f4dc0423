"""Varied ground-truth captions for scanned objects, from their boxes and visible colours."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from vote2cap.data.scene import compute_boxes_by_label
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.ops.boxes import compute_box_gap
from vote2cap.synthetic.furnished.colours import classify_colour
from vote2cap.synthetic.furnished.interior import Item
from vote2cap.synthetic.furnished.scanner import ScannedRoom
from vote2cap.synthetic.simple.furniture import Rng

CAPTIONS_PER_OBJECT = 4
_NEXT_TO_GAP, _NEAR_GAP = 0.35, 1.0  # metres between two boxes
_SYNONYM_PROBABILITY = 0.12  # per mention; most captions must contain the label
_LABEL_SYNONYMS = {
    "sofa": "couch", "refrigerator": "fridge", "tv": "television", "bookshelf": "bookcase",
    "trash can": "bin, garbage can, waste basket", "picture": "painting, poster, photo",
    "cabinet": "cupboard", "counter": "countertop, worktop", "bathtub": "tub, bath",
    "sink": "basin, washbasin", "monitor": "screen, computer", "bag": "backpack",
    "nightstand": "bedside table, night stand", "dresser": "chest of drawers", "pillow": "cushion",
    "curtain": "curtains, drapes", "stove": "oven, cooker", "whiteboard": "board", "chair": "seat",
    "radiator": "heater", "washing machine": "washer", "shelf": "shelves, rack", "object": "thing",
    "wardrobe": "wardrobe, closet", "office chair": "office chair, desk chair",
    "armchair": "armchair", "coffee table": "coffee table", "table": "dining table",
    "end table": "end table, side table", "file cabinet": "file cabinet, filing cabinet",
}  # fmt: skip
_PHRASE_SYNONYMS = {
    "next to": "next to, next to, beside, by", "near": "near, close to", "on": "on, on top of",
    "above": "above, over", "under": "under, below, beneath", "at": "at, at, in front of",
    "closest to": "closest to, nearest to", "farthest from": "farthest from, furthest from",
    "left": "to the left of, to the left of, left of",
    "right": "to the right of, to the right of, right of",
    "in the corner": "in the corner, in the corner of the room",
    "gray": "gray, gray, gray, grey", "large": "large, big", "small": "small, small, little",
}  # fmt: skip
_TEMPLATES = {
    "this is {a} {noun}. it is {fact}.": 6,
    "there is {a} {noun}. it is {fact}.": 1,
    "this is {a} {noun} {fact}. it is {more}.": 1.5,
    "the {noun} is {fact}. it is {more}.": 1,
    "{a} {noun} {fact}.": 0.7,
    "the {noun} {fact}": 1.5,
    "find the {noun} that is {fact}": 0.4,
    "where is the {noun} {fact}?": 0.2,
}
_TEMPLATE_PROBABILITIES = np.array(list(_TEMPLATES.values())) / sum(_TEMPLATES.values())
WeightedRelation = tuple[float, str, tuple[int, ...]]  # sampling weight, relation, anchor indices


class CaptionGenerator:
    """A template-based caption generator. Its methods take an `index` into `scanned.items`."""

    def __init__(self, scanned: ScannedRoom, rng: Rng) -> None:
        self.scanned, self.items, self.rng = scanned, scanned.items, rng
        self.labels = np.array([item.label for item in self.items])
        boxes = compute_boxes_by_label(scanned.xyz, scanned.instance, len(self.items))
        self.centres, self.sizes = boxes[:, :3], boxes[:, 3:]
        self.axis_gaps = compute_box_gap(boxes[:, None], boxes)
        self.gaps = np.linalg.norm(self.axis_gaps.clip(0), axis=2)

    def generate_captions(self, index: int) -> list[str]:
        """Return CAPTIONS_PER_OBJECT captions of object `index`, each with up to 2 relations."""
        rng, relations, captions = self.rng, list(self.find_spatial_relations(index)), []
        colour, size = self._classify_colour(index), self._classify_size(index)
        weights = np.array([relation[0] for relation in relations])
        templates = rng.choice(list(_TEMPLATES), CAPTIONS_PER_OBJECT, p=_TEMPLATE_PROBABILITIES)
        for template in templates.tolist():
            selected = rng.choice(
                len(relations), min(2, len(relations)), False, weights / weights.sum()
            )
            fact, *more = (self._format_relation(index, *relations[i][1:]) for i in selected)
            adjectives = size if rng.random() < 0.4 else "", colour if rng.random() < 0.85 else ""
            words = [self._sample_phrase(adjective) for adjective in adjectives if adjective]
            noun = " ".join([*words, self._sample_noun(index)])
            article = "some" if noun.endswith("s") else "an" if noun[0] in "aeiou" else "a"
            if not more and "{more}" in template:
                template = next(iter(_TEMPLATES))
            captions.append(template.format(a=article, noun=noun, fact=fact, more="".join(more)))
        return captions

    def find_spatial_relations(self, index: int) -> Iterator[WeightedRelation]:
        """Yield (weight, relation, anchor indices) tuples for object `index`.

        The first is its location in the room; the others relate it to other objects.
        """
        item, gaps, sides = self.items[index], self.gaps[index], dict[str, int]()
        yield 0.25 if item.wall else 0.03, _classify_location(item), ()
        others = [i for i in gaps.argsort().tolist() if i != index and self.labels[i] != "object"]
        for other in (i for i in others[:8] if gaps[i] < _NEAR_GAP):
            relation = self._classify_relation(index, other)
            has_same_label = self.labels[other] == item.label
            salience = min(self.sizes[other].max(), 1.2) * (0.3 if has_same_label else 1)
            weight = salience * np.exp(-3 * gaps[other])
            yield weight * (3 if relation in ("on", "at", "in") else 1), relation, (other,)
            if relation in ("next to", "near") and (side := self._classify_side(index, other)):
                yield weight, side, (other,)
                sides.setdefault(side, other)
        if sides.keys() >= {"left", "right"}:
            yield 0.4, "between", (sides["left"], sides["right"])
        distractors = self._find_distractors(index)
        if not len(distractors):
            return
        for other in others:
            if self.sizes[other].max() > 0.6 and not len(self._find_distractors(other)):
                margins = self.gaps[distractors, other] - gaps[other]
                if margins.min() > 0.2:
                    yield 0.2 / (1 + gaps[other]), "closest to", (other,)
                if margins.max() < -0.3:
                    yield 0.03, "farthest from", (other,)

    def _find_distractors(self, index: int) -> np.ndarray:
        """Return the indices of the other objects that have the label of object `index`."""
        indices = np.flatnonzero(self.labels == self.labels[index])
        return indices[indices != index]

    def _classify_colour(self, index: int) -> str:
        """Return the colour name of object `index`, or "" if multicoloured or without RGB."""
        if self.scanned.rgb is None:
            return ""
        rgb = self.scanned.rgb[self.scanned.instance == index]
        name = classify_colour(np.median(rgb, 0))
        counts = Counter(map(classify_colour, rgb[:: len(rgb) // 12 + 1]))
        return name if 3 * counts[name] >= counts.total() else ""

    def _classify_relation(self, index: int, other: int) -> str:
        """Return the preposition that relates object `index` to object `other`."""
        item, anchor = self.items[index], self.items[other]
        is_higher = self.centres[index, 2] > self.centres[other, 2]
        is_adjacent = self.gaps[index, other] < _NEXT_TO_GAP
        overlap = -self.axis_gaps[index, other, :2] / self.sizes[[index, other], :2].min(0)
        is_stacked, is_touching = overlap.min() > 0.3, self.axis_gaps[index, other, 2] < 0.04
        if item.label in ("chair", "stool") and anchor.label in ("table", "desk", "counter"):
            return "at" if is_adjacent else "near"
        if is_stacked and (item.label, anchor.label) == ("sink", "counter"):
            return "in"
        if is_stacked and is_higher and item.pose.z > anchor.pose.z + 0.25:
            if is_touching and (item.wall is None or item.label == "counter"):
                return "on"
            if item.pose.z > anchor.pose.z + 0.8 * anchor.height:
                return "above"
        if is_stacked and anchor.pose.z > item.pose.z + 0.8 * item.height:
            return "under"
        return "next to" if is_adjacent else "near"

    def _classify_side(self, index: int, other: int) -> str:
        """Return the direction of object `index` from object `other`, viewed towards its wall.

        The value is "left", "right", "in front of", or "" if none applies.
        """
        anchor = self.items[other]
        if anchor.wall is None:
            return ""
        rotation = build_z_rotation(anchor.pose.heading)
        left, forward, _ = (self.centres[index] - self.centres[other]) @ rotation
        if abs(left) > anchor.width / 2 and abs(forward) < 0.5:
            return "left" if left > 0 else "right"
        is_in_front = abs(left) < anchor.width / 2 and forward > anchor.depth / 2 + 0.1
        return "in front of" if is_in_front else ""

    def _classify_size(self, index: int) -> str:
        """Return the size adjective of object `index`: "tall", "large", "small" or "".

        The adjectives "large" and "small" are relative to objects with the same label.
        """
        label, distractors = self.labels[index], self._find_distractors(index)
        if label in ("door", "window"):  # often only partly scanned
            return ""
        if label in ("cabinet", "bookshelf", "lamp", "shelf") and self.sizes[index, 2] > 1.6:
            return "tall"
        volumes = (self.sizes + 0.1).prod(1)
        ratios = volumes[index] / volumes[distractors] if len(distractors) else np.ones(1)
        return "large" if ratios.min() > 1.6 else "small" if ratios.max() < 1 / 1.6 else ""

    def _format_relation(self, index: int, relation: str, anchors: tuple[int, ...]) -> str:
        articles = ["another" if self.labels[i] == self.labels[index] else "the" for i in anchors]
        nouns = [f"{article} {self._sample_noun(i)}" for article, i in zip(articles, anchors)]
        return f"{self._sample_phrase(relation)} {' and '.join(nouns)}".strip()

    def _sample_noun(self, index: int) -> str:
        item = self.items[index]
        synonyms = _LABEL_SYNONYMS.get(item.type_name) or _LABEL_SYNONYMS.get(item.label)
        if synonyms and self.rng.random() < _SYNONYM_PROBABILITY:
            return self._sample_synonym(synonyms)
        return item.label

    def _sample_phrase(self, phrase: str) -> str:
        return self._sample_synonym(_PHRASE_SYNONYMS.get(phrase, phrase))

    def _sample_synonym(self, synonyms: str) -> str:
        choices = synonyms.split(", ")
        return choices[self.rng.integers(len(choices))]


def _classify_location(item: Item) -> str:
    """Return the phrase for the location of `item` relative to the floor and walls."""
    if item.wall is None:
        return "on the floor" if item.pose.z < 0.05 else "in the room"
    if item.label in ("door", "window"):
        return "in the wall"
    if item.pose.z > 0.3 and item.label != "counter":
        return "on the wall"
    gaps = item.offset - item.width / 2, item.wall.length - item.offset - item.width / 2
    if any(gap < 0.2 and is_corner for gap, is_corner in zip(gaps, item.wall.ends_in_corner)):
        return "in the corner"
    return "against the wall"
