"""Baselines for caption scores: a constant caption (lower) and the best reference (upper)."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from vote2cap.data.annotations import References
from vote2cap.data.proposals import Proposals
from vote2cap.metrics.cider import CiderD
from vote2cap.text.vocabulary import START, Vocabulary


def select_baseline_caption(references: References) -> str:
    """Return the caption in the training `references` with the highest mean CIDEr over them."""
    sentences = list(chain.from_iterable(references.values()))
    vocabulary = Vocabulary.from_sentences(sentences)
    encoded = [[[START, *vocabulary.encode(t)] for t in group] for group in references.values()]
    return " ".join(sentences[CiderD(encoded).find_consensus_sentence()])


def compute_best_reference_scores(references: References) -> list[float]:
    """Return each object's highest CIDEr, in percent, with its references as the candidates."""
    vocabulary = Vocabulary.from_sentences(chain.from_iterable(references.values()))
    encoded = [[vocabulary.encode(t)[:-1] for t in group] for group in references.values()]
    return (100 * CiderD(encoded).score_best_references()).tolist()


def replace_captions(predictions: Mapping[str, Proposals], caption: str) -> dict[str, Proposals]:
    """Return a copy of `predictions` with every caption replaced by `caption`."""
    return {
        scene: replace(proposals, captions=[caption] * len(proposals.captions))
        for scene, proposals in predictions.items()
    }
