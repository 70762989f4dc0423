"""The word-level vocabulary: conversion between tokens and token ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from vote2cap.errors import InputError
from vote2cap.files import read_json, write_json

SPECIAL_TOKENS = ("pad_", "unk", "sos", "eos")
PAD, UNKNOWN, START, END = range(4)


def pad_token_ids(
    sentences: Sequence[Sequence[int]], max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return padded token ids [S, T] and lengths [S], truncating sentences to `max_length`."""
    lengths = np.array([min(len(sentence), max_length) for sentence in sentences])
    token_ids = np.full((len(sentences), lengths.max()), PAD)
    for index, sentence in enumerate(sentences):
        token_ids[index, : lengths[index]] = sentence[:max_length]
    return token_ids, lengths


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """Create a vocabulary from `words` in id order, starting with SPECIAL_TOKENS."""
        self.words = tuple(words)
        self._ids = {word: index for index, word in enumerate(words) if index > END}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int = 1) -> "Vocabulary":
        """Build a vocabulary of the tokens that occur at least `min_count` times in `sentences`.

        Tokens are sorted by descending count, then alphabetically.
        """
        counts = Counter(word for sentence in sentences for word in sentence)
        frequent = {word for word, count in counts.items() if count >= min_count}
        words = sorted(frequent - set(SPECIAL_TOKENS), key=lambda word: (-counts[word], word))
        return cls([*SPECIAL_TOKENS, *words])

    def merge_vocabulary(self, other: "Vocabulary") -> "Vocabulary":
        """Return a vocabulary with the new words of `other` appended; existing ids are kept."""
        new_words = [word for word in other.words[END + 1 :] if word not in self._ids]
        return Vocabulary([*self.words, *new_words])

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Return the ids of `tokens` followed by END; out-of-vocabulary tokens map to UNKNOWN."""
        return [*(self._ids.get(token, UNKNOWN) for token in tokens), END]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the words of `ids` before the first END, joined by spaces."""
        length = ids.index(END) if END in ids else len(ids)
        return " ".join(self.words[index] for index in ids[:length])

    def save(self, path: Path) -> None:
        write_json(path, {"word2idx": {word: index for index, word in enumerate(self.words)}})

    @classmethod
    def from_file(cls, path: Path) -> "Vocabulary":
        """Read the `word2idx` mapping in `path`, written by `save` or upstream Vote2Cap-DETR."""
        content = read_json(path)
        try:
            words_by_id = {int(index): word for word, index in content["word2idx"].items()}
            words = [words_by_id[index] for index in range(len(words_by_id))]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{path}: word2idx must map words to the ids 0, 1, ...") from None
        if words[END : END + 1] != ["eos"]:
            raise InputError(f"{path}: ids 0 to 3 must be {', '.join(SPECIAL_TOKENS)}: {words[:4]}")
        return cls(words)
