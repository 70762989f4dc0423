"""A model directory's configuration and provenance, read without importing torch."""

from pathlib import Path
from typing import Any

from vote2cap.errors import InputError
from vote2cap.files import check_format_version, read_json
from vote2cap.model.config import ModelConfig
from vote2cap.utils.config import parse_config

FORMAT = 4  # see migrations/models.py
BUILT_IN = "builtin"
BUILT_IN_DIRECTORY = Path(__file__).parents[2] / BUILT_IN


def read_config(directory: Path) -> ModelConfig:
    path = directory / "config.json"
    if not path.is_file():
        raise InputError(f"{directory}: {_format_config_error(directory)}")
    content = read_json(path)
    if not isinstance(content, dict) or "model" not in content:
        raise InputError(f'{path}: not a vote2cap model configuration (no "model" key)')
    check_format_version(path, content.get("format"), FORMAT)
    return parse_config(ModelConfig, content["model"], path)


def _format_config_error(path: Path) -> str:
    if path.is_file():
        return "a file, not a model directory; convert it with `vote2cap import-checkpoint`"
    if "data/models/" in path.as_posix() and path.name in ("pretrain", "mle", "scst"):
        trained = sorted(str(config.parent) for config in path.parent.glob("*/config.json"))
        hint = f"; {' and '.join(trained)} can be used" if trained else ""
        return f"not trained: stage {path.name} is disabled in params.yaml or has not run{hint}"
    return "not a model directory (no config.json)" if path.exists() else "no such directory"


def read_provenance(directory: Path) -> dict[str, Any]:
    """Return the provenance in `directory`/origin.json, or {} if the file does not exist."""
    return read_json(directory / "origin.json") if (directory / "origin.json").exists() else {}
