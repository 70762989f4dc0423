"""Serialisation of model directories: weights, configuration, vocabulary and provenance."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vote2cap import __version__
from vote2cap.errors import InputError
from vote2cap.files import atomic_write, copy_directory, write_json
from vote2cap.migrations.models import migrate_object_captioner_weights
from vote2cap.model.checkpoints.metadata import FORMAT, read_config
from vote2cap.model.config import ModelConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.ngrams import NgramWeights
from vote2cap.text.vocabulary import Vocabulary
from vote2cap.utils.plugins import find_plugin_specs

_NGRAMS_FILE = "ngrams.safetensors"


class StoredModel(NamedTuple):
    """A model's config, vocabulary and state dict, readable without executing plugin code."""

    config: ModelConfig
    vocabulary: Vocabulary | None
    weights: dict[str, Tensor]


def save_model(model: Vote2Cap, directory: Path, origin: dict[str, Any]) -> None:
    """Atomically replace `directory` with `model`. `origin` is written to origin.json."""
    with atomic_write(directory) as temporary:
        temporary.mkdir()
        weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
        (temporary / "model.safetensors").write_bytes(save(weights))
        write_json(temporary / "config.json", {"format": FORMAT, "model": asdict(model.config)})
        write_json(temporary / "origin.json", {"vote2cap": __version__, **origin})
        if model.vocabulary is not None:
            model.vocabulary.save(temporary / "vocabulary.json")
        if model.ngram_weights:
            ngrams = safetensors.numpy.save(model.ngram_weights._asdict())
            (temporary / _NGRAMS_FILE).write_bytes(ngrams)
        if model.code and find_plugin_specs(model.config):
            copy_directory(model.code, temporary / "code")


def read_stored_model(directory: Path) -> StoredModel:
    """Return the config, vocabulary and float32 weights in `directory` as a `StoredModel`."""
    config, path = read_config(directory), directory / "model.safetensors"
    vocabulary = Vocabulary.from_file(directory / "vocabulary.json") if config.captioner else None
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be loaded: {error}") from None
    # The built-in model is stored in float16, to keep the wheel small.
    weights = {name: w.float() if w.is_floating_point() else w for name, w in weights.items()}
    if config.has_object_captioner and vocabulary is not None:
        weights = migrate_object_captioner_weights(weights, len(vocabulary))
    return StoredModel(config, vocabulary, weights)


def read_model(directory: Path, trust_code: bool = False) -> Vote2Cap:
    """Return the model in `directory` on CPU in eval mode. Plugin code requires `trust_code`."""
    config, vocabulary, weights = read_stored_model(directory)
    plugins = find_plugin_specs(config)
    if plugins and not trust_code:
        raise InputError(
            f"{directory}: loading would execute the model's custom code ({plugins[0].use}). "
            f"Review {directory / 'code'}, then pass --trust-code or trust_code=True, or set "
            "evaluation.trust_code in params.yaml"
        )
    model = Vote2Cap(config, vocabulary, directory / "code")
    load_weights(model, weights, f"{directory / 'model.safetensors'}: does not match config.json")
    if (path := directory / _NGRAMS_FILE).exists():
        try:
            model.ngram_weights = NgramWeights(**safetensors.numpy.load_file(path))
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{path}: cannot be loaded: {error}") from None
    return model.eval()


def load_weights(model: Vote2Cap, weights: dict[str, Tensor], error_prefix: str) -> None:
    """Load `weights` into `model`. Raise InputError on missing, unexpected or wrong-shape keys."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        details = " ".join(line.strip() for line in str(error).splitlines()[1:])
        raise InputError(f"{error_prefix}: {details}") from None
