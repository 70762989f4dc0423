"""Readers for each task's annotation files, in their published formats."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from vote2cap.data.annotations import Caption, read_captions
from vote2cap.data.scannet_paths import parse_scene_name
from vote2cap.errors import InputError
from vote2cap.files import read_json
from vote2cap.utils.progress import format_truncated_list
from vote2cap.vlm.benchmark.counting import sample_counting_questions
from vote2cap.vlm.benchmark.nr3d import read_subsets
from vote2cap.vlm.config import (
    ALL_TASKS,
    CAPTIONING_TASKS,
    DEFAULT_COUNTING_QUESTIONS,
    GROUNDING_TASKS,
    LLM3D_FILE_STEMS,
)
from vote2cap.vlm.questions import Question, read_questions

SQA3D_TYPES = ("what", "is", "how", "can", "which", "other")
_INSTRUCTIONS = {"scanrefer": "Describe this object.", "nr3d": "Tell me how to find this object."}
Entry = tuple[str, dict[str, Any]]  # a JSON object's location for error messages, and its fields


def read_task(
    task: str, files: Sequence[Path], count: int = DEFAULT_COUNTING_QUESTIONS, seed: int = 0
) -> list[Question]:
    """Return the questions of `task` in `files`. `count` and `seed` apply only to "counting"."""
    if task not in ALL_TASKS:
        raise InputError(f"unknown task {task!r}; expected one of {', '.join(ALL_TASKS)}")
    suffixes = {file.suffix.lower() for file in files if file.name != "segments_anno.json"}
    if suffixes == {".parquet"}:
        all_questions = (question for file in files for question in read_questions(file))
        questions = [q for q in all_questions if q.task == task and q.split != "train"]
    elif task in CAPTIONING_TASKS:
        captions = (caption for file in files for caption in read_captions(file))
        questions = build_captioning_questions(task, captions)
    elif task in GROUNDING_TASKS:
        questions = [q for file in files for q in _read_grounding_questions(task, file)]
    elif task == "sqa3d":
        questions = _read_sqa3d(files)
    elif task == "counting" and suffixes != {".json"}:
        questions = sample_counting_questions(files, count, seed)
    else:
        entries = (entry for file in files for entry in _iterate_entries(file, read_json(file)))
        questions = [_parse_question(task, *entry, index) for index, entry in enumerate(entries)]
    if not questions:
        raise InputError(f"{files[0]}: contains no {task} questions")
    id_counts = Counter(question.id for question in questions)
    if repeated := [question_id for question_id, n in id_counts.items() if n > 1]:
        raise InputError(f"{files[-1]}: duplicate question ids: {format_truncated_list(repeated)}")
    return questions


def build_captioning_questions(task: str, captions: Iterable[Caption]) -> list[Question]:
    """Return one question per object, with the object's captions as its reference answers."""
    texts = defaultdict(list)
    for caption in captions:
        texts[caption.scene, caption.object_id].append(caption.text or " ".join(caption.tokens))
    instruction = _INSTRUCTIONS[task]
    return [
        Question(task, f"{scene}|{object_id}", scene, instruction, answers, object_id=object_id)
        for (scene, object_id), answers in texts.items()
    ]


def _read_grounding_questions(task: str, file: Path) -> Iterator[Question]:
    """Yield one question per sentence, with the target object's id as its answer.

    `object_id` stays None, because it would put the target's box in the prompt.
    """
    is_table = file.suffix.lower() not in (".json", ".parquet")
    captions = read_captions(file)
    for caption, subsets in zip(captions, read_subsets(file) if is_table else repeat("")):
        question_id = f"{caption.scene}|{caption.object_id}|{normalize_id(caption.annotation_id)}"
        text, answers = caption.text or " ".join(caption.tokens), [str(caption.object_id)]
        yield Question(task, question_id, caption.scene, text, answers, kind=subsets)


def normalize_id(value: object) -> str:
    """Return `value` as a stripped id string, so that 42, "42" and 42.0 all map to "42"."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


def _iterate_entries(path: Path, content: object) -> Iterator[Entry]:
    if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
        raise InputError(f"{path}: expected a JSON list with one object per question")
    return ((f"{path}, entry {number}", entry) for number, entry in enumerate(content, 1))


def _parse_question(task: str, location: str, entry: dict[str, Any], index: int) -> Question:
    required = ["scene_id", "question"]
    # 3D-LLM's entries have no ids and may repeat a question, so `index` identifies them.
    if task not in LLM3D_FILE_STEMS:
        required.append("question_id")
    if missing := [key for key in required if entry.get(key) is None]:
        raise InputError(f"{location}: missing required fields: {', '.join(missing)}")
    answers = entry.get("answers") or []
    if not isinstance(answers, list):
        answers = [answers]
    answers = [answer.get("answer") if isinstance(answer, dict) else answer for answer in answers]
    if not all(isinstance(answer, str | int) for answer in answers):
        raise InputError(f"{location}: answers must be a list of strings, got {answers!r:.100}")
    question_id = normalize_id(entry.get("question_id", index))
    scene = parse_scene_name(entry["scene_id"], location)
    text = _format_dialogue(str(entry["question"]))
    return Question(task, question_id, scene, text, list(map(str, answers)))


def _format_dialogue(text: str) -> str:
    """Return `text` with one line per LL3DA `### speaker:` turn; a single turn is unprefixed."""
    _, *pieces = re.split(r"\s*###\s*(human|assistant):\s*", text.strip())
    turns = [(speaker, message) for speaker, message in zip(pieces[::2], pieces[1::2]) if message]
    if len(turns) < 2:
        return turns[0][1] if turns else text.strip()
    return "\n".join(f"{speaker.title()}: {message}" for speaker, message in turns)


def _read_sqa3d(files: Sequence[Path]) -> list[Question]:
    """Join SQA3D's questions file and annotations file on `question_id`."""
    entries: dict[str, list[Entry]] = {"questions": [], "annotations": []}
    for file in files:
        content = read_json(file)
        if not isinstance(content, dict) or entries.keys().isdisjoint(content):
            raise InputError(f"{file}: not an SQA3D file: no key 'questions' or 'annotations'")
        for key in entries.keys() & content.keys():
            entries[key] += _iterate_entries(file, content[key])
    if not all(entries.values()):
        expected = "v1_balanced_questions_*.json and v1_balanced_sqa_annotations_*.json"
        raise InputError(f"{files[0]}: sqa3d requires both {expected}")
    annotations = {normalize_id(e.get("question_id")): e for _, e in entries["annotations"]}
    questions = []
    for location, entry in entries["questions"]:
        annotation = annotations.get(normalize_id(entry.get("question_id")))
        if annotation is None:
            raise InputError(f"{location}: question_id has no annotation; the splits must match")
        question = _parse_question("sqa3d", location, annotation | entry, 0)
        question = question._replace(
            situation=str(entry.get("situation") or ""),
            position=_parse_floats(annotation.get("position"), ("x", "y", "z"), location),
            rotation=_parse_floats(annotation.get("rotation"), ("_x", "_y", "_z", "_w"), location),
            kind=next(filter(question.text.lower().startswith, SQA3D_TYPES), "other"),
        )
        questions.append(question)
    return questions


def _parse_floats(fields: Any, keys: tuple[str, ...], location: str) -> list[float] | None:
    try:
        return [float(fields[key]) for key in keys] if fields else None
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{location}: the annotation must have numeric {', '.join(keys)}, got {fields!r:.100}"
        ) from None
