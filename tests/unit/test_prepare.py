import json

import numpy as np
import pytest
from parity_vectors import PARITY
from raw_scans import BOXES, GROUPS, LABELS, RGB, SEGMENTS, write_scan

from vote2cap import InputError, read_scene
from vote2cap.data.scannet_paths import ScanFiles, read_scene_list
from vote2cap.data.store import write_scene
from vote2cap.datasets.prepare import prepare_scans
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.datasets.scenes import prepare_scene


def prepare_with_labels(directory, **options):
    return prepare_scene(
        directory, LabelMap.from_file(directory.parents[1] / "labels.tsv"), **options
    )


def test_prepared_scene_matches_the_authors_preprocessing():
    directory = PARITY / "scoring" / "scans" / "scene0000_00"
    scene, expected = (
        prepare_with_labels(directory),
        np.load(PARITY / "scoring" / "scene0000_00_prepared.npz"),
    )
    np.testing.assert_allclose(scene.xyz, expected["xyz_aligned"], atol=1e-5)
    np.testing.assert_allclose(scene.normal_authors, expected["normal_authors"], atol=1e-5)
    np.testing.assert_array_equal(scene.rgb, expected["rgb"])
    expected_boxes = expected["boxes_all"][~np.isin(expected["boxes_all"][:, 6], (1, 2))]
    actual_boxes = np.c_[scene.boxes, scene.objects.nyu40, scene.object_ids]
    np.testing.assert_allclose(actual_boxes, expected_boxes, atol=1e-5)
    on_object = scene.point_box >= 0
    assert (on_object == (expected["nyu40"] > 2)).all()
    assert (scene.object_ids[scene.point_box] == expected["object_id"])[on_object].all()
    scan = read_scan(directory, LabelMap.from_file(PARITY / "scoring" / "labels.tsv"))
    np.testing.assert_array_equal(scan.vertex_nyu40, expected["nyu40"])


def test_stored_scene_has_the_expected_values(tmp_path):
    write_scan(tmp_path)
    assert prepare_scans(tmp_path / "scans", tmp_path / "labels.tsv", tmp_path / "out") == 1
    scene = read_scene(str(tmp_path / "out" / "scene0001_00.zarr"))
    assert scene.boxes.tolist() == BOXES
    assert scene.object_ids.tolist() == [1, 4]
    assert [scene.objects.class_names[c] for c in scene.objects.classes] == ["chair", "others"]
    assert scene.point_box.tolist() == [-1] * 4 + [0] * 4 + [1] * 4
    assert scene.xyz[1].tolist() == [10, 4, 0] == (scene.alignment @ [4, 0, 0, 1])[:3].tolist()
    np.testing.assert_array_equal(scene.rgb, RGB)
    np.testing.assert_allclose(
        [scene.normal[8], scene.normal_authors[8]], np.eye(3)[[1, 0]], atol=1e-6
    )
    assert scene.multiview is None


def test_seed_changes_the_sampled_vertices_but_not_the_boxes(tmp_path):
    directory = write_scan(tmp_path)
    first, repeat, other = (
        prepare_with_labels(directory, max_points=5, seed=seed) for seed in (0, 0, 1)
    )
    assert (
        first.vertex_index.tolist() == repeat.vertex_index.tolist() != other.vertex_index.tolist()
    )
    np.testing.assert_array_equal(first.rgb, RGB[first.vertex_index])
    assert first.boxes.tolist() == other.boxes.tolist() == BOXES


def test_duplicate_groups_share_one_box_under_both_ids(tmp_path, caplog):
    groups = GROUPS + [(i + 10, label, segments[::-1]) for i, label, segments in GROUPS]
    write_scene(prepare_with_labels(write_scan(tmp_path, groups=groups)), tmp_path / "a.zarr")
    objects = read_scene(tmp_path / "a.zarr").objects
    assert objects.boxes.tolist() == BOXES
    assert [objects.get_box_index(i) for i in (1, 11, 4, 14, 10)] == [0, 0, 1, 1, None]
    assert "duplicate segGroups" in caplog.text


