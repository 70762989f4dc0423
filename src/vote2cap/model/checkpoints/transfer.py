"""Weight transfer from a pretrained model, whose classes and vocabulary may differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vote2cap.data.classes import GENERIC_CLASS, OTHERS
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.storage import StoredModel
from vote2cap.model.network import Vote2Cap
from vote2cap.utils.plugins import find_plugin_specs
from vote2cap.utils.progress import format_truncated_list

_CLASS_HEADS = "detector.heads.label.8", "detector.voxel_label", "detector.label"
_TOKEN_EMBEDDING = "captioner.language.embedding.weight"
_NOISE_SCALE = 0.1  # relative to the existing rows' standard deviation; breaks new rows' symmetry


def transfer_weights(model: Vote2Cap, start: StoredModel) -> None:
    """Copy the weights of `start` into `model` for every state-dict key that both define.

    Rows of the class heads and token embedding are matched by name; new names get new rows. Raise
    InputError if the models are incompatible, or `start.weights` does not match `start.config`.
    """
    target, source = model.config, start.config
    if target.detector and source.detector:
        if target.input.features != source.input.features:
            raise InputError(
                f"the start model has input.features={list(source.input.features)}, but "
                f"params.yaml sets {list(target.input.features)}"
            )
        if bool(target.detector.voxels) != bool(source.detector.voxels):
            raise InputError(
                "detector.voxels is set in only one of params.yaml and the start model"
            )
    state, weights = model.state_dict(), dict(start.weights)
    _check_keys(start, set(state))
    if target.has_object_captioner != source.has_object_captioner:
        weights = {key: value for key, value in weights.items() if not key.startswith("captioner.")}
    weights.pop("captioner.kinds", None)  # refitted on the new captions
    # Class names are lower-case, so "No object" cannot collide with one.
    old, new = [*source.classes, "No object"], [*target.classes, "No object"]
    if GENERIC_CLASS in old and GENERIC_CLASS not in new:  # it was trained on what OTHERS covers
        old = [OTHERS if name == GENERIC_CLASS else name for name in old]
    for key in (f"{head}.{suffix}" for head in _CLASS_HEADS for suffix in ("weight", "bias")):
        if key in weights:
            weights[key] = _remap_rows(weights[key], old, new, fallback=OTHERS)
    if model.vocabulary and start.vocabulary and _TOKEN_EMBEDDING in weights:
        old, new = list(start.vocabulary.words), list(model.vocabulary.words)
        weights[_TOKEN_EMBEDDING] = _remap_rows(weights[_TOKEN_EMBEDDING], old, new)
    for key in sorted(weights.keys() & state.keys()):
        if weights[key].shape != state[key].shape:
            raise InputError(
                f"{key} has shape {list(weights[key].shape)} in the start model, but "
                f"{list(state[key].shape)} under params.yaml; copy `detector` and `captioner` "
                "from the start model's config.json"
            )
    model.load_state_dict(weights, strict=False)


def _check_keys(start: StoredModel, target_keys: set[str]) -> None:
    """Raise InputError if `start.weights` has missing or unexpected state-dict keys.

    A key is missing if `start.config` and `target_keys` both define it but `start.weights` lacks
    it, and unexpected if neither defines it. Loading with `strict=False` would ignore both.
    """
    if find_plugin_specs(start.config):  # its code must not run, so its keys are unknown
        return
    with torch.random.fork_rng(devices=[]):
        source_keys = set(Vote2Cap(start.config, start.vocabulary).state_dict())
    missing = sorted((source_keys & target_keys) - start.weights.keys())
    unexpected = sorted(start.weights.keys() - source_keys - target_keys)
    if missing or unexpected:
        raise InputError(
            "the start model's model.safetensors does not match its config.json: "
            f"missing keys {missing}, unexpected keys {unexpected}"
        )


def check_complete_detector(model: Vote2Cap, start: StoredModel | None) -> None:
    """Raise InputError unless `start` has every state-dict key and the same classes as `model`."""
    if start is None or start.config.detector is None:
        raise InputError("pretrain.epochs=0 requires `start` to be a model with a detector")
    if differing := sorted(set(model.config.classes) ^ set(start.config.classes)):
        raise InputError(
            "pretrain.epochs=0 requires `start` to have the data set's classes; mismatched: "
            f"{format_truncated_list(differing)}; set pretrain.epochs above 0 to fine-tune"
        )
    if missing := sorted(model.state_dict().keys() - start.weights.keys()):
        raise InputError(
            f"pretrain.epochs=0 would leave {format_truncated_list(missing, 3)} uninitialised "
            "(missing from the start model); copy `detector` from its config.json, or set "
            "pretrain.epochs above 0"
        )


def _remap_rows(
    weight: Tensor, old_names: Sequence[str], new_names: Sequence[str], fallback: str = ""
) -> Tensor:
    """Reindex the rows of `weight` from `old_names` to `new_names`.

    A new name gets noise plus the row of `fallback` or, if there is none, the mean row.
    """
    old_index = {name: index for index, name in enumerate(old_names)}
    default = weight[old_index[fallback]] if fallback in old_index else weight.mean(0)
    remapped = default + _NOISE_SCALE * weight.std() * torch.randn(len(new_names), *default.shape)
    shared = [index for index, name in enumerate(new_names) if name in old_index]
    remapped[shared] = weight[[old_index[new_names[index]] for index in shared]]
    return remapped
