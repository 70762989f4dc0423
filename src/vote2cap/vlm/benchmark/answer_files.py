"""Scoring one answer file, or comparing two: `vote2cap vlm score`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vote2cap.data.store import read_objects
from vote2cap.errors import InputError
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.records import compare_estimates, compute_estimates
from vote2cap.utils.progress import format_truncated_list
from vote2cap.vlm.benchmark.answers import read_answers, read_grounding_answers
from vote2cap.vlm.benchmark.scoring import NOTES, Scores, evaluate_answers, summarize_scores
from vote2cap.vlm.config import GROUNDING_TASKS, ScoringConfig
from vote2cap.vlm.questions import Question

log = logging.getLogger(__name__)


def score_files(
    questions: Sequence[Question],
    files: Sequence[Path],
    store_directories: Sequence[Path],
    config: ScoringConfig,
    only_answered: bool = False,
    all_metrics: bool = False,
    answer_field: str | None = None,
) -> dict[str, Any]:
    """Return the scores of `files[0]`, and under "against" the paired difference from `files[1]`.

    "against" is present only if `files` has two entries.
    """
    task = questions[0].task
    parsed = (_read_answer_file(file, questions, answer_field, only_answered) for file in files)
    answer_sets, unmatched_ids = zip(*parsed)
    scored = list(questions)
    if only_answered:
        scored = [q for q in questions if all(q.id in answers for answers in answer_sets)]
    if not scored:
        raise InputError(f"{' and '.join(map(str, files))} have no question id in common")
    if task in GROUNDING_TASKS:
        protocol = "default"
        scores = _evaluate_grounding(questions, scored, files, answer_sets, store_directories)
    else:
        protocol, meteor = config.protocol, Meteor()
        scores = [evaluate_answers(scored, a, config, meteor, all_metrics) for a in answer_sets]
    result = summarize_scores(scored, protocol, scores[0]) | unmatched_ids[0]
    result["note"] = NOTES.get(task)
    if len(files) > 1:
        scenes = [question.scene for question in scored]
        candidate, baseline = (compute_estimates(file_scores, scenes) for file_scores in scores)
        result["against"] = compare_estimates(baseline, candidate)
    return result


def _read_answer_file(
    file: Path, questions: Sequence[Question], field: str | None, only_answered: bool
) -> tuple[Mapping[str, Any], dict[str, list[str]]]:
    """Return the answers in `file` by id, and log and return unknown, repeated and missing ids."""
    task = questions[0].task
    answers: Mapping[str, Any]
    if task not in GROUNDING_TASKS:
        answers, *id_lists = read_answers(file, questions, field=field)
    elif field:
        raise InputError(f"--answer-field does not apply to {task}; name the box field pred_bbox")
    else:
        answers, *id_lists = read_grounding_answers(file, questions)
    handling = {
        "unknown": "are ignored",
        "repeated": "keep their first answer",
        "missing": "are skipped" if only_answered else "count as incorrect",
    }
    unmatched_ids = dict(zip(handling, id_lists))
    for category, ids in unmatched_ids.items():
        if ids:
            action, examples = handling[category], format_truncated_list(ids)
            log.warning("%s: %d %s ids %s: %s", file, len(ids), category, action, examples)
    if unmatched_ids["missing"] and task.startswith("nr3d"):
        log.warning("nr3d.csv contains every split; pass --split to select the scenes to score.")
    return answers, unmatched_ids


def _evaluate_grounding(
    questions: Sequence[Question],
    scored: Sequence[Question],
    files: Sequence[Path],
    choice_sets: Sequence[Mapping[str, Any]],
    store_directories: Sequence[Path],
) -> list[Scores]:
    """Return each file's grounding scores on the `scored` subset of `questions`."""
    from vote2cap.vlm.benchmark.evaluation import find_store
    from vote2cap.vlm.benchmark.grounding import evaluate_grounding_answers, find_unknown_objects

    if not store_directories:
        raise InputError(f"{scored[0].task} requires ground-truth boxes; pass --scenes")
    scenes = sorted({question.scene for question in scored})
    ground_truth = {scene: read_objects(find_store(scene, store_directories)) for scene in scenes}
    for file, choices in zip(files, choice_sets):
        if unknown := find_unknown_objects(scored, choices, ground_truth):
            examples = format_truncated_list(unknown)
            log.warning("%s: predicted objects without a ground-truth box: %s", file, examples)
    questions = [question for question in questions if question.scene in ground_truth]
    return [
        evaluate_grounding_answers(questions, scored, choices, ground_truth)
        for choices in choice_sets
    ]
