"""Scoring a task's text answers under the default or the GaussianVLM protocol."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vote2cap.errors import InputError
from vote2cap.metrics.bootstrap import SINGLE_SCENE_WARNING, Score, compute_percentile_interval
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.text import SINGLE_ITEM_WARNING, compute_text_score
from vote2cap.text.inflection import parse_first_number, spell_number
from vote2cap.utils.progress import format_truncated_list
from vote2cap.vlm.benchmark.normalization import (
    normalize_for_exact_match,
    normalize_leo_answer,
    strip_sos_eos,
    tokenise_coco_caption,
)
from vote2cap.vlm.benchmark.similarity import compute_nltk_meteor, compute_similarities
from vote2cap.vlm.config import (
    CAPTIONING_TASKS,
    LLM3D_FILE_STEMS,
    SHORT_ANSWER_TASKS,
    ScoringConfig,
)
from vote2cap.vlm.questions import Question
from vote2cap.vlm.tasks import SQA3D_TYPES

log = logging.getLogger(__name__)

OBJECT_CENTRIC_TASKS = (*CAPTIONING_TASKS, "scanqa")  # GaussianVLM's grouping
METRIC_ORDER = ("EM1", "Accuracy", "CIDEr", "BLEU-4", "METEOR", "ROUGE", "Sim")
NOTES = {
    "counting": "These questions are not GaussianVLM's own sample, so its figures do not compare.",
    **dict.fromkeys(
        LLM3D_FILE_STEMS,
        "3D-LLM's validation scenes are in ScanNet's training split: pretrained encoders saw them.",
    ),
}
_NGRAM_METRIC_KEYS = {"CIDEr": "C", "BLEU-4": "B-4", "METEOR": "M", "ROUGE": "R"}
Scores = dict[str, Score | None]
ReferenceGroups = list[list[str]]  # the reference answers of each question


def score_answers(
    questions: Sequence[Question],
    answers: Mapping[str, str],
    config: ScoringConfig,
    meteor: Meteor | None,
) -> dict[str, Any]:
    """Evaluate `answers`, and return the summary of `summarize_scores`."""
    scores = evaluate_answers(questions, answers, config, meteor)
    return summarize_scores(questions, config.protocol, scores)


def evaluate_answers(
    questions: Sequence[Question],
    answers: Mapping[str, str],
    config: ScoringConfig,
    meteor: Meteor | None,
    all_metrics: bool = False,
) -> Scores:
    """Compute the task's metrics under `config.protocol`. A missing answer is scored as empty."""
    if unlabelled := [question.id for question in questions if not question.answers]:
        ids = format_truncated_list(unlabelled)
        raise InputError(f"no reference answers for questions {ids}; test splits cannot be scored")
    task, encoder = questions[0].task, config.similarity_model
    texts = [strip_sos_eos(answers.get(question.id, "")) for question in questions]
    references = [question.answers for question in questions]
    object_tasks = CAPTIONING_TASKS if config.protocol == "default" else OBJECT_CENTRIC_TASKS
    metrics = list(_NGRAM_METRIC_KEYS)
    if task in object_tasks and not all_metrics:
        metrics = ["METEOR", "ROUGE"]
    if config.protocol == "default":
        scores = _evaluate_default(task, texts, references, metrics, meteor, encoder)
    else:
        scores = _evaluate_gaussianvlm(task, texts, references, metrics, encoder)
    return {name: scores[name] for name in METRIC_ORDER if name in scores}


def summarize_scores(
    questions: Sequence[Question], protocol: str, scores: Scores
) -> dict[str, Any]:
    """Return the totals and their bootstrap intervals, in the format that `--json` prints."""
    scenes = [question.scene for question in questions]
    result: dict[str, Any] = {"task": questions[0].task, "protocol": protocol}
    result["questions"] = len(questions)
    if len(questions) == 1 and "CIDEr" in scores:
        log.warning(SINGLE_ITEM_WARNING)
    if len(set(scenes)) == 1:
        log.warning(SINGLE_SCENE_WARNING)
    result |= {name: score and score.total for name, score in scores.items()}
    result["intervals"] = {name: _compute_interval(s, scenes) for name, s in scores.items() if s}
    if result["task"] == "sqa3d" and (exact_match := scores["EM1"]):
        result["by_type"] = _summarize_by_type(questions, exact_match)
    return result