@pytest.fixture
def scene_with_extra_groups(tmp_path):
    groups = [*GROUPS, (7, "chair", []), (8, "chair", [123]), (9, "lamp", [900])]
    return prepare_with_labels(write_scan(tmp_path, groups=groups))


def test_groups_without_vertices_get_no_box(scene_with_extra_groups):
    assert scene_with_extra_groups.object_ids.tolist() == [1, 4, 9]


def test_shared_segment_is_assigned_to_the_last_group(scene_with_extra_groups):
    assert scene_with_extra_groups.point_box[4:8].tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(("groups", "warns"), [(GROUPS, True), (None, False)])
def test_missing_alignment_defaults_to_the_identity(tmp_path, caplog, groups, warns):
    scene = prepare_with_labels(write_scan(tmp_path, groups=groups, info=""))
    np.testing.assert_array_equal(scene.alignment, np.eye(4))
    assert ("no axisAlignment" in caplog.text) == warns
    assert len(scene.boxes) == (2 if groups else 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"groups": [(0, "piano", [70])]}, "scene0001_00: the label 'piano' is missing"),
        ({"groups": [(0, "blank", [70])]}, "scene0001_00: the label 'blank' has a blank"),
        ({"segments": SEGMENTS[1:]}, r"segs\.json has 11 segIndices, but .*\.ply has 12"),
        ({"segments": "many"}, r"segs\.json: segIndices must be"),
        ({"groups": [("first", "chair", [5])]}, "objectId must be an integer"),
        ({"info": "axisAlignment = 1 0 0"}, r"\.txt: axisAlignment must be 16 floats"),
        ({"info": "axisAlignment = 1 0 0 0 0 1 0 0 0 0 1 0 5 5 0 1"}, "end in 0 0 0 1"),
    ],
)
def test_invalid_scan_files_are_rejected(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        prepare_with_labels(write_scan(tmp_path, **overrides))


def test_text_files_accept_bom_and_crlf(tmp_path):
    directory = write_scan(tmp_path)
    (tmp_path / "labels.tsv").write_text(LABELS.replace("\t", ";").upper())
    (tmp_path / "list.txt").write_text("b\n a \nb\n")
    for file in (
        *ScanFiles.from_directory(directory)[1:],
        tmp_path / "labels.tsv",
        tmp_path / "list.txt",
    ):
        file.write_text(f"\n{file.read_text()}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert prepare_with_labels(directory).boxes.tolist() == BOXES
    assert read_scene_list(tmp_path / "list.txt") == ["a", "b"]


def test_scene_list_rejects_path_traversal(tmp_path):
    (tmp_path / "list.txt").write_text("a\n../b\n")
    with pytest.raises(InputError, match=r"line 2: '\.\./b' is not a scene name"):
        read_scene_list(tmp_path / "list.txt")


def test_only_valid_scenes_are_written_when_others_fail(tmp_path):
    write_scan(tmp_path, "a", segments=[1])
    write_scan(tmp_path, "b")
    (tmp_path / "scans" / "scene0002_00").mkdir()
    with pytest.raises(InputError, match=r"(?s)2 of 3 scenes failed.*a_vh_clean.*0002_00_vh_clean"):
        prepare_scans(tmp_path / "scans", tmp_path / "labels.tsv", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.zarr"]


@pytest.fixture
def store(tmp_path):
    write_scene(prepare_with_labels(write_scan(tmp_path)), tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


def test_store_with_a_missing_chunk_is_rejected(store):
    (store / "rgb" / "c.0.0").unlink()
    with pytest.raises(InputError, match="rgb: corrupted"):
        read_scene(store)


def test_store_with_a_newer_format_is_rejected(store):
    content = json.loads((store / "zarr.json").read_text())
    content["attributes"]["format"] = 99
    (store / "zarr.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="format version 99"):
        read_scene(store)


@pytest.mark.parametrize("name", ["xyz", "rgb"])
def test_store_with_a_flipped_bit_is_rejected(store, name):
    chunk = store / name / "c.0.0"
    content = bytearray(chunk.read_bytes())
    content[-6] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: corrupted"):
        read_scene(store)
