"""Visual grounding: scoring a scene's objects as the referent of a sentence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from vote2cap.data.proposals import Proposals
from vote2cap.inference.prediction import SceneDetections
from vote2cap.model.deduplication import find_distinct_indices
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import pad_token_ids

_SCORE_POWER = 2  # detectors are overconfident: score ** 2 is closer to P(the box is correct)


@torch.no_grad()
def add_grounding_logits(
    model: Vote2Cap, scene: SceneDetections, sentences: Sequence[Sequence[str]]
) -> Proposals:
    """Return the scene's proposals with `grounding_logits` [proposals, sentences] set.

    `sentences` are tokenised. Proposals that are classified as background get -inf.
    """
    proposals, clues = scene
    grounding_logits = np.full((len(proposals.boxes), len(sentences)), -np.inf)
    if clues is not None and sentences:
        captioner, vocabulary = model.captioner, model.vocabulary
        assert captioner is not None and vocabulary is not None
        padded = pad_token_ids(list(map(vocabulary.encode, sentences)), captioner.config.max_words)
        token_ids, lengths = (torch.from_numpy(array).to(model.device) for array in padded)
        logits = captioner.score_sentences(clues, token_ids, lengths)
        log_prior = _SCORE_POWER * np.log(proposals.objectness[proposals.is_object, None] + 1e-6)
        grounding_logits[proposals.is_object] = logits.T.cpu().numpy() + log_prior
    return replace(proposals, grounding_logits=grounding_logits)


def select_grounded_boxes(proposals: Proposals) -> list[np.ndarray | None]:
    """Return each sentence's best box among the objects of `describe`, or None if it has none."""
    objects = proposals.select(proposals.is_object)
    objects = objects.select(find_distinct_indices(objects))
    assert objects.grounding_logits is not None
    per_sentence = objects.grounding_logits.T
    return [objects.boxes[logits.argmax()] if len(logits) else None for logits in per_sentence]
