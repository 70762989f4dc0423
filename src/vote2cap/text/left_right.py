"""Swapping "left" and "right" in the captions of mirrored scenes."""

from collections.abc import Sequence

_PAIRS = (("left", "right"), ("leftmost", "rightmost"), ("lefthand", "righthand"),
          ("left-hand", "right-hand"), ("left-most", "right-most"),
          ("clockwise", "counterclockwise"))  # fmt: skip
_OPPOSITE = {word: other for pair in _PAIRS for word, other in (pair, pair[::-1])}
# Before these, "right" is an adverb ("right next to the bed") unless it follows a determiner.
_PREPOSITIONS = {
    "above", "across", "after", "against", "along", "as", "at", "before", "behind", "below",
    "beneath", "beside", "between", "by", "in", "inside", "near", "next", "on", "opposite",
    "outside", "over", "under", "underneath", "up", "when", "where",
}  # fmt: skip
_DETERMINERS = {
    "the", "its", "s", "'s", "your", "my", "their", "to", "on", "far", "top", "bottom", "upper",
    "lower",
}  # fmt: skip


def swap_left_right(tokens: Sequence[str]) -> list[str]:
    """Return `tokens` with English left/right and clockwise/counterclockwise terms swapped."""
    return [
        token
        if token == "right" and following in _PREPOSITIONS and previous not in _DETERMINERS
        else _OPPOSITE.get(token, token)
        for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""])
    ]
