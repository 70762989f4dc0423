"""The abstract base classes `Scans` and `DataSet`, through which all data sets are accessed."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from vote2cap.data.annotations import Caption
from vote2cap.data.classes import normalize_class_name
from vote2cap.data.scan import Scan
from vote2cap.data.scene import Objects
from vote2cap.datasets.config import DataConfig
from vote2cap.datasets.duplicates import find_duplicates
from vote2cap.digests import Files
from vote2cap.errors import InputError
from vote2cap.multiview.layout import FrameSource
from vote2cap.utils.progress import format_truncated_list


class Scans(ABC):
    """A collection of annotated scans, independent of their storage layout."""

    @abstractmethod
    def names(self) -> list[str]:
        """Return the sorted scene names."""

    @abstractmethod
    def files(self, scene: str) -> Files:
        """Return the files that `read` opens for `scene`, except those shared by all scenes."""

    @abstractmethod
    def read(self, scene: str) -> Scan:
        """Read the points and the objects of `scene`."""

    def objects(self, scene: str) -> Objects:
        """Return the ground-truth objects of `scene`. Overrides may avoid reading the points."""
        return self.read(scene).objects

    def outline(self, scene: str) -> Objects:
        """Return the object ids and labels of `scene`, with partial validation; boxes may be 0."""
        return self.objects(scene)

    def alignment(self, scene: str) -> np.ndarray | None:
        """Return the transform [4, 4] from the mesh and camera frame to the box frame, if known."""
        return self.read(scene).alignment

    def recipe(self, scene: str) -> object:
        """Return the inputs of `read` other than `files(scene)`, as JSON values for a cache key."""
        return None

    def get_point_file(self, scene: str) -> Path | None:
        """Return the point file of `scene`, used to detect duplicate scans across splits.

        The file may be absent. None exempts the scene, as when several scenes share one file.
        """
        return None

    def described(self, path: Path) -> tuple[str, np.ndarray | None]:
        """Return the scene name and the alignment for a `path` in the output of `describe`."""
        for name in (path.name, path.stem, path.name.rpartition("_vh_")[0]):
            if name in self._name_set:
                return name, np.eye(4) if path.suffix == ".zarr" else self.alignment(name)
        raise InputError(f"{path}: matches no scene name ({format_truncated_list(self.names())})")

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.names())


class DataSet(Scans):
    """Scans with splits and captions.

    A subclass must define `name`, `listings`, `listed`, `files`, `read` and `captions`.
    """

    caption_sets: ClassVar[tuple[str, ...]] = ("captions",)
    generated: ClassVar[bool] = False  # whether the pipeline writes the raw files

    def __init__(self, config: DataConfig, root: Path) -> None:
        """Store the settings without reading files: the raw data directory `root` may be absent."""
        self.config, self.raw, self.root = config, config.raw, root

    @property
    @abstractmethod
    def name(self) -> str:
        """The data set's name, as reported with its metrics."""

    @abstractmethod
    def listings(self) -> list[Path]:
        """Return the paths of the manifest files that `name`, `listed` and `recipe` read."""

    @abstractmethod
    def listed(self) -> dict[str, list[str]]:
        """Return the scene names under the keys "train" and "val"."""

    @abstractmethod
    def captions(self, caption_set: str) -> Iterable[Caption]:
        """Return the captions of `caption_set`, each with its `split` field set.

        A caption whose scene is not in that split is ignored.
        """

    def caption_files(self, caption_set: str) -> list[Path]:
        """Return the files that `captions` opens in addition to `listings()`."""
        return []

    def frames(self) -> FrameSource:
        """Return the `FrameSource` of the RGB-D frames."""
        intrinsics = self.root / self.raw.intrinsics if self.raw.intrinsics else None
        directory = self.root / str(self.raw.frames)
        return FrameSource(directory, self.config.multiview.frame_step, intrinsics)

    def benchmarks(
        self, scratch: Path, files: Callable[[str, str], list[str]], splats: str
    ) -> Path:
        """Return the directory that contains the VLM tasks' `files(task, split)` and `splats`."""
        return self.root

    def test_split(self, scratch: Path) -> tuple[Scans, FrameSource, list[str]]:
        """Return the scans, frames and scene names of the online benchmark's test split."""
        raise InputError(
            f"data set {self.name!r} has no online benchmark (test_split is undefined)"
        )

    def test_files(self, with_frames: bool) -> dict[str, Files]:
        """Return the raw files of the test split, grouped by scene."""
        return {}

    def remarks(self) -> list[str]:
        """Return warnings for `vote2cap doctor` to display."""
        return []

    def scenes_with_proposals(self) -> set[str]:
        """Return the scenes for which `read` also returns an external detector's proposals."""
        return set()

    def scenes_without_points(self) -> set[str]:
        """Return the scenes that have objects but no scan."""
        return set()

    def published(self, validated: Sequence[str]) -> bool:
        """Return whether `validated` is the validation split of the published results."""
        return False

    def get_cache_key_values(self) -> dict[str, Any]:
        """Return the settings for a stage's cache key, excluding paths (file digests are used)."""
        raw_settings = {key: getattr(self.raw, key) for key in ("exclude", "allow_overlap")}
        return {"source": self.config.source, **raw_settings}

    @cached_property
    def splits(self) -> dict[str, list[str]]:
        """The sorted scene names of each split, without those in `raw.exclude`.

        A validation scene that has the same scan as a training scene counts as in both splits.
        """
        excluded = set(self.raw.exclude)
        splits = {split: sorted(set(names) - excluded) for split, names in self.listed().items()}
        for split, names in splits.items():
            if not names:
                raise InputError(
                    f"the {split} split has no scenes (raw.exclude={sorted(excluded)})"
                )
        shared_names, duplicates = find_split_overlap(splits), self._find_duplicate_scans(splits)
        if (shared_names or duplicates) and not self.raw.allow_overlap:
            pairs = [
                f"{val_scene} ({self.get_point_file(val_scene)}) is the same scan as "
                f"{train_scene} ({self.get_point_file(train_scene)})"
                for val_scene, train_scene in sorted(duplicates.items())
            ]
            raise InputError(
                "scenes in both training and validation: "
                f"{format_truncated_list(shared_names + pairs)}. "
                "Remove them from one split, or set raw.allow_overlap=true (flagged in the results)"
            )
        return splits | {"train": sorted([*splits["train"], *duplicates])}

    def _find_duplicate_scans(self, splits: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Map validation scenes to training scenes that have another name and the same scan."""
        train, val = (
            {scene: path for scene in scenes if (path := self.get_point_file(scene))}
            for scenes in (splits["train"], set(splits["val"]) - set(splits["train"]))
        )
        return find_duplicates(train, val)

    def names(self) -> list[str]:
        return sorted({name for names in self.splits.values() for name in names})

    def load_split_captions(self, caption_set: str) -> list[Caption]:
        """Return the captions of `caption_set` whose scene belongs to their `split`.

        Raise InputError if a split has no captions.
        """
        splits = {split: set(names) for split, names in self.splits.items()}
        captions = [c for c in self.captions(caption_set) if c.scene in splits.get(c.split, ())]
        if empty_splits := sorted(splits.keys() - {caption.split for caption in captions}):
            paths = list(dict.fromkeys(self.caption_files(caption_set) or self.listings()))
            raise InputError(
                f"{format_truncated_list(paths)}: no caption for any scene of the "
                f"{empty_splits[0]} split. To skip {caption_set}, remove it from `datasets`"
            )
        return captions

    @cached_property
    def finer_classes(self) -> tuple[str, ...]:
        """The training labels that occur `scenes.min_label_count` times, most frequent first."""
        min_count = self.config.scenes.min_label_count
        if not min_count:
            return ()
        counts = Counter[str]()
        for scene in self.splits["train"]:
            counts.update(map(normalize_class_name, self.outline(scene).labels))
        frequent = (label for label, count in counts.items() if count >= min_count)
        return tuple(sorted(frequent, key=lambda label: (-counts[label], label)))

    def refine_classes(self, objects: Objects) -> Objects:
        """Return `objects` relabelled with `finer_classes`; other labels keep their class."""
        names = tuple(dict.fromkeys([*objects.class_names, *self.finer_classes]))
        labels = map(normalize_class_name, objects.labels)
        classes = [
            names.index(label) if label in self.finer_classes else coarse_class
            for label, coarse_class in zip(labels, objects.classes.tolist())
        ]
        return replace(objects, classes=np.array(classes, np.int64), class_names=names)


def find_split_overlap(splits: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the sorted names of the scenes that are in both "train" and "val"."""
    return sorted(set(splits["train"]) & set(splits["val"]))


def find_label_changes(scenes: Iterable[Objects]) -> dict[str, str | None]:
    """Map each label that differs from its class name to that name, most frequent first.

    Labels that get no box map to None.
    """
    counts = Counter[tuple[str, str | None]]()
    for objects in scenes:
        class_names = (objects.class_names[index] for index in objects.classes.tolist())
        counts.update(zip(map(normalize_class_name, objects.labels), class_names))
        counts.update((normalize_class_name(label), None) for label in objects.unboxed)
    return {label: name for (label, name), _ in counts.most_common() if label != name}


def format_label_changes(changes: Mapping[str, str | None]) -> str:
    """Format `changes`, as returned by `find_label_changes`, as a console message."""
    remapped = [f"{label} → {name}" for label, name in changes.items() if name]
    dropped = [label for label, name in changes.items() if not name]
    groups = {"Labels mapped to another class": remapped, "Labels that get no box": dropped}
    return " ".join(
        f"{title}: {format_truncated_list(labels, 12)}."
        for title, labels in groups.items()
        if labels
    )
