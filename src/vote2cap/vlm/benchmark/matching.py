"""Matching of answer records to questions, by third-party id format or by question text."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

from vote2cap.errors import InputError
from vote2cap.vlm.questions import Question

_PROMPT_KEYS = ("situation", "instruction", "prompt", "question")
# LEO rewrites SQA3D's questions in the second person, and LL3DA adds speaker markers.
_IGNORED_WORDS = frozenset(
    ["i", "me", "my", "mine", "myself", "am", "m", "you", "your", "yours", "yourself", "are", "re",
     "human", "assistant"]
)  # fmt: skip


class QuestionMatcher:
    """Finds the id of the question that an answer record belongs to."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.by_id = {question.id: question for question in questions}

    def match_id(self, record_id: str) -> str | None:
        """Return the question id for `record_id`, or None if there is no match.

        Accepts a question id, LL3DA's ID-QUESTION, or Video-3D-LLM's TASK_ID_NUMBER.
        """
        if record_id in self.by_id:
            return record_id
        for dash in re.finditer("-", record_id[:200]):
            question, suffix = self.by_id.get(record_id[: dash.start()]), record_id[dash.start() :]
            if question and _normalize_text(suffix) == _normalize_text(question.text):
                return question.id
        match = re.fullmatch(r"(?:scanqa|sqa3d)_(.+)_\d+", record_id)
        return match[1] if match and match[1] in self.by_id else None

    def match_text(
        self, record: dict[str, Any], answered_ids: Container[str], location: str
    ) -> str | None:
        """Return the id of the longest same-scene question in the prompt of `record`, or None.

        Among identical questions, the first that is not in `answered_ids` is matched.
        """
        prompt = _normalize_text(" ".join(str(record[k]) for k in _PROMPT_KEYS if k in record))
        scene = str(record.get("scene_id", record.get("scan_id")))
        ranks = {
            question_id: (situation in prompt, len(text), situation)
            for question_id, text, situation in self._texts_by_scene.get(scene, ())
            if text.strip() and text in prompt
        }
        if not ranks:
            return None
        best_rank = max(rank[:2] for rank in ranks.values())
        ids = [question_id for question_id, rank in ranks.items() if rank[:2] == best_rank]
        if len({ranks[question_id] for question_id in ids}) > 1:
            raise InputError(f"{location}: matches the questions {', '.join(ids)}; add question_id")
        return next((question_id for question_id in ids if question_id not in answered_ids), ids[0])

    @cached_property
    def _texts_by_scene(self) -> dict[str, list[tuple[str, str, str]]]:
        """The id, normalized text and normalized situation of each scene's questions."""
        texts = defaultdict(list)
        for q in self.by_id.values():
            texts[q.scene].append((q.id, _normalize_text(q.text), _normalize_text(q.situation)))
        return texts


def _normalize_text(text: str) -> str:
    """Return the lowercase words of `text`, space-delimited for whole-word substring matching."""
    words = re.findall(r"\w+", text.lower())
    return "".join(f" {word}" for word in words if word not in _IGNORED_WORDS) + " "
