"""Sentence-BERT similarity and NLTK's METEOR, the two metrics that require downloads."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from vote2cap.errors import InputError
from vote2cap.utils.imports import import_optional
from vote2cap.vlm.libraries import use_transformers


def compute_similarities(
    candidates: Sequence[str], references: Sequence[Sequence[str]], model_name: str
) -> np.ndarray:
    """Return each candidate's maximum cosine similarity with its references."""
    texts = sorted({*candidates, *(text for group in references for text in group)})
    vectors = _load_encoder(model_name).encode(texts, batch_size=128, normalize_embeddings=True)
    embeddings = dict(zip(texts, vectors))
    similarities = [
        max(embeddings[candidate] @ embeddings[reference] for reference in group)
        for candidate, group in zip(candidates, references)
    ]
    return np.array(similarities, float)


@cache
def _load_encoder(model_name: str) -> Any:
    with use_transformers(model_name):
        return import_optional("sentence_transformers", "vlm").SentenceTransformer(model_name)


def compute_nltk_meteor(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> np.ndarray:
    """Return each candidate's METEOR as in Hugging Face's `evaluate`, which is not METEOR 1.5."""
    nltk = import_optional("nltk", "vlm")
    meteor_score = import_optional("nltk.translate.meteor_score", "vlm").meteor_score
    tokenise = cache(nltk.word_tokenize)
    try:
        pairs = zip(candidates, references)
        scores = [meteor_score(list(map(tokenise, group)), tokenise(c)) for c, group in pairs]
    except LookupError:
        command = "python -m nltk.downloader wordnet punkt_tab"
        raise InputError(f"NLTK's data is missing; download it with `{command}`") from None
    return np.array(scores)
