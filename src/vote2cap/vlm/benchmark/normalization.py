"""Text normalization applied to answers before they are compared."""

import re
import unicodedata

from vote2cap.text.inflection import spell_number

# LEO's corrections of typos in ScanQA's and SQA3D's references, which later papers adopted.
_CORRECTIONS = {
    "letf": "left", "let": "left", "tehre": "there", "rigth": "right", "rght": "right",
    "behine": "behind", "tv": "TV", "chai": "chair", "wasing": "washing", "waslked": "walked",
    "oclock": "o'clock", "none": "zero",
} | {str(number): spell_number(number) for number in (*range(21), 23)}  # fmt: skip
_BRACKETS = {"(": "-lrb-", ")": "-rrb-"}  # COCO's scorer intends to drop these, but keeps them
_ARTICLES = ("a", "an", "the")
_TOKEN = re.compile(
    r"can(?=not\b)|\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|o'clock|\w+(?:[-/]\w+)*|[()]"
)


def normalize_leo_answer(answer: str) -> str:
    """Return `answer` normalized as in LEO and GaussianVLM, including their edge cases."""
    answer = re.sub(r"[^a-z0-9,'\s:-]", "", re.sub(" +", " ", answer.lower().strip(" ")))
    answer = re.sub(r"\bo' +clock\b", "o'clock", answer)
    answer = re.sub(r"\w+", lambda word: _CORRECTIONS.get(word[0], word[0]), answer)
    answer = re.sub(r"\b([a-zA-Z]+)\d\b", r"\1", answer)
    for article in _ARTICLES:
        answer = re.sub(rf"\b{article} ([a-zA-Z]+)", r"\1", answer)
    return re.sub(r"\bbackwards\b", "backward", answer)


def normalize_for_exact_match(answer: str) -> str:
    """Return `answer` with LEO's normalization, no punctuation, and non-ASCII letters retained.

    Whitespace is collapsed to single spaces.
    """
    answer = _normalize_unicode(answer).replace("o' clock", "o'clock").replace("'", "")
    words = []
    for word in re.findall(r"\d+(?:\.\d+)?(?!\w)|\w+", answer):
        word = spell_number(int(word)) if word.isdecimal() and len(word) < 3 else word
        word = re.sub(r"^([a-z]+)\d$", r"\1", _CORRECTIONS.get(word, word).lower().replace("'", ""))
        words += ["backward"] if word == "backwards" else word.split("-")
    return " ".join([word for word in words[:-1] if word not in _ARTICLES] + words[-1:])


def tokenise_coco_caption(text: str) -> str:
    """Return `text` as lowercase Treebank tokens without punctuation, matching COCO's scorer."""
    tokens = _TOKEN.findall(_normalize_unicode(text))
    return " ".join(_BRACKETS.get(token, token) for token in tokens)


def strip_sos_eos(text: str) -> str:
    """Return `text` without its enclosing `sos` and `eos` tokens."""
    return re.sub(r"^\s*sos\s(.*?)\s?\beos\s*$", r"\1", text, flags=re.DOTALL)


def _normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
