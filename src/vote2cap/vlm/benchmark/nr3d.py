"""The subsets of Nr3D's sentences that ReferIt3D reports results on."""

from ast import literal_eval
from pathlib import Path

from vote2cap.data.delimited import parse_integer, read_table
from vote2cap.errors import InputError

SUBSETS = ("ReferIt3D", "easy", "hard", "view-dependent", "view-independent")
_SUBSET_COLUMNS = {"stimulus_id", "tokens", "mentions_target_class"}
_MAX_TOKENS = 24
_VIEW_WORDS = {
    "front", "behind", "back", "right", "left", "facing", "leftmost", "rightmost", "looking",
    "across",
}  # fmt: skip
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def read_subsets(path: Path) -> list[str]:
    """Return each row's subset names joined by spaces, or "" if `_SUBSET_COLUMNS` are missing."""
    rows = read_table(path, ("scan_id", "target_id", "utterance"))
    return [" ".join(_find_subsets(row, f"{path}, line {line}")) for line, row in rows]


def _find_subsets(row: dict[str, str], location: str) -> list[str]:
    if not row.keys() >= _SUBSET_COLUMNS:
        return []
    flag = row["mentions_target_class"]
    if flag.lower() not in _BOOLEANS:
        raise InputError(f"{location}: mentions_target_class must be True or False, got {flag!r}")
    tokens = _parse_tokens(row["tokens"], location)
    if not _BOOLEANS[flag.lower()] or len(tokens) > _MAX_TOKENS:
        return []
    # SCENE-LABEL-COUNT-TARGET-DISTRACTORS, where COUNT is the number of objects with that label.
    count = "".join(row["stimulus_id"].split("-")[2:3])
    is_easy = parse_integer(count, f"{location}: field 3 of stimulus_id") <= 2
    view = "view-independent" if _VIEW_WORDS.isdisjoint(tokens) else "view-dependent"
    return ["ReferIt3D", "easy" if is_easy else "hard", view]


def _parse_tokens(value: str, location: str) -> list[str]:
    try:
        if isinstance(tokens := literal_eval(value), list):
            return list(map(str, tokens))
    except (SyntaxError, TypeError, ValueError):
        pass
    raise InputError(f"{location}: tokens must be a list like ['a', 'bed'], got {value!r:.100}")
