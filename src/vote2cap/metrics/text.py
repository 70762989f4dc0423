"""Vectorised CIDEr, BLEU-4, METEOR and ROUGE-L, with the same values as pycocoevalcap."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from vote2cap.metrics.bootstrap import Score
from vote2cap.metrics.cider import CiderD
from vote2cap.metrics.meteor import Meteor
from vote2cap.ops.ngrams import ORDERS, combine_hashes, extract_ragged_ngrams, lookup_indices

SINGLE_ITEM_WARNING = (
    "Only 1 item is scored, so CIDEr is 0: all inverse document frequencies are 0."
)
METRICS = {"C": "CIDEr", "B-4": "BLEU-4", "M": "METEOR", "R": "ROUGE-L"}
_ROUGE_BETA = 1.2
TokenIds = list[int]


def compute_text_score(
    metric: str,
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    meteor: Meteor | None = None,
) -> Score | None:
    """Return `metric` (a key of METRICS) in percent, or None if METEOR is unavailable.

    The tokens of `candidates` and `references` must be separated by single spaces.
    """
    if metric == "M":
        return meteor.compute_score(candidates, references) if meteor else None
    if metric == "R":
        rouge_scores = np.array(list(map(_compute_rouge_l, candidates, references)))
        return Score.from_item_scores(100 * rouge_scores)
    vocabulary = defaultdict[str, int](count().__next__)

    def encode_texts(texts: Sequence[str]) -> list[TokenIds]:
        return [[vocabulary[token] for token in text.split()] for text in texts]

    candidate_ids, reference_ids = encode_texts(candidates), list(map(encode_texts, references))
    if metric == "B-4":
        return _compute_bleu(candidate_ids, reference_ids)
    return Score.from_item_scores(100 * CiderD(reference_ids).score_per_object(candidate_ids))


def _compute_bleu(candidates: list[TokenIds], references: list[list[TokenIds]]) -> Score:
    """Return corpus-level and per-sentence BLEU-4 of `candidates` against `references`.

    Counts are clipped: an n-gram's k-th occurrence matches if some reference has k occurrences.
    """
    ngrams = extract_ragged_ngrams(candidates)
    targets = extract_ragged_ngrams([*chain(*references)])
    item_indices = np.arange(len(references)).repeat([len(group) for group in references])
    target_hashes = np.sort(combine_hashes(targets.feature, item_indices[targets.sentence]))
    is_match = lookup_indices(target_hashes, combine_hashes(ngrams.feature, ngrams.sentence)) >= 0
    bins, bin_count = ngrams.sentence * ORDERS + ngrams.order, len(candidates) * ORDERS
    match_counts = np.bincount(bins, is_match, bin_count).reshape(-1, ORDERS)
    ngram_counts = np.bincount(bins, None, bin_count).reshape(-1, ORDERS)
    closest_lengths = [
        min((abs(len(reference) - len(candidate)), len(reference)) for reference in group)[1]
        for candidate, group in zip(candidates, references)
    ]
    statistics = np.c_[match_counts, ngram_counts, closest_lengths]
    total = float(_aggregate_bleu(statistics.sum(0)))
    return Score(total, _aggregate_bleu(statistics), statistics, _aggregate_bleu)


def _aggregate_bleu(sums: np.ndarray) -> np.ndarray:
    """Return BLEU-4 from `sums` [..., 9]: 4 match counts, 4 n-gram counts, the reference length."""
    precisions = (sums[..., :4] + 1e-15) / (sums[..., 4:8] + 1e-9)
    candidate_length, reference_length = sums[..., 4] + 1e-15, sums[..., 8] + 1e-9
    brevity_penalty = np.exp(np.minimum(1 - reference_length / candidate_length, 0))
    return 100 * brevity_penalty * precisions.prod(-1) ** 0.25


def _compute_rouge_l(candidate: str, references: Sequence[str]) -> float:
    tokens, targets = candidate.split(" "), [reference.split(" ") for reference in references]
    lcs_lengths = _compute_lcs_lengths(tokens, targets)
    precision = max(lcs_lengths) / len(tokens)
    recall = max(length / len(target) for length, target in zip(lcs_lengths, targets))
    weight = _ROUGE_BETA**2
    return (1 + weight) * precision * recall / (recall + weight * precision) if recall else 0.0


def _compute_lcs_lengths(tokens: list[str], targets: list[list[str]]) -> list[int]:
    """Return the length of the longest common subsequence of `tokens` with each of `targets`.

    The algorithm is bit-parallel (Hyyrö, 2004): an integer holds one row of the DP table.
    """
    position_masks, all_bits, lengths = defaultdict[str, int](int), (1 << len(tokens)) - 1, []
    for position, token in enumerate(tokens):
        position_masks[token] |= 1 << position
    for target in targets:
        row = all_bits
        for token in target:
            matched = row & position_masks[token]
            row = (row + matched | row - matched) & all_bits
        lengths.append(len(tokens) - row.bit_count())
    return lengths