def _evaluate_default(
    task: str,
    texts: list[str],
    references: ReferenceGroups,
    ngram_metrics: list[str],
    meteor: Meteor | None,
    encoder: str,
) -> Scores:
    """Return the default-protocol scores of `texts` against all `references`."""
    non_empty = np.array([bool(re.search(r"\w", text)) for text in texts])
    similarities = compute_similarities(texts, references, encoder)
    scores: Scores = {"Sim": Score.from_item_scores(similarities * non_empty)}
    candidates = list(map(tokenise_coco_caption, texts))
    targets = [[tokenise_coco_caption(text) or "-" for text in group] for group in references]
    for name in ngram_metrics:
        scores[name] = compute_text_score(_NGRAM_METRIC_KEYS[name], candidates, targets, meteor)
    if task in SHORT_ANSWER_TASKS:
        is_exact = [
            normalize_for_exact_match(text) in map(normalize_for_exact_match, group)
            for text, group in zip(texts, references)
        ]
        scores["EM1"] = _compute_accuracy(non_empty & is_exact)
    if task == "counting":
        is_correct = [
            parse_first_number(text) in set(map(parse_first_number, group)) - {None}
            for text, group in zip(texts, references)
        ]
        scores["Accuracy"] = _compute_accuracy(is_correct)
    return scores


def _evaluate_gaussianvlm(
    task: str, texts: list[str], references: ReferenceGroups, ngram_metrics: list[str], encoder: str
) -> Scores:
    """Return the scores of `texts` against `references`, with GaussianVLM's preprocessing."""
    firsts = [group[:1] for group in references]
    if task in ("nr3d", "description"):  # its loader splits at ". ", and always appends one
        firsts = [[first if ". " in first else f"{first}. "] for (first,) in firsts]
    scores: Scores = {"Sim": Score.from_item_scores(compute_similarities(texts, firsts, encoder))}
    if task == "counting":
        is_correct = [_extract_digit(text) == first for text, (first,) in zip(texts, firsts)]
        scores["Accuracy"] = _compute_accuracy(is_correct)
    if task in SHORT_ANSWER_TASKS:
        texts = list(map(normalize_leo_answer, texts))
        references = [list(map(normalize_leo_answer, group)) for group in references]
        scores["EM1"] = _compute_accuracy(list(map(_is_first_match_exact, texts, references)))
    elif task == "scanrefer":
        texts = list(map(_add_sos_eos, texts))
        references = [list(map(_add_sos_eos, group)) for group in references]
    else:
        references = firsts
    for name in ngram_metrics:
        scores[name] = compute_text_score(_NGRAM_METRIC_KEYS[name], texts, references)
    try:
        scores["METEOR"] = Score.from_item_scores(100 * compute_nltk_meteor(texts, references))
    except InputError as error:
        log.warning("METEOR is not computed: %s", error)
    return scores


def _compute_accuracy(is_correct: ArrayLike) -> Score:
    return Score.from_item_scores(100.0 * np.asarray(is_correct))


def _compute_interval(score: Score, scenes: list[str]) -> tuple[float, float]:
    return compute_percentile_interval(score.bootstrap_totals(scenes))


def _add_sos_eos(text: str) -> str:
    return f"sos {text} eos".replace(". ", " . ").replace("  ", " ")


def _is_first_match_exact(text: str, references: list[str]) -> bool:
    """Return whether `text` equals the first reference that it contains or is contained in."""
    compact_text = "".join(text.split())
    for reference in references:
        compact_reference = "".join(reference.split())
        if compact_text in compact_reference or compact_reference in compact_text:
            return text == reference
    return False


def _extract_digit(text: str) -> str:
    """Return the first single-digit token of `text`, or the smallest digit spelled as a word.

    If there is neither, return `text.lower()`.
    """
    words = re.findall(r"\w+", text.lower())
    digits = [word for word in words if len(word) == 1 and word in "0123456789"]
    digits += [str(digit) for digit in range(10) if spell_number(digit) in words]
    return digits[0] if digits else text.lower()


def _summarize_by_type(questions: Sequence[Question], exact_match: Score) -> dict[str, Any]:
    """Return the count, EM1 and interval of each SQA3D question type."""
    result = {}
    for name in SQA3D_TYPES:
        if indices := [i for i, question in enumerate(questions) if question.kind == name]:
            em1 = Score.from_item_scores(exact_match.per_item[indices])
            bounds = _compute_interval(em1, [questions[index].scene for index in indices])
            result[name] = {"questions": len(indices), "EM1": em1.total, "interval": bounds}
    return result
