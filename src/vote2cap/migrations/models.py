"""Migration of saved model weights.

Configuration fields added by later formats have defaults and need no migration: `classes` in
format 2, `decoding` and `objects` in 3, `voxels` and `pointer` in 4.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Tensor]


def migrate_object_captioner_weights(stored: Weights, vocabulary_size: int) -> Weights:
    """Return `stored` with an all-False `captioner.kinds` mask if it has none (early format 3)."""
    return {"captioner.kinds": torch.zeros(vocabulary_size, dtype=torch.bool)} | stored


def migrate_bridge_weights(stored: Weights, format_version: int, initial: Weights) -> Weights:
    """Return the VLM bridge weights `stored`, converted from `format_version` to the current one.

    `initial` is the state dict of a new bridge, and supplies the shapes. Parameters added in
    format 2 are initialised so that the output is unchanged.
    """
    if format_version > 1:
        return stored
    name = "objects.0.weight"  # format 2 appended input features
    return stored | {
        name: F.pad(stored[name], (0, initial[name].shape[1] - stored[name].shape[1])),
        "counts.weight": torch.zeros_like(initial["counts.weight"]),
        "expected.weight": torch.zeros_like(initial["expected.weight"]),
        "expected.bias": torch.full_like(initial["expected.bias"], -100),
    }
