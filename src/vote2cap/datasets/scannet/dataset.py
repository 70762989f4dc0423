"""The ScanNet data set in any supported layout, with ScanRefer and Nr3D captions."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from vote2cap.data.annotations import Caption, read_captions
from vote2cap.data.scan import Scan
from vote2cap.data.scannet_paths import read_scene_list
from vote2cap.data.scene import Objects
from vote2cap.datasets.base import DataSet, Scans
from vote2cap.datasets.scannet.layouts import open_scans
from vote2cap.digests import Files
from vote2cap.multiview.layout import FrameSource

_VALIDATION_SCENE_COUNT = 312


class ScanNet(DataSet):
    name = "ScanNet"
    caption_sets = ("scanrefer", "nr3d")

    def listings(self) -> list[Path]:
        names = self.raw.train_scenes, self.raw.val_scenes, self.raw.labels
        return [self.root / name for name in names]

    def listed(self) -> dict[str, list[str]]:
        """Return each split's scene names, from the split files or else from train/ and val/."""
        split_files = dict(zip(("train", "val"), self.listings()))
        directories = {split: self.root / self.raw.scans / split for split in split_files}
        has_split_file = any(map(Path.exists, split_files.values()))
        if not has_split_file and all(map(Path.is_dir, directories.values())):
            return {split: open_scans(path).names() for split, path in directories.items()}
        return {split: read_scene_list(path) for split, path in split_files.items()}

    def caption_files(self, caption_set: str) -> list[Path]:
        """Return the paths of the training and validation caption files of `caption_set`."""
        if caption_set == "nr3d":
            return [self.root / self.raw.nr3d] * 2
        return [self.root / self.raw.scanrefer_train, self.root / self.raw.scanrefer_val]

    def captions(self, caption_set: str) -> Iterator[Caption]:
        read_cached = cache(read_captions)  # Nr3D has one file for both splits
        for split, path in zip(("train", "val"), self.caption_files(caption_set)):
            yield from (caption._replace(split=split) for caption in read_cached(path))

    def published(self, validated: Sequence[str]) -> bool:
        return len(validated) == _VALIDATION_SCENE_COUNT

    def test_split(self, scratch: Path) -> tuple[Scans, FrameSource, list[str]]:
        directory, frames = self.root / self.raw.test_scans, self.frames()
        if self.raw.frames == self.raw.scans:  # the download stores .sens files with the meshes
            frames = frames._replace(root=directory)
        return open_scans(directory), frames, read_scene_list(self.root / self.raw.test_scenes)

    def test_files(self, with_frames: bool) -> dict[str, Files]:
        scans, frames, names = self.test_split(Path())
        groups = {name: scans.files(name) for name in names}
        if with_frames:
            groups |= {f"{name} frames": frames.get_files(name) for name in names}
        return groups

    @cached_property
    def _scans(self) -> Scans:
        directory, labels_path = self.root / self.raw.scans, self.root / self.raw.labels
        boxes_directory = self.root / self.raw.boxes if self.raw.boxes else None
        return open_scans(directory, labels_path, boxes_directory, require_annotation=True)

    def files(self, scene: str) -> Files:
        return self._scans.files(scene)

    def get_point_file(self, scene: str) -> Path | None:
        return None if self.generated else self._scans.get_point_file(scene)

    def read(self, scene: str) -> Scan:
        return self._scans.read(scene)

    def outline(self, scene: str) -> Objects:
        return self._scans.outline(scene)

    def alignment(self, scene: str) -> np.ndarray | None:
        return self._scans.alignment(scene)

    def recipe(self, scene: str) -> object:
        return self._scans.recipe(scene)
