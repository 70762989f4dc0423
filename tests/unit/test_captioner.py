"""Cached search against full recomputation, on a model whose captions vary in length."""

import pytest
import tiny
import torch

from vote2cap.model.captioner import Clues
from vote2cap.model.generation.search import beam_search, greedy_search, score_beams
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import END


@pytest.fixture
def captioner(clues):
    """A random captioner, resampled until its captions have more than two distinct lengths."""
    module = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY).captioner.eval().requires_grad_(False)
    for _ in range(50):
        for weight in module.language.parameters():
            weight.normal_(0, 0.4)
        if len(beam_search(module, clues, 3, 1).lengths.unique()) > 2:
            break
    return module


@pytest.fixture
def clues():
    return Clues(3 * torch.randn(24, 2, 32), torch.randn(24, 4, 32))


def run_reference_beam_search(captioner, clues, beam_count):
    """Return one object's finished (score, token ids), with no cache and no early stopping."""

    def compute_next_logits(token_ids):
        return captioner(clues, torch.tensor([[[*token_ids, 0]]]))[0, 0, -1]

    logits, tokens = compute_next_logits([]).topk(beam_count)
    active = [(p, [token]) for p, token in zip(logits.log_softmax(0).tolist(), tokens.tolist())]
    finished = []
    for length in range(2, 9):
        candidates = [
            (total + log_prob, [*token_ids, token])
            for total, token_ids in active
            for token, log_prob in enumerate(compute_next_logits(token_ids).log_softmax(0).tolist())
            if length < 8 or token == END
        ]
        selected = sorted(candidates, reverse=True)[:beam_count]
        finished += [(total / length, ids) for total, ids in selected if ids[-1] == END]
        active = [(total, ids) for total, ids in selected if ids[-1] != END]
    return sorted(finished, reverse=True)


def test_greedy_search_selects_the_argmax_at_each_step(captioner, clues):
    token_ids = greedy_search(captioner, clues)
    is_padding = (token_ids == END).cumsum(1) - (token_ids == END).long() > 0
    expected = captioner(clues, token_ids[:, None])[:, 0].argmax(-1).masked_fill(is_padding, END)
    assert token_ids.equal(expected)


@pytest.mark.parametrize("keep", [1, 3])
def test_beam_search_matches_the_uncached_reference(captioner, clues, keep):
    beams = beam_search(captioner, clues, 3, keep)
    assert len(beams.lengths.unique()) > 2
    for index, (token_ids, lengths, scores) in enumerate(zip(*beams)):
        expected = run_reference_beam_search(captioner, clues.select([index]), 3)[:keep]
        actual = [ids[:length].tolist() for ids, length in zip(token_ids, lengths)]
        assert actual == [ids for _, ids in expected]
        assert scores.tolist() == pytest.approx([score for score, _ in expected], abs=1e-4)


def test_score_beams_reproduces_the_search_scores(captioner, clues):
    token_ids, lengths, scores = beam_search(captioner, clues, 3, 3)
    torch.testing.assert_close(score_beams(captioner, clues, token_ids, lengths), scores)
