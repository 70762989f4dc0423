"""Attribution of the CIDEr deficit to localisation errors and caption errors."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from vote2cap.data.scene import Objects
from vote2cap.ops.boxes import compute_box_gap
from vote2cap.text.inflection import pluralize_noun

CAUSES = {
    "Missed box": "No prediction reaches IoU 0.25",
    "Loose box": "The highest IoU is between 0.25 and 0.5",
    "Wrong class": "The caption's subject is not a noun that the references use for this class",
    "Wrong colour": "The subject has a colour, and the references contain only other colours",
    "Wrong neighbour": "The caption names a class that is in no reference and not within 1.5 m",
    "Other phrasing": "None of these errors was detected",
    "Equals a reference": "Exact match, although another reference may score higher",
}
_NEIGHBOUR_RADIUS = 1.5  # metres
_MIN_SYNONYM_FRACTION = 0.1  # of the references to a label's objects
_COLOURS = {
    "black", "white", "grey", "brown", "beige", "red", "orange", "yellow", "green", "blue",
    "purple", "pink",
}  # fmt: skip
_COLOUR_ALIASES = {"gray": "grey", "silver": "grey", "tan": "beige", "cream": "beige"}
_SUBJECT_TERMINATORS = {
    ".", "above", "against", "at", "behind", "below", "beside", "between", "by", "closest", "in",
    "left", "near", "next", "of", "on", "right", "to", "under", "with",
}  # fmt: skip
Row = Mapping[str, Any]  # a row of objects.parquet


def compute_cider_losses(
    rows: Sequence[Row], ground_truth: Mapping[str, Objects]
) -> dict[str, dict[str, float]]:
    """Return the object count and strict C@0.5 deficit of `rows` for each key of CAUSES.

    The deficit is relative to each object's highest-scoring reference.
    """
    losses = {cause: {"objects": 0, "lost": 0.0} for cause in CAUSES}
    for row, cause in zip(rows, classify_errors(rows, ground_truth)):
        losses[cause]["objects"] += 1
        losses[cause]["lost"] += (row["best_reference_C"] - row["C@0.5"]) / len(rows)
    return losses


def classify_errors(rows: Sequence[Row], ground_truth: Mapping[str, Objects]) -> list[str]:
    """Return the first applicable key of CAUSES for each of `rows`."""
    synonyms = _collect_synonyms(rows, ground_truth)
    nouns = set().union(*synonyms.values())
    return [_classify_error(row, ground_truth[row["scene"]], synonyms, nouns) for row in rows]


def _classify_error(
    row: Row, objects: Objects, synonyms: Mapping[str, set[str]], nouns: set[str]
) -> str:
    if row["iou"] < 0.5:
        return "Missed box" if row["iou"] < 0.25 else "Loose box"
    if row["caption"] in row["references"]:
        return "Equals a reference"
    index = objects.get_box_index(row["object_id"])
    assert index is not None
    subject = _extract_subject(row["caption"])
    valid_words = synonyms[objects.labels[index]].union(*map(_extract_subject, row["references"]))
    if subject & nouns and not subject & nouns & valid_words:
        return "Wrong class"
    reference_words = {word for text in row["references"] for word in text.split()}
    colours, reference_colours = _extract_colours(subject), _extract_colours(reference_words)
    if colours and reference_colours and not colours & reference_colours:
        return "Wrong colour"
    gaps = np.linalg.norm(compute_box_gap(objects.boxes[index], objects.boxes).clip(0), axis=1)
    neighbours = [label for label, gap in zip(objects.labels, gaps) if gap < _NEIGHBOUR_RADIUS]
    supported_words = subject.union(reference_words, *(synonyms[label] for label in neighbours))
    unsupported_nouns = (set(row["caption"].split()) & nouns) - supported_words
    return "Wrong neighbour" if unsupported_nouns else "Other phrasing"


def _collect_synonyms(
    rows: Sequence[Row], ground_truth: Mapping[str, Objects]
) -> dict[str, set[str]]:
    """Map each label to its head noun and the frequent head nouns in its references.

    A head noun is a label's last word. For example, "desk" can be a synonym of the label "table".
    """
    heads = {label: label.split()[-1:] for o in ground_truth.values() for label in o.labels}
    nouns = {word for words in heads.values() for word in words}
    noun_counts, reference_counts = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for row in rows:
        objects = ground_truth[row["scene"]]
        if (index := objects.get_box_index(row["object_id"])) is not None:
            label = objects.labels[index]
            reference_counts[label] += len(row["references"])
            for text in row["references"]:
                noun_counts[label].update(_extract_subject(text) & nouns)
    synonyms = {}
    for label, head in heads.items():
        min_count = _MIN_SYNONYM_FRACTION * reference_counts[label]
        frequent = [noun for noun, count in noun_counts[label].items() if count >= min_count]
        plurals = set(map(pluralize_noun, head + frequent))
        synonyms[label] = {noun for noun in nouns if pluralize_noun(noun) in plurals}
    return synonyms


def _extract_subject(text: str) -> set[str]:
    """Return the set of words in `text` before the first of _SUBJECT_TERMINATORS."""
    return set(takewhile(lambda word: word not in _SUBJECT_TERMINATORS, text.split()))


def _extract_colours(words: set[str]) -> set[str]:
    return {_COLOUR_ALIASES.get(word, word) for word in words} & _COLOURS
