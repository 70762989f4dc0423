"""Tests for the furnished room generator, its captions and the `rooms` preset."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import SEED
from furniture_library import write_library
from project import Project

import vote2cap
from vote2cap import InputError
from vote2cap.data.classes import OTHERS, SCANNET_CLASSES
from vote2cap.data.scene import compute_boxes_by_label
from vote2cap.project.first_params import build_initial_params
from vote2cap.synthetic.furnished.captions import CaptionGenerator
from vote2cap.synthetic.furnished.catalogue import Catalogue
from vote2cap.synthetic.furnished.colours import classify_colour
from vote2cap.synthetic.furnished.interior import Interior
from vote2cap.synthetic.furnished.item_types import ITEM_TYPES, NYU40_IDS
from vote2cap.synthetic.furnished.layouts import LAYOUTS, generate_interior
from vote2cap.synthetic.furnished.scanner import ScannedRoom, scan_interior
from vote2cap.synthetic.furnished.surfels import merge_surfels
from vote2cap.synthetic.furnished.visibility import count_views
from vote2cap.synthetic.furnished.walls import Pose, Shell, Wall, sample_rectangle

pytestmark = pytest.mark.xdist_group("furnished")


def test_catalogue_model_has_declared_size_and_faces_positive_y(tmp_path):
    xyz, _, part = Catalogue([write_library(tmp_path / "a.sh3f")]).get_surfels("sc:chair")
    expected_bounds = [(-0.2, -0.25, 0), (0.2, 0.25, 0.9)]
    np.testing.assert_allclose([xyz.min(0), xyz.max(0)], expected_bounds, atol=0.02)
    is_backrest = xyz[:, 2] > 0.1
    assert np.allclose(xyz[is_backrest, 1], -0.25) and (part[is_backrest] == 0).all()


def test_catalogue_rejects_invalid_zip_file(tmp_path):
    (tmp_path / "b.sh3f").write_text("not a zip file")
    with pytest.raises(InputError, match=r"b\.sh3f"):
        Catalogue([tmp_path / "b.sh3f"])


def test_item_surfels_match_item_size():
    rng = np.random.default_rng(SEED)
    room = Interior(Shell(4, 4, rng), Catalogue([]), rng)
    for item in map(room.sample_item, ITEM_TYPES):
        extent = np.ptp(item.surfels.xyz, axis=0)
        assert (extent[:2] < np.add(item.size[:2], 0.35)).all(), item.type_name
        assert extent.max() > 0.05, item.type_name


def test_item_labels_cover_scannet_classes():
    labels = {item_type.label for item_type in ITEM_TYPES.values()} | {"door", "window"}
    assert set(SCANNET_CLASSES) - {OTHERS} <= labels <= NYU40_IDS.keys()


def test_count_views_excludes_occluded_surfels():
    occluder = sample_rectangle((-0.3, 0.3), (-0.3, 0.3), 1, 0).translate((0, 1, 0))
    background = sample_rectangle((-1, 1), (-1, 1), 1, 1).translate((0, 2, 0))
    xyz, normal, part = merge_surfels([occluder, background])
    view_counts, normal = count_views(xyz, normal, np.zeros((1, 3)), np.array([[0.0, 1, 0]]), 4.0)
    axis_distance = abs(xyz[:, ::2]).max(1)
    assert view_counts[(part == 0) | (axis_distance > 0.7)].all()
    assert not view_counts[(part == 1) & (axis_distance < 0.5)].any()
    assert (normal[view_counts > 0, 1] == -1).all()


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_items_are_placed_inside_shell_and_scanned_at_their_poses(layout_name):
    rng = np.random.default_rng([SEED, len(layout_name)])
    room = generate_interior(Catalogue([]), rng, layout_name)
    scanned = scan_interior(room, rng)
    positions = np.array([item.pose[:2] for item in room.items if item.depth > 0.25])
    assert room.shell.contains(positions.reshape(-1, 2)).all()
    boxes = compute_boxes_by_label(scanned.xyz, scanned.instance, len(scanned.items))
    centres = np.array([item.pose.compose(z=item.height / 2)[:3] for item in scanned.items])
    assert np.median(np.linalg.norm(boxes[:, :3] - centres, axis=1)) < 0.6


def test_classify_colour_returns_expected_names():
    expected = {
        "black": (25, 25, 30), "white": (230, 228, 220), "gray": (120, 122, 125),
        "red": (170, 30, 35), "brown": (110, 70, 40), "beige": (205, 180, 140),
        "blue": (40, 70, 160), "green": (50, 120, 60),
    }  # fmt: skip
    assert [classify_colour(np.array(rgb)) for rgb in expected.values()] == list(expected)


def build_red_scan(rng):
    """Return a scan of five red boxes: a desk, a monitor, a chair, a wardrobe and a far chair."""
    room, wall = Interior(Shell(4, 4, rng), Catalogue([]), rng), Wall(Pose(), 5, (True, True))

    def build_item(type_name, size, x, y, z=0, wall=None):
        box = room.sample_item("counter", *size)  # a counter is a single box
        label, pose = ITEM_TYPES[type_name].label, Pose(x, y, z)
        return replace(box, type_name=type_name, label=label, pose=pose, wall=wall, offset=x)

    items = [
        build_item("desk", (1.4, 0.7, 0.75), 2, 0.35, wall=wall),
        build_item("monitor", (0.5, 0.2, 0.4), 2, 0.2, 0.75),
        build_item("chair", (0.5, 0.5, 0.9), 2, 0.9),
        build_item("wardrobe", (1, 0.6, 2), 0.6, 0.3, wall=wall),
        build_item("chair", (0.5, 0.5, 0.9), 4.5, 3),
    ]
    clouds = [item.pose.transform_surfels(item.surfels).xyz for item in items]
    xyz, instance = np.concatenate(clouds), np.repeat(range(5), list(map(len, clouds)))
    return ScannedRoom(xyz, xyz, np.full(xyz.shape, (170, 30, 35)), instance, items)


def test_find_facts_returns_expected_relations():
    rng = np.random.default_rng(SEED)
    generator = CaptionGenerator(build_red_scan(rng), rng)
    facts = [{fact[1:] for fact in generator.find_spatial_relations(index)} for index in range(5)]
    # For a viewer facing the wall at y = 0, x increases to the left.
    assert {("against the wall", ()), ("under", (1,)), ("left", (3,))} <= facts[0]
    assert ("on", (0,)) in facts[1] and {("at", (0,)), ("closest to", (0,))} <= facts[2]
    assert {("in the corner", ()), ("right", (0,))} <= facts[3]
    assert facts[4] == {("on the floor", ()), ("farthest from", (0,)), ("farthest from", (3,))}


@pytest.mark.parametrize("has_rgb", [True, False])
def test_captions_mention_colour_only_if_scan_has_rgb(has_rgb):
    rng = np.random.default_rng(SEED)
    scanned = build_red_scan(rng)
    generator = CaptionGenerator(scanned if has_rgb else scanned._replace(rgb=None), rng)
    captions = [text for index in range(5) for text in generator.generate_captions(index)]
    assert ("red" in " ".join(captions).split()) == has_rgb


def test_rooms_preset_runs_end_to_end(tmp_path):
    project = Project.create(tmp_path / "project")
    library_directory = tmp_path / "furniture"
    library_directory.mkdir()
    project.environment["VOTE2CAP_DATA"] = str(library_directory)
    (project.directory / "params.yaml").write_text(build_initial_params("rooms", None, "", ""))
    project.set(
        rooms={"furnished": True, "train": 3, "val": 1, "captioned": 2, "seed": SEED},
        **{"input.points": 2000, "detector.voxels.size": 0.3, "detector.voxels.views": 2},
        **{"pretrain.epochs": 1, "mle.epochs": 2, "compute.shards": 1, "compute.device": "cpu"},
        **{f"{stage}.precision": "float32" for stage in ("pretrain", "mle")},
    )
    with pytest.raises(InputError, match="apt install sweethome3d-furniture"):
        project.make()
    write_library(library_directory / "Mine.SH3F")
    assert {"rooms", "pretrain", "mle_scanrefer"} <= set(project.make())
    caption_rows = project.read_json("data/generated/ScanRefer_filtered_train.json")
    assert {row["scene_id"] for row in caption_rows} == {"scene0000_00", "scene0001_00"}
    assert "door" in vote2cap.load(project.directory / "data/models/scanrefer/mle").classes
    write_library(library_directory / "more.sh3f")
    assert "rooms" in project.list_stale_stages()
