"""Benchmarks for 3D vision-language models, and a question-answering model."""

from typing import Any

from vote2cap.utils.imports import import_member


def __getattr__(name: str) -> Any:
    return import_member(__name__, name)
