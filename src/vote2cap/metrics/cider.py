"""CIDEr-D against a fixed reference corpus, used as a metric and as the SCST reward."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from vote2cap.ops.ngrams import (
    ORDERS,
    NgramOccurrences,
    NgramWeights,
    compute_length_penalty,
    extract_ngrams,
    extract_ragged_ngrams,
    lookup_indices,
)


class CiderD:
    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        """Index each object's `references` (token ids) and compute their document frequencies."""
        sentences = [sentence for group in references for sentence in group]
        self._group_sizes = np.array([len(group) for group in references])
        self._group_starts = self._group_sizes.cumsum() - self._group_sizes
        self._object_indices = np.arange(len(references)).repeat(self._group_sizes)
        self._lengths = np.array([len(sentence) for sentence in sentences])
        self._ngrams = ngrams = extract_ragged_ngrams(sentences)
        # return_counts makes np.unique sort, which is faster here than its hash table.
        self._features = np.unique(ngrams.feature, return_counts=True)[0]
        self.weights = NgramWeights.from_occurrences(ngrams, self._object_indices)
        self._references = self._build_vectors(ngrams, len(sentences), as_reference=True)

    def score_candidates(
        self, token_ids: np.ndarray, lengths: np.ndarray, object_indices: np.ndarray
    ) -> np.ndarray:
        """Return CIDEr-D [S], from 0 to 10, of `token_ids` [S, T] for `object_indices` [S]."""
        return self._score_ngrams(extract_ngrams(token_ids, lengths), lengths, object_indices)

    def score_per_object(self, candidates: Sequence[Sequence[int]]) -> np.ndarray:
        """Return CIDEr-D, from 0 to 10, of `candidates[i]` against the references of object i."""
        lengths = np.array([len(candidate) for candidate in candidates])
        ngrams = extract_ragged_ngrams(candidates)
        return self._score_ngrams(ngrams, lengths, np.arange(len(candidates)))

    def _score_ngrams(
        self, ngrams: NgramOccurrences, lengths: np.ndarray, object_indices: np.ndarray
    ) -> np.ndarray:
        sizes = self._group_sizes[object_indices]
        # `candidate` and `reference` are the indices of all pairs to compare.
        candidate = np.arange(len(lengths)).repeat(sizes)
        offsets = self._group_starts[object_indices] - (sizes.cumsum() - sizes)
        reference = np.arange(len(candidate)) + offsets[candidate]
        vectors = self._build_vectors(ngrams, len(lengths), as_reference=False)
        similarity = vectors[candidate].multiply(self._references[reference]).sum(1)
        similarity *= compute_length_penalty(lengths[candidate] - self._lengths[reference])
        return np.bincount(candidate, similarity, len(lengths)) * (10 / ORDERS) / sizes

    def score_best_references(self) -> np.ndarray:
        """Return each object's maximum CIDEr-D when its references are scored as candidates."""
        scores = self._score_ngrams(self._ngrams, self._lengths, self._object_indices)
        return np.maximum.reduceat(scores, self._group_starts)

    def find_consensus_sentence(self) -> int:
        """Return the index of the corpus sentence with the highest mean score over all objects."""
        candidates = self._build_vectors(self._ngrams, len(self._lengths), as_reference=False)
        weights = (1 / self._group_sizes).repeat(self._group_sizes)
        totals = np.zeros(len(self._lengths))
        for length in np.unique(self._lengths):
            indices = np.flatnonzero(self._lengths == length)
            pooled = (weights * compute_length_penalty(length - self._lengths)) @ self._references
            totals[indices] = candidates[indices] @ pooled
        return int(totals.argmax())

    def _build_vectors(
        self, ngrams: NgramOccurrences, sentence_count: int, as_reference: bool
    ) -> csr_array:
        """Return sparse TF-IDF vectors [sentence_count, F] over the F features of the corpus."""
        values = self.weights.compute_vector_entries(ngrams)
        if as_reference:
            values = values * ngrams.term_frequency
        columns = lookup_indices(self._features, ngrams.feature)
        in_corpus = columns >= 0
        coordinates = ngrams.sentence[in_corpus], columns[in_corpus]
        return csr_array((values[in_corpus], coordinates), (sentence_count, len(self._features)))
