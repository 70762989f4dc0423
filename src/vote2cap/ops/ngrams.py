"""Vectorised n-gram features for CIDEr-D.

CIDEr-D clips a candidate's count of an n-gram at the reference's. Counting the first, second, ...
occurrence of an n-gram as separate features turns that minimum into a sparse dot product.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

ORDERS = 4
_SIGMA = 6
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NgramOccurrences(NamedTuple):
    """Parallel arrays with one element per occurrence of an n-gram in a sentence."""

    sentence: np.ndarray
    order: np.ndarray  # n - 1
    gram: np.ndarray  # a 64-bit hash
    feature: np.ndarray  # a hash of the n-gram and its occurrence index in the sentence
    term_frequency: np.ndarray  # the count of the n-gram in the sentence


def combine_hashes(previous: np.ndarray, value: np.ndarray) -> np.ndarray:
    mixed = previous + value.astype(np.uint64) + _HASH_MULTIPLIER
    for shift in (30, 27, 31):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * _HASH_MULTIPLIER
    return mixed


def extract_ngrams(token_ids: np.ndarray, lengths: np.ndarray) -> NgramOccurrences:
    """Return the n-grams of padded sentences `token_ids` [S, T] with `lengths` [S]."""
    max_length = token_ids.shape[1]
    padded = np.pad(token_ids, ((0, 0), (0, ORDERS)))
    rolling_hash, hashes_by_order = np.zeros(token_ids.shape, np.uint64), []
    for order in range(ORDERS):
        rolling_hash = combine_hashes(rolling_hash, padded[:, order : order + max_length])
        tagged = rolling_hash & ~np.uint64(7) | np.uint64(4 + order)  # 0 is reserved for padding
        hashes_by_order.append(tagged * (np.arange(max_length) + order < lengths[:, None]))
    grams = np.sort(np.concatenate(hashes_by_order, 1), 1)
    sentence, gram = grams.nonzero()[0], grams[grams != 0]
    is_first = np.ones(len(gram), bool)
    is_first[1:] = (gram[1:] != gram[:-1]) | (sentence[1:] != sentence[:-1])
    run_index = is_first.cumsum() - 1
    occurrence_index = np.arange(len(gram)) - is_first.nonzero()[0][run_index]
    order = (gram & np.uint64(3)).astype(np.int64)
    feature = np.where(is_first, gram, combine_hashes(~gram, occurrence_index))
    return NgramOccurrences(sentence, order, gram, feature, np.bincount(run_index)[run_index])


def extract_ragged_ngrams(sentences: Sequence[Sequence[int]]) -> NgramOccurrences:
    """Return the n-grams of unpadded `sentences`, bucketed by length to limit padding."""
    lengths, buckets = np.array([len(sentence) for sentence in sentences]), []
    padded_lengths = 2 ** np.ceil(np.log2(lengths.clip(16))).astype(int)
    for padded_length in np.unique(padded_lengths):
        indices = np.flatnonzero(padded_lengths == padded_length)
        token_ids = np.zeros((len(indices), padded_length), np.int32)
        group = (sentences[index] for index in indices.tolist())
        token_ids[np.arange(padded_length) < lengths[indices, None]] = [*chain(*group)]
        occurrences = extract_ngrams(token_ids, lengths[indices])
        buckets.append(occurrences._replace(sentence=indices[occurrences.sentence]))
    return NgramOccurrences(*map(np.concatenate, zip(*buckets)))


class NgramWeights(NamedTuple):
    """Inverse document frequencies. An n-gram absent from `grams` has the maximum weight."""

    grams: np.ndarray  # uint64 [G], sorted
    weights: np.ndarray  # [G + 1]; the last is the weight of absent n-grams

    @classmethod
    def from_occurrences(
        cls, occurrences: NgramOccurrences, document_index: np.ndarray
    ) -> "NgramWeights":
        """Compute the weights of a corpus, given the `document_index` [S] of each sentence."""
        grams, column = np.unique(occurrences.gram, return_inverse=True)
        shape = document_index.max() + 1, len(grams)
        row = document_index[occurrences.sentence]
        counts = csr_array((np.ones(len(column)), (row, column)), shape)
        document_frequency = counts.count_nonzero(0)
        repeated = document_frequency > 1
        return cls(grams[repeated], np.log(shape[0] / np.r_[document_frequency[repeated], 1]))

    def compute_vector_entries(self, occurrences: NgramOccurrences) -> np.ndarray:
        """Return each occurrence's entry in the normalised TF-IDF vector of a candidate.

        For a reference, multiply the entries by `term_frequency`.
        """
        weight = self.weights[lookup_indices(self.grams, occurrences.gram)]
        vector_index = occurrences.sentence * ORDERS + occurrences.order
        squared_norms = np.bincount(vector_index, occurrences.term_frequency * weight**2)
        norm = np.sqrt(squared_norms)[vector_index]
        return weight / np.where(norm > 0, norm, 1)


def lookup_indices(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the index of each of `hashes` in the sorted `table`, or -1 if it is absent."""
    unique_hashes, inverse = np.unique(hashes, return_inverse=True)  # sorted lookups are faster
    indices = table.searchsorted(unique_hashes)
    is_present = indices < len(table)
    is_present[is_present] = table[indices[is_present]] == unique_hashes[is_present]
    return np.where(is_present, indices, -1)[inverse]


def compute_length_penalty(difference: np.ndarray) -> np.ndarray:
    return np.exp(-(difference**2) / (2 * _SIGMA**2))
