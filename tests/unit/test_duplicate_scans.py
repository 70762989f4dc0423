"""One scan in both splits is detected under any path or name."""

import os
import shutil

import pytest
from own_data import save_listing

from vote2cap import InputError
from vote2cap.datasets import duplicates
from vote2cap.datasets.base import DataSet, find_split_overlap
from vote2cap.datasets.config import DataConfig, RawConfig
from vote2cap.datasets.dataset_json.dataset import DatasetJson
from vote2cap.datasets.scannet.dataset import ScanNet
from vote2cap.digests import Files

CONTENT = bytes(range(256)) * 100
LAYOUTS = {
    "meshes": "scans/{scene}/{scene}_vh_clean_2.ply",
    "aligned arrays": "scans/{scene}_aligned_vert.npy",
    "arrays": "scans/{scene}_vert.npy",
    "pointcept": "scans/{split}/{scene}/coord.npy",
}


def write_file(path, content=CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def open_dataset(directory, train_file, val_file, **raw_settings):
    objects = [{"label": "chair", "center": [0, 0, 0], "size": [1, 1, 1]}]
    rows = ("office", "train", train_file), ("hall", "train", "hall.ply"), ("lab", "val", val_file)
    scenes = [{"name": n, "split": s, "file": f, "objects": objects} for n, s, f in rows]
    save_listing(directory, {"scenes": scenes})
    return DatasetJson(DataConfig(raw=RawConfig(**raw_settings)), directory)


@pytest.mark.parametrize("is_present", [True, False])
@pytest.mark.parametrize("spelling", ["a.ply", "./a.ply", "x/../a.ply"])
def test_another_spelling_of_a_path_is_rejected(tmp_path, spelling, is_present):
    if is_present:
        write_file(tmp_path / "a.ply")
        (tmp_path / "x").mkdir()
    with pytest.raises(InputError, match="in both training and validation: lab"):
        open_dataset(tmp_path, "a.ply", spelling).splits  # noqa: B018


@pytest.mark.parametrize("duplicate_file", [os.symlink, os.link, shutil.copy])
def test_a_link_or_copy_is_rejected_with_both_scenes_and_files(tmp_path, duplicate_file):
    duplicate_file(write_file(tmp_path / "a.ply"), tmp_path / "b.ply")
    with pytest.raises(InputError, match=r"lab \(.*b\.ply\) is the same .* office \(.*a\.ply\)"):
        open_dataset(tmp_path, "a.ply", "b.ply").splits  # noqa: B018


def test_a_copied_scene_directory_is_rejected(tmp_path):
    shutil.copytree(write_file(tmp_path / "a/coord.npy").parent, tmp_path / "b")
    with pytest.raises(InputError, match="is the same scan"):
        open_dataset(tmp_path, "a", "b").splits  # noqa: B018


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_is_rejected_in_each_scannet_layout(tmp_path, layout):
    for split, scene in (("train", "scene0000_00"), ("val", "scene0001_00")):
        write_file(tmp_path / LAYOUTS[layout].format(scene=scene, split=split))
        (tmp_path / f"scannetv2_{split}.txt").write_text(scene)
    with pytest.raises(InputError, match=r"scene0001_00 \(.*\) is the same scan as scene0000_00"):
        ScanNet(DataConfig(), tmp_path).splits  # noqa: B018


def test_allow_overlap_counts_the_copy_for_the_score_label(tmp_path):
    shutil.copy(write_file(tmp_path / "a.ply"), tmp_path / "b.ply")
    dataset = open_dataset(tmp_path, "a.ply", "b.ply", allow_overlap=True)
    assert find_split_overlap(dataset.splits) == ["lab"]


def test_excluding_the_training_scene_removes_the_overlap(tmp_path):
    splits = open_dataset(tmp_path, "a.ply", "a.ply", exclude=("office",)).splits
    assert splits == {"train": ["hall"], "val": ["lab"]}


@pytest.mark.parametrize("contents", [(CONTENT + b"a", CONTENT + b"b"), (b"", b"")])
def test_nearly_equal_files_and_empty_files_are_accepted(tmp_path, contents):
    for name, content in zip(("a.ply", "b.ply"), contents):
        write_file(tmp_path / name, content)
    assert not find_split_overlap(open_dataset(tmp_path, "a.ply", "b.ply").splits)


def test_files_of_equal_size_that_begin_differently_are_not_read_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "digest_file", lambda path: pytest.fail(f"read all of {path}"))
    write_file(tmp_path / "a.ply")
    write_file(tmp_path / "b.ply", CONTENT[::-1])
    assert not find_split_overlap(open_dataset(tmp_path, "a.ply", "b.ply").splits)


def test_a_custom_data_set_may_keep_all_scenes_in_one_file(tmp_path):
    class Archive(DataSet):
        name = "Archive"
        listings = read = captions = None

        def listed(self):
            return {"train": ["office"], "val": ["lab"]}

        def files(self, scene):
            return Files([self.root / "scenes.h5"])

    write_file(tmp_path / "scenes.h5")
    assert not find_split_overlap(Archive(DataConfig(), tmp_path).splits)
