"""Untokenized captions, invalid predictions, and small files that declare excessive sizes."""

import json

import numpy as np
import pytest
import tiny

from vote2cap import InputError
from vote2cap.data.store import read_points, write_scene
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.metrics.predictions import parse_proposals, read_entries
from vote2cap.metrics.prose import tokenize_caption
from vote2cap.ops.boxes import compute_box_corners
from vote2cap.pipeline.params import read_yaml

CORNERS = compute_box_corners(np.array([0, 0, 0, 2, 1, 1.0]))


@pytest.mark.parametrize(
    ("caption", "vocabulary", "expected"),
    [
        ("It's an L-shaped desk.", "'s l-shaped .", "it 's an l-shaped desk ."),
        ("It's an L-shaped desk.", "it s l shaped", "it ' s an l - shaped desk ."),
        ("a chair, (red).", "chair", "a chair , ( red ) ."),
        ("it 's an x-shaped t.v. UNK .", "", "it 's an x-shaped t.v. UNK ."),
        ("a bed. big", "bed.", "a bed. big"),
    ],
)
def test_tokenize_caption_follows_the_reference_vocabulary(caption, vocabulary, expected):
    assert tokenize_caption(caption, set(vocabulary.split())) == expected


def build_entry(corners):
    return {"box": corners.tolist(), "sem_prob": [1], "obj_prob": [0, 1], "caption": ""}


def test_only_rotated_boxes_log_a_warning(caplog):
    parse_proposals([build_entry(CORNERS)], ["chair"], "file")
    assert not caplog.text
    parse_proposals([build_entry(CORNERS @ build_z_rotation(0.4))], ["chair"], "file")
    assert "1 boxes are rotated" in caplog.text


def test_huge_box_coordinates_are_rejected():
    with pytest.raises(InputError, match="numbers under"):
        parse_proposals([build_entry(1e200 * CORNERS)], ["chair"], "file")


def test_duplicate_scene_in_predictions_is_rejected(tmp_path):
    (tmp_path / "p.json").write_text('{"a": [], "b": [], "a": []}')
    with pytest.raises(InputError, match="duplicate scene names: a"):
        read_entries(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 2000, "nested too deeply"),
        ("seed: " + "9" * 5000, "digits"),
        ("a: &a [*a, *a]", "over the limit"),
    ],
    ids=["deep", "long", "recursive"],
)
def test_unbounded_yaml_is_rejected(tmp_path, text, cause):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_yaml(tmp_path / "params.yaml")


def test_store_with_an_oversized_declared_shape_is_rejected(tmp_path):
    store, metadata_path = tmp_path / "a.zarr", tmp_path / "a.zarr/xyz/zarr.json"
    write_scene(tiny.make_scene(0), store)
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | {"shape": [10**10, 3]}))
    with pytest.raises(InputError, match="declared shape"):
        read_points(store)
