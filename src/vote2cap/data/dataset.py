"""`vote2cap.SceneDataset` and `vote2cap.collate`: prepared scenes for custom training loops."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from vote2cap.data.annotations import build_references, read_captions
from vote2cap.data.batches import build_input_cloud
from vote2cap.data.config import AugmentConfig, Feature, InputConfig
from vote2cap.data.point_sampling import sample_points
from vote2cap.data.store import read_objects, read_points, read_scene
from vote2cap.errors import InputError
from vote2cap.files import convert_to_path, read_json
from vote2cap.utils.config import check_integers, parse_config

Example = dict[str, Any]
_PADDING_VALUES = {"boxes": 0, "classes": -1, "object_ids": -1}


class SceneDataset(Dataset[Example]):
    """A dataset with one example per scene, preprocessed as for the pipeline's models.

    docs/python.md lists the keys of an example.
    """

    def __init__(
        self,
        scenes: str | os.PathLike,
        split: str | Iterable[str] | None = None,
        *,
        captions: str | os.PathLike | None = None,
        points: int = 40_000,
        features: Sequence[Feature] = ("colour", "normal", "height"),
        normals: str = "aligned",
        augment: bool = False,
        seed: int = 0,
    ) -> None:
        """Open the stores in the directory `scenes`; `split` is "train", "val" or scene names."""
        check_integers(seed=(seed, 0))
        self.directory, self.seed = convert_to_path(scenes, "a directory of scenes"), seed
        settings = {"points": points, "features": features, "normals": normals}
        self.config = parse_config(InputConfig, settings, "SceneDataset")
        self.augment = AugmentConfig() if augment else None
        self._epoch = torch.zeros((), dtype=torch.long).share_memory_()  # for persistent workers
        self.names = self._list_scene_names(split)
        objects = {name: read_objects(self.directory / f"{name}.zarr") for name in self.names}
        if len(scene_by_classes := {o.class_names: name for name, o in objects.items()}) > 1:
            raise InputError(
                f"{self.directory}: the scenes {[*scene_by_classes.values()]} differ in class_names"
            )
        self.classes = objects[self.names[0]].class_names
        annotations = read_captions(convert_to_path(captions, "a caption file")) if captions else []
        self._references = build_references(annotations, objects)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch for sampling. An example depends only on the seed, scene and `epoch`."""
        check_integers(epoch=(epoch, 0))
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Example:
        name = self.names[index]
        read_store = read_scene if self.config.multiview_width else read_points
        scene = replace(read_store(self.directory / f"{name}.zarr"), name=name)
        sample = sample_points(scene, self.config, self.seed, int(self._epoch), self.augment)
        return {
            "name": name,
            "cloud": build_input_cloud(scene, sample, self.config, torch.device("cpu")),
            "point_box": torch.tensor(sample.point_box, dtype=torch.long),
            "boxes": torch.tensor(sample.boxes),
            "classes": torch.tensor(sample.classes),
            "object_ids": torch.tensor(scene.object_ids),
            "captions": [self._references.get((name, i), []) for i in scene.object_ids.tolist()],
        }

    def _list_scene_names(self, split: str | Iterable[str] | None) -> list[str]:
        if split is None:
            names = sorted(store.stem for store in self.directory.glob("*.zarr"))
        elif split in ("train", "val"):
            names = read_json(self.directory / "manifest.json")["splits"][split]
        elif isinstance(split, Iterable) and not isinstance(split, str):
            names = list(map(str, split))
        else:
            raise InputError(f'split must be "train", "val" or a list of scenes; got {split!r}')
        if not names:
            raise InputError(f"{self.directory}: no scenes for {split=}; run `vote2cap prepare`")
        return names


def collate(examples: Sequence[Example]) -> Example:
    """Stack the tensors of `examples` along a new batch dimension.

    Per-object tensors are padded to the largest object count; `mask` [B, G] is False for padding.
    """
    is_nonempty = isinstance(examples, Sequence) and len(examples) > 0
    if not (is_nonempty and all(isinstance(example, dict) for example in examples)):
        raise InputError("collate: `examples` must be a non-empty list of SceneDataset examples")
    batch: Example = {key: [example[key] for example in examples] for key in examples[0]}
    for key, values in batch.items():
        if key in _PADDING_VALUES:
            batch[key] = pad_sequence(values, batch_first=True, padding_value=_PADDING_VALUES[key])
        elif isinstance(values[0], torch.Tensor):
            batch[key] = torch.stack(values)
    return batch | {"mask": batch["classes"] >= 0}
