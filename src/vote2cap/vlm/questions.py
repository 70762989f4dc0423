"""The question record that all tasks share, and its Parquet table."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from vote2cap.data.parquet import is_vote2cap_table, read_rows, write_rows
from vote2cap.errors import InputError

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "id", "scene", "text")),
        ("answers", pa.list_(pa.string())),
        ("situation", pa.string()),
        ("object_id", pa.int32()),
        *((name, pa.list_(pa.float64())) for name in ("position", "rotation")),
        *((name, pa.string()) for name in ("kind", "split")),
    ]
)


class Question(NamedTuple):
    task: str
    id: str
    scene: str
    text: str
    answers: list[str]  # empty in a hidden test split; for grounding, the target object's id
    situation: str = ""
    object_id: int | None = None  # the object to caption
    position: list[float] | None = None  # relative to the centre of the raw mesh's bounding box
    rotation: list[float] | None = None  # a quaternion x, y, z, w, in the raw mesh's frame
    kind: str = ""  # SQA3D's question type, or the names of its Nr3D subsets
    split: str = ""


def write_questions(questions: Iterable[Question], path: Path) -> None:
    write_rows([question._asdict() for question in questions], path, SCHEMA)


def is_question_table(path: Path) -> bool:
    """Return whether `path` is an output of `write_questions`."""
    return is_vote2cap_table(path, SCHEMA)


def read_questions(path: Path) -> list[Question]:
    try:
        return [Question(**row) for row in read_rows(path)]
    except TypeError:
        raise InputError(f"{path}: not a question table from `vote2cap vlm questions`") from None
