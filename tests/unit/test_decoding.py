"""Sampling, consensus and likelihoods, each against a reference implementation."""

from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from vote2cap import InputError
from vote2cap.metrics.cider import CiderD
from vote2cap.model.captioner import Clues
from vote2cap.model.config import Decoding
from vote2cap.model.generation.consensus import (
    compute_mbr_utilities,
    decode_consensus,
    splice_captions,
)
from vote2cap.model.generation.likelihood import compute_log_likelihoods
from vote2cap.model.generation.sampling import compute_sequence_lengths, sample_sequences
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import END, START, UNKNOWN

MAX_LENGTH = tiny.CONFIG.captioner.max_words


@pytest.fixture
def captioner():
    module = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY).captioner.eval().requires_grad_(False)
    for weight in module.language.parameters():
        weight.normal_(0, 0.3)
    return module


@pytest.fixture
def clues():
    return Clues(torch.randn(6, 2, 32), torch.randn(6, 4, 32))


def test_cached_sampling_matches_full_recomputation(captioner, clues, monkeypatch):
    uniform = torch.rand(6, 20, MAX_LENGTH)
    cached = sample_sequences(captioner, clues, uniform, 0.8, 0.01)
    monkeypatch.setattr("vote2cap.model.generation.sampling.supports_kv_cache", lambda _: False)
    uncached = sample_sequences(captioner, clues, uniform, 0.8, 0.01)
    assert len(compute_sequence_lengths(cached).unique()) > 2
    assert (cached == uncached).all(-1).float().mean() > 0.98


def test_token_frequencies_match_the_predicted_probabilities(captioner, clues):
    uniform = torch.rand(1, 1000, MAX_LENGTH)
    uniform[0, :, 0] = (torch.arange(1000) + 0.5) / 1000
    tokens = sample_sequences(captioner, clues.select(slice(1)), uniform)[0, :, 0]
    expected = captioner(clues, torch.full((6, 1, 1), END))[0, 0, 0].softmax(-1)
    assert tokens.bincount(minlength=len(expected)) / 1000 == pytest.approx(expected, abs=0.002)


def test_captions_are_spliced_at_their_first_full_stop():
    captions = [[4, 9, 5, 6, 9], [7, 8, 9, END, END], [6, 6, END, END, END]]
    first, second, no_stop = splice_captions(np.array([captions]), 9).reshape(3, 3, 5).tolist()
    assert first == [captions[0], [4, 9, END, END, END], captions[0]]
    assert second == [captions[1]] * 3  # the first caption's remainder would exceed the length
    assert no_stop == [captions[2]] * 3


@pytest.mark.parametrize("candidates", [0, 4])
def test_consensus_is_independent_of_the_batch(captioner, clues, candidates):
    decoding = Decoding(samples=8, candidates=candidates)
    unbatched = [
        decode_consensus(captioner, clues.select([i]), decoding, None, 3) for i in range(6)
    ]
    assert decode_consensus(captioner, clues, decoding, None, 3).equal(torch.cat(unbatched))


@pytest.mark.parametrize("candidates", [0, 4])
def test_consensus_depends_on_the_seed(captioner, clues, candidates):
    decoding = Decoding(samples=8, candidates=candidates)
    first, second = (decode_consensus(captioner, clues, decoding, None, seed) for seed in (3, 4))
    assert not first.equal(second)


SENTENCES = st.lists(st.lists(st.integers(4, 7), max_size=6), min_size=3, max_size=3)


@given(st.lists(SENTENCES, min_size=2, max_size=4))
def test_agreement_equals_cider_against_the_other_samples(groups):
    references = [[[START, *sentence, END] for sentence in group] for group in groups]
    samples = np.array([[(sentence + [END] * 6)[:6] for sentence in group] for group in groups])
    scorer = CiderD(references)
    sentences = [sentence for group in references for sentence in group]
    token_ids = np.array([(sentence + [END] * 8)[:8] for sentence in sentences])
    lengths, group_index = np.array(list(map(len, sentences))), np.arange(len(groups)).repeat(3)
    cider = scorer.score_candidates(token_ids, lengths, group_index) * 3 * 4 / 10
    # A sentence's similarity to itself is 1 for each order that has an n-gram with non-zero IDF.
    document_frequency = Counter(
        ngram for group in references for ngram in {g for s in group for g in list_ngrams(s)}
    )
    self_similarity = [
        len({len(g) for g in list_ngrams(s) if document_frequency[g] < len(groups)})
        for s in sentences
    ]
    without_self = compute_mbr_utilities(samples, samples, scorer.weights)
    assert without_self.ravel() == pytest.approx(cider - self_similarity, abs=1e-6)
    with_self = compute_mbr_utilities(samples[:, :2].copy(), samples, scorer.weights)
    assert with_self == pytest.approx(cider.reshape(-1, 3)[:, :2], abs=1e-6)


def list_ngrams(sentence):
    return [tuple(sentence[i : i + n]) for n in range(1, 5) for i in range(len(sentence) - n + 1)]


def test_agreement_without_weights_ranks_the_typical_sample_first():
    samples = np.array([[[9, 8, 7, END], [4, 5, 6, END], [4, 5, 7, END], [4, 8, 6, END]]])
    assert compute_mbr_utilities(samples, samples, None).argmax() == 1


def test_log_likelihoods_sum_over_in_vocabulary_tokens(captioner, clues):
    token_ids = torch.randint(1, 10, (70, MAX_LENGTH))
    lengths, objects = torch.randint(1, MAX_LENGTH + 1, (70,)), torch.randint(6, (70,))
    log_probs = captioner(clues.select(objects), token_ids[:, None])[:, 0].log_softmax(-1)
    expected = [
        sum(steps[t, token] for t, token in enumerate(ids[:length].tolist()) if token != UNKNOWN)
        for steps, ids, length in zip(log_probs, token_ids, lengths)
    ]
    actual = compute_log_likelihoods(captioner, clues, objects, token_ids, lengths)
    assert actual.tolist() == pytest.approx(list(map(float, expected)), abs=1e-4)


def test_overrides_select_beam_search_or_consensus():
    default = Decoding(samples=32, temperature=0.7)
    assert default.apply_overrides(None, None) == default
    assert default.apply_overrides(3, None) == Decoding(3)
    assert default.apply_overrides(None, 8) == Decoding(samples=8, temperature=0.7)


@pytest.mark.parametrize(
    ("beams", "samples"), [(3, 8), (0, None), (None, 1), (None, 10**6), (None, 2.5)]
)
def test_invalid_overrides_are_rejected(beams, samples):
    with pytest.raises(InputError):
        Decoding(samples=32, temperature=0.7).apply_overrides(beams, samples)
