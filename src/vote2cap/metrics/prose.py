"""Tokenisation of untokenised captions, consistent with the tokens of the references."""

import re
from collections.abc import Container

from vote2cap.data.annotations import tokenise_unicode

_SENTENCE_START = re.compile(r"\s*(?:[A-Z][a-z]|A )")
# The groups are leading punctuation, stem, clitic and trailing punctuation.
_WORD_SEGMENTS = re.compile(r"(\W*)(.*?)((?:n't|'s|'re)?)(\W*)", re.DOTALL)


def tokenize_caption(caption: str, vocabulary: Container[str]) -> str:
    """Return `caption` as space-separated tokens, or unchanged if it is already tokenised.

    `vocabulary` contains the tokens of the references.
    """
    has_attached_punctuation = any(
        re.search(r"\w\w[.,;!?]$", word) and word not in vocabulary for word in caption.split()
    )
    if not (has_attached_punctuation or _SENTENCE_START.match(caption)):
        return caption
    words = caption.lower().replace("\u2019", "'").split()
    return " ".join(token for word in words for token in _split_word(word, vocabulary))


def _split_word(word: str, vocabulary: Container[str]) -> list[str]:
    """Split `word` into tokens, keeping intact any segment that is in `vocabulary`.

    ScanRefer treats "l-shaped" and "'s" as single tokens, whereas Nr3D splits them.
    """
    if word in vocabulary:
        return [word]
    match, tokens = _WORD_SEGMENTS.fullmatch(word[:200]), list[str]()
    for segment in match.groups() if match else [word]:
        tokens += [segment] if segment in vocabulary else tokenise_unicode(segment)
    return tokens
