"""Multiview features in prepared stores, and ENet training on rendered frames."""

import numpy as np
import pytest
import torch
from parity_vectors import PARITY
from raw_frames import FRAMES, write_enet

from vote2cap import read_scene
from vote2cap.datasets.prepare import prepare_scans
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.multiview.config import EnetConfig
from vote2cap.multiview.features import project_to_pixels
from vote2cap.multiview.frames import FrameReader
from vote2cap.multiview.layout import FrameSource
from vote2cap.multiview.prepare import create_feature_writer, create_frame_projector
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.raw_files import write_scan
from vote2cap.synthetic.simple.rendering import write_sens
from vote2cap.train.config import ComputeConfig
from vote2cap.train.enet import compute_pixel_accuracy, sample_labelled_frames, train_enet

SCAN, LABELS = PARITY / "scoring/scans/scene0000_00", PARITY / "scoring/labels.tsv"


@pytest.fixture
def write_features(tmp_path):
    projector = create_frame_projector(FrameSource(FRAMES.parent), write_enet(tmp_path), "cpu")
    return create_feature_writer(projector, tmp_path / "out")


def test_features_are_attached_only_if_the_points_digest_matches(tmp_path, write_features, caplog):
    directory, store = tmp_path / "out", tmp_path / "out/scene0000_00.zarr"
    prepare_scans(SCAN, LABELS, directory, add_features=write_features)
    all_features = read_scene(store).multiview
    for seed in (0, 1):
        prepare_scans(SCAN, LABELS, directory, 1000, seed)
        assert read_scene(store).multiview is None
        prepare_scans(SCAN, LABELS, directory, 1000, seed, write_features)
        scene = read_scene(store)
        np.testing.assert_array_equal(scene.multiview, all_features[scene.vertex_index])
    assert all_features.any() and "points_digest does not match" in caplog.text


def test_forked_workers_read_a_store_that_the_parent_has_read(tmp_path, write_features):
    prepare_scans(SCAN, LABELS, tmp_path / "out", 1000, 0, write_features)
    store = tmp_path / "out/scene0000_00.zarr"
    read_scene(store)
    loader = torch.utils.data.DataLoader(
        [store] * 2, num_workers=2, timeout=60, multiprocessing_context="fork",
        collate_fn=lambda paths: len(read_scene(paths[0]).multiview),
    )  # fmt: skip
    assert list(loader) == [1000, 1000]


@pytest.fixture(scope="module")
def rendered_room(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("rendered"), np.random.default_rng(0)
    room = generate_room(rng)
    write_scan(room, directory / "room", rng)
    names = {item.label for item in room.furniture}
    ids = {"wall": "1", "floor": "2"} | {name: str(n) for n, name in enumerate(sorted(names), 3)}
    scan = read_scan(directory / "room", LabelMap(directory, ids))
    write_sens(directory / "room.sens", scan, 4, rng)
    return scan, FrameReader(directory / "room.sens", step=1)


def test_rendered_pixel_colours_match_vertex_colours(rendered_room):
    scan, frames = rendered_room
    columns = torch.tensor(scan.xyz.T).contiguous()
    for frame, pixels in zip(frames, project_to_pixels(columns, scan.alignment, list(frames))):
        visible = pixels.numpy() >= 0
        colours = frame.colour[4::8, 4::8].reshape(-1, 3)[pixels.numpy()[visible]].astype(int)
        assert len(colours) > 100 and np.median(abs(colours - scan.mesh.rgb[visible])) < 25


def test_enet_overfits_rendered_frames(tmp_path, rendered_room):
    examples = sample_labelled_frames(["room"], lambda _: rendered_room, 2, 0)
    config = EnetConfig(2, 50, 2, 5e-3)
    enet, _ = train_enet(examples, examples, config, tmp_path, ComputeConfig("cpu"))
    assert len(examples.images) == 2 and compute_pixel_accuracy(enet, examples) > 80
