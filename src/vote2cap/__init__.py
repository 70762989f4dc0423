"""Detect and caption every object in a 3D scan."""

from typing import TYPE_CHECKING, Any

from vote2cap.errors import InputError
from vote2cap.utils.imports import import_member

if TYPE_CHECKING:
    from vote2cap.data.dataset import SceneDataset, collate
    from vote2cap.data.store import read_scene
    from vote2cap.inference.api import load

# Increment with each published change under src/: stamps use it to tell upgrades from edits.
__version__ = "0.7.0"
__all__ = ["InputError", "SceneDataset", "collate", "load", "read_scene"]


def __getattr__(name: str) -> Any:
    # Import lazily, so that planning the pipeline or printing help does not import torch.
    submodules = {"load": "inference.api", "read_scene": "data.store"}
    submodules |= dict.fromkeys(("SceneDataset", "collate"), "data.dataset")
    return import_member(__name__, name, submodules.get(name))
