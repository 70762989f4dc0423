"""Data that earlier commits wrote, compared with what those commits read or predicted from it.

tools/make_stored_formats.py writes the fixtures.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from safetensors.torch import load_file

import vote2cap
from vote2cap.data import parquet, store
from vote2cap.data.annotations import read_captions
from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.model.checkpoints.metadata import FORMAT as MODEL_FORMAT
from vote2cap.vlm.interface import Points, Prompt
from vote2cap.vlm.model import assistant as answering
from vote2cap.vlm.questions import read_questions

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored_formats"
CLOUD = np.load(FIXTURE_DIRECTORY / "cloud.npy")
FORMAT_1_STORE = FIXTURE_DIRECTORY / "30af7b5/scenes/room.zarr"
TOLERANCE = 1e-4
# The expected values use the attribute names of the release that wrote each fixture.
RENAMED_ATTRIBUTES = {"room": "room_box", "fits": "grounding_logits"}


def parametrize_fixtures(pattern):
    paths = sorted(FIXTURE_DIRECTORY.glob(f"*/{pattern}"))
    ids = [path.relative_to(FIXTURE_DIRECTORY).as_posix() for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


def read_expected(path):
    return json.loads(path.with_suffix(".expected.json").read_text())


def assert_fields_equal(actual, expected, name):
    """Compare each field of `expected`, as JSON, with the attribute or item of `actual`."""
    if isinstance(actual, np.ndarray):
        assert (str(actual.dtype), list(actual.shape)) == (expected["dtype"], expected["shape"])
        np.testing.assert_array_equal(actual.ravel(), expected["values"], err_msg=name)
    elif isinstance(actual, tuple | list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_fields_equal(actual_item, expected_item, name)
    elif isinstance(expected, dict) and not isinstance(actual, dict):
        for field, value in expected.items():
            attribute = getattr(actual, RENAMED_ATTRIBUTES.get(field, field))
            assert_fields_equal(attribute, value, f"{name}.{field}")
    else:
        assert json.loads(json.dumps(actual)) == expected, name


def assert_weights_loaded(module, path):
    stored, loaded = load_file(path), module.state_dict()
    for name in loaded.keys() | stored.keys():  # a tensor that a migration adds must be zero
        assert loaded[name].equal(stored.get(name, torch.zeros_like(loaded[name]))), name


def test_every_format_version_has_a_fixture():
    def read_versions(pattern, get_attributes=lambda content: content):
        paths = FIXTURE_DIRECTORY.glob(f"*/{pattern}")
        return {get_attributes(json.loads(path.read_text()))["format"] for path in paths}

    store_versions = read_versions("scenes/*/zarr.json", lambda content: content["attributes"])
    assert store_versions == set(range(1, max(store.FORMAT, store._FORMAT_WITHOUT_POINTS) + 1))
    assert read_versions("model/config.json") == set(range(1, MODEL_FORMAT + 1))
    assert read_versions("answering_model/config.json") == set(range(1, answering.FORMAT + 1))
    assert parquet.FORMAT == 1, "add a fixture for the new table format"


@parametrize_fixtures("scenes/*.zarr")
def test_scene_store_is_read_completely(path):
    scene = vote2cap.read_scene(path)
    assert_fields_equal(scene, read_expected(path), "scene")
    assert store.store_matches_scene(path, scene)


def test_format_1_store_gets_scannet_classes():
    scene = vote2cap.read_scene(FORMAT_1_STORE)
    assert scene.objects.class_names == SCANNET_CLASSES
    assert [SCANNET_CLASSES[index] for index in scene.objects.classes] == ["chair", "others"]
    assert scene.coloured and scene.alignment_known


@pytest.mark.parametrize(("commit", "matches"), [("30af7b5", True), ("70dcf12", False)])
def test_unboxed_labels_are_compared_only_if_the_format_recorded_them(commit, matches):
    scene = vote2cap.read_scene(path := FIXTURE_DIRECTORY / commit / "scenes/room.zarr")
    scene = replace(scene, objects=replace(scene.objects, unboxed=("mat",)))
    assert store.store_matches_scene(path, scene) == matches


def test_modified_points_are_rejected_in_a_store_without_checksums(tmp_path):
    path = shutil.copytree(FORMAT_1_STORE, tmp_path / "room.zarr")
    zarr.open_group(path)["xyz"][0, 0] = 7
    with pytest.raises(vote2cap.InputError, match="points_digest mismatch"):
        vote2cap.read_scene(path)


@parametrize_fixtures("*.parquet")
def test_table_is_read_completely(path):
    read_table = {"captions": read_captions, "questions": read_questions}[path.stem]
    assert [row._asdict() for row in read_table(path)] == read_expected(path)


@parametrize_fixtures("model")
def test_model_predicts_the_same_objects(path):
    model = vote2cap.load(path)
    assert_weights_loaded(model.network, path / "model.safetensors")
    assert (model.network.ngram_weights is not None) == (path / "ngrams.safetensors").exists()
    objects = model.describe_cloud(CLOUD, beams=2)
    for actual, expected in zip(objects, read_expected(path), strict=True):
        for field, value in expected.items():
            assert getattr(actual, field) == pytest.approx(value, abs=TOLERANCE), field


@parametrize_fixtures("answering_model")
def test_answering_model_gives_the_same_answer(path, monkeypatch):
    monkeypatch.chdir(FIXTURE_DIRECTORY)  # config.json names the language model by a relative path
    assistant, outputs, expected = answering.load(path), [], read_expected(path)
    assert_weights_loaded(assistant.network, path / "detector/model.safetensors")
    loaded = assistant.bridge.state_dict()
    for name, stored in load_file(path / "bridge.safetensors").items():
        assert loaded[name][..., : stored.shape[-1]].equal(stored), name

    assistant.bridge.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    xyz, rgb = CLOUD[:, :3].copy(), np.full((len(CLOUD), 3), (200, 40, 90), np.uint8)
    prompt = Prompt("is there a chair", position=np.ones(3), heading=1.0)
    answers = assistant.answer(Points("room", xyz, rgb, xyz, None), [prompt])
    (output,) = outputs
    np.testing.assert_allclose(
        output.aligned_embedding + output.residual_embedding, expected["embeddings"], atol=TOLERANCE
    )
    assert answers == [expected["answer"]]
