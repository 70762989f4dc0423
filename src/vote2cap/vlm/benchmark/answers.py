"""Parsing of JSON and JSON Lines answer files, including third-party formats."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vote2cap.data.delimited import parse_integer
from vote2cap.errors import InputError
from vote2cap.files import JsonObject, read_text, translate_json_errors
from vote2cap.vlm.benchmark.answer_fields import TEXT_KEYS, extract_answer_text
from vote2cap.vlm.benchmark.matching import QuestionMatcher
from vote2cap.vlm.config import CAPTIONING_TASKS, GROUNDING_TASKS, LLM3D_FILE_STEMS
from vote2cap.vlm.interface import parse_box
from vote2cap.vlm.questions import Question
from vote2cap.vlm.tasks import normalize_id

_ID_KEYS = ("question_id", "id", "qid", "sample_id", "corpus_key")
# Excludes `object_id`, the ground-truth id, and `pred_id`, an index into a model's own proposals.
_CHOICE_KEYS = ("pred_object_id", "pred_bbox", "pred_box", "bbox", "box", "answer")
_SCENE_KEYS, _OBJECT_KEYS = ("scene_id", "scan_id"), ("object_id", "target_id")
_SENTENCE_KEYS = ("ann_id", "assignmentid")
Choice = np.ndarray | int | None  # a grounding answer: a box [6], an object id, or no answer
Record = dict[str, Any]  # one answer's JSON object, with lowercase keys


class Answers(NamedTuple):
    """The answers in a file, and the ids that do not match the questions one to one."""

    texts: dict[str, str]  # by question id
    unknown: list[str]
    repeated: list[str]  # the first answer is kept
    missing: list[str]


def read_answers(path: Path, questions: Sequence[Question], field: str | None = None) -> Answers:
    """Return the text answers in `path`, matched to `questions`. `field` sets the answer key."""
    return Answers(*_match_records(path, questions, partial(extract_answer_text, field=field)))


def read_grounding_answers(
    path: Path, questions: Sequence[Question]
) -> tuple[dict[str, Choice], list[str], list[str], list[str]]:
    """Return the grounding answers in `path` by id, and the unknown, repeated and missing ids."""
    return _match_records(path, questions, lambda record, at, _: _parse_choice(record, at))


def _match_records(
    path: Path, questions: Sequence[Question], parse_answer: Callable[[Record, str, str], Any]
) -> tuple[dict[str, Any], list[str], list[str], list[str]]:
    """Return the answers in `path` by question id, and the unknown, repeated and missing ids.

    Each matched record is parsed by `parse_answer(record, location, question_text)`.
    """
    task, matcher = questions[0].task, QuestionMatcher(questions)
    records = [(location, _normalize_keys(v, location)) for location, v in _read_values(path)]
    records = [(location, r) for location, r in records if r.get("task", task) == task]
    # 3D-LLM's questions have no ids, so a complete file may be matched by position.
    match_by_position = task in LLM3D_FILE_STEMS and len(records) == len(questions)
    match_by_text = task not in (*CAPTIONING_TASKS, *GROUNDING_TASKS)
    answers, unknown, repeated = dict[str, Any](), [], []
    for index, (location, record) in enumerate(records):
        record_id = _get_record_id(record, task)
        question_id = record_id and matcher.match_id(record_id)
        # A `qid` is unreliable: Chat-Scene's is always 0.
        if match_by_text and (not question_id or record_id == _join_id(record, ("qid",))):
            question_id = matcher.match_text(record, answers, location) or question_id
        if not (question_id or record_id):
            if not (match_by_position and _is_same_scene(record, questions[index])):
                fallback = "object_id and ann_id" if task in GROUNDING_TASKS else "a known question"
                raise InputError(
                    f"{location}: has no id ({', '.join(_ID_KEYS)}), nor scene_id with {fallback}"
                )
            question_id = questions[index].id
        if not question_id:
            unknown.append(str(record_id))
        elif question_id in answers:
            repeated.append(question_id)
        else:
            answers[question_id] = parse_answer(record, location, matcher.by_id[question_id].text)
    if not answers:
        actual = f"ids like {unknown[0]!r}" if unknown else "no records"
        raise InputError(
            f"{path}: no record matches a {task} question: expected ids like {questions[0].id!r}, "
            f"got {actual}"
        )
    missing = [question.id for question in questions if question.id not in answers]
    return answers, unknown, list(dict.fromkeys(repeated)), missing


def _read_values(path: Path) -> list[tuple[str, Any]]:
    """Return (location, value) pairs from `path`: a JSON array, JSON Lines or an id-keyed object.

    The format is detected from the content, not the suffix. Concatenated JSON values are accepted.
    """
    text, values, offset, line = read_text(path), [], 0, 1
    decoder = json.JSONDecoder(object_pairs_hook=JsonObject)
    while (start := json.decoder.WHITESPACE.match(text, offset).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", offset, start)
        with translate_json_errors(path, "neither JSON nor JSON Lines"):
            value, offset = decoder.raw_decode(text, start)
        values.append((f"{path}, line {line}", value))
        line += text.count("\n", start, offset)
    root = values[0][1] if len(values) == 1 else None
    if isinstance(root, list):
        return [(f"{path}, entry {number}", value) for number, value in enumerate(root, 1)]
    answer_keys = {*TEXT_KEYS, *_CHOICE_KEYS}
    if isinstance(root, JsonObject) and answer_keys.isdisjoint(map(str.lower, root)):
        return [
            (f"{path}, {key}", {**(v if isinstance(v, dict) else {"answer": v}), "id": key})
            for key, v in root.pairs
        ]
    return values


def _normalize_keys(value: object, location: str) -> Record:
    if not isinstance(value, dict):
        raise InputError(
            f"{location}: expected a JSON object with an id and a text or box, "
            f"got {type(value).__name__}"
        )
    return {key.strip().lower(): item for key, item in value.items()}


def _get_record_id(record: Record, task: str) -> str | None:
    explicit_id = _join_id(record, _ID_KEYS)
    if task in GROUNDING_TASKS:
        return _join_id(record, _SCENE_KEYS, _OBJECT_KEYS, _SENTENCE_KEYS) or explicit_id
    if task in CAPTIONING_TASKS:  # Scan2Cap's keys are SCENE|OBJECT_ID|OBJECT_NAME
        without_name = explicit_id and "|".join(explicit_id.split("|")[:2])
        return _join_id(record, _SCENE_KEYS, _OBJECT_KEYS) or without_name
    return explicit_id


def _join_id(record: Record, *key_groups: tuple[str, ...]) -> str | None:
    """Return an id of `record` from the first non-null key of each of `key_groups`.

    The values are joined by "|". Return None if a group has no such key.
    """
    values = [
        next((record[k] for k in keys if record.get(k) is not None), None) for keys in key_groups
    ]
    return None if None in values else "|".join(map(normalize_id, values))


def _is_same_scene(record: Record, question: Question) -> bool:
    return record.get("scene_id", question.scene) == question.scene


def _parse_choice(record: Record, location: str) -> Choice:
    # The order matters: if an earlier key is present, `answer` or `bbox` is the ground truth.
    key = next((key for key in _CHOICE_KEYS if key in record), None)
    if key is None:
        raise InputError(f"{location}: has no answer field ({', '.join(_CHOICE_KEYS)})")
    if (value := record[key]) is None:
        return None
    if key == "pred_object_id" or (key == "answer" and not isinstance(value, list)):
        return parse_integer(value, f"{location}: {key}, an object's id,")
    return parse_box(value, f"{location}: {key}")
