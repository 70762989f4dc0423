"""Variety and geometry of the generated rooms, and correctness of their captions."""

import numpy as np
import pytest

from vote2cap.data.annotations import build_references, read_captions
from vote2cap.datasets.config import RoomsConfig
from vote2cap.datasets.scannet.raw import LabelMap
from vote2cap.datasets.scenes import prepare_scene
from vote2cap.synthetic.simple.captions import compute_caption_fields
from vote2cap.synthetic.simple.floor_plan import FurnitureItem, Room
from vote2cap.synthetic.simple.furniture import COLOURS
from vote2cap.synthetic.simple.raw_files import write_data_set


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rooms")
    write_data_set(RoomsConfig(train=16, val=4), directory)
    return directory


@pytest.fixture(scope="module")
def scenes(root):
    label_map = LabelMap.from_file(root / "scannetv2-labels.combined.tsv")
    return {scan.name: prepare_scene(scan, label_map) for scan in (root / "scans").iterdir()}


def test_rooms_have_varied_furniture(scenes):
    room_classes = [scene.objects.classes.tolist() for scene in scenes.values()]
    assert all(4 <= len(classes) <= 12 for classes in room_classes)
    assert len({index for classes in room_classes for index in classes}) >= 10
    assert np.mean([len(set(classes)) < len(classes) for classes in room_classes]) > 0.5


def test_rooms_have_distinct_alignments_and_boxes(scenes):
    assert len({round(scene.alignment[0, 0], 4) for scene in scenes.values()}) == 20
    assert len({scene.boxes[0].tobytes() for scene in scenes.values()}) == 20


def test_aligned_furniture_is_on_the_floor(scenes):
    for scene in scenes.values():
        assert np.median(abs(scene.boxes[:, 2] - scene.boxes[:, 5] / 2)) < 0.03


def test_aligned_furniture_is_inside_the_walls(scenes):
    for scene in scenes.values():
        half_extent = abs(scene.xyz[scene.point_box < 0, :2]).max(0)
        assert (abs(scene.boxes[:, :2]) + scene.boxes[:, 3:5] / 2 < half_extent + 0.03).all()


def test_floor_normals_point_up(scenes):
    for scene in scenes.values():
        is_floor = (scene.point_box < 0) & (scene.xyz[:, 2] < 0.03)
        assert np.median(scene.normal[is_floor, 2]) > 0.9


@pytest.mark.parametrize("file_name", ["ScanRefer_filtered_val.json", "nr3d.csv"])
def test_distinct_captions_state_the_label_and_mesh_colour(root, scenes, file_name):
    objects = {name: scene.objects for name, scene in scenes.items()}
    references = build_references(read_captions(root / file_name), objects)
    colour_matches = []
    for (name, object_id), captions in references.items():
        scene, index = scenes[name], objects[name].get_box_index(object_id)
        texts = {" ".join(tokens) for tokens in captions}
        assert len(texts) == 5 and all(scene.objects.labels[index] in text for text in texts)
        median_rgb = np.median(scene.rgb[scene.point_box == index], 0)
        nearest = min(COLOURS, key=lambda colour: np.linalg.norm(median_rgb - COLOURS[colour]))
        colour_matches.append(all(nearest in tokens for tokens in captions))
    assert np.mean(colour_matches) > 0.85  # lighting, bed frames and books shift some medians


def test_spatial_relations_match_a_known_layout():
    furniture = [
        FurnitureItem(label, "red", [], np.array([x, y]), 0.0, np.array([0.3, 0.3]))
        for label, x, y in (("chair", -1.6, 1.6), ("desk", -0.8, 1.6), ("desk", 0.5, -1))
    ]
    room = Room(np.array([2.0, 2.0]), 2.4, furniture)
    relations = [list(compute_caption_fields(room, item).values())[2:] for item in furniture]
    assert relations[0] == [
        "in the corner", "next to the desk", "to the left of the desk", "the only chair in the room"
    ]  # fmt: skip
    assert relations[1][:3] == [
        "against the wall", "next to the chair", "to the right of the chair"
    ]  # fmt: skip
    assert relations[2][:2] == ["away from the walls", "closest to another desk"]


def test_a_room_is_independent_of_the_split_sizes(root, tmp_path):
    write_data_set(RoomsConfig(train=1, val=1), tmp_path)
    for path in tmp_path.glob("scans/*/*.ply"):
        assert path.read_bytes() == (root / path.relative_to(tmp_path)).read_bytes()
