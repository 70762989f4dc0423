"""The voxel detector: voxelisation, sparse convolution, input sampling and weight transfer."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from conftest import SEED
from hypothesis import given
from hypothesis import strategies as st

from vote2cap import InputError
from vote2cap.data.config import AugmentConfig, InputConfig
from vote2cap.data.point_sampling import sample_points
from vote2cap.data.scene import compute_boxes_by_label
from vote2cap.geometry.voxel_grid import voxel_downsample
from vote2cap.model.checkpoints.transfer import transfer_weights
from vote2cap.model.config import DetectorConfig, ModelConfig, VoxelsConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.clusters import cluster_boxes
from vote2cap.ops.voxels import apply_sparse_convolution, voxelise_points

INPUT = InputConfig(600, ("colour", "height"), colour_dropout=0.05, cell=0.04)
VOXELS = VoxelsConfig(0.2, (24, 24, 24), (0, 1, 1), (1,), candidates=8)
CONFIG = ModelConfig(
    INPUT, DetectorConfig(width=32, heads=2, decoder_layers=1, voxels=VOXELS), None
)


@pytest.mark.parametrize("depth", [0, 1])
def test_sparse_convolution_matches_dense_outputs_and_gradients(depth):
    torch.manual_seed(SEED)
    xyz = 7 * torch.rand(2, 50, 3)
    voxel_index, levels = voxelise_points(xyz, 1, 2)
    if depth:
        voxel_index = levels[1].slots[voxel_index] // 8
    level, count = levels[depth], len(levels[depth].scenes)
    coordinates = torch.zeros(count, 4, dtype=torch.long)
    batch_index = torch.arange(100)[:, None] // 50
    coordinates[voxel_index] = torch.cat([batch_index, xyz.flatten(0, 1).long() >> depth], 1)
    assert len(coordinates.unique(dim=0)) == count and coordinates[:, 0].equal(level.scenes)

    x = torch.randn(len(level.neighbours), 3, requires_grad=True)
    weight = torch.randn(5, 27 * 3, requires_grad=True)
    occupied = tuple(coordinates.T)
    dense = torch.zeros(2, 7, 7, 7, 3).index_put(occupied, x[:count]).permute(0, 4, 1, 2, 3)
    kernel = weight.view(5, 3, 3, 3, 3).permute(0, 4, 1, 2, 3)
    expected = F.conv3d(dense, kernel, padding=1).permute(0, 2, 3, 4, 1)[occupied]
    actual = apply_sparse_convolution(x, weight, level.neighbours)[:count]
    grad_output = torch.randn(count, 5)
    results = ([y, *torch.autograd.grad(y, (x, weight), grad_output)] for y in (actual, expected))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@given(st.lists(st.tuples(*[st.integers(-40, 40)] * 3), max_size=60))
def test_voxel_downsample_keeps_the_first_point_of_each_voxel(points):
    xyz = np.reshape(points, (-1, 3)).astype("f4")
    expected = np.unique(xyz // 16, axis=0, return_index=True)[1]
    assert voxel_downsample(xyz, 16).tolist() == sorted(expected)


def test_cluster_boxes_ranks_clusters_within_each_scene():
    boxes = torch.tensor([[x, 0, 0, 1, 1, 1] for x in (0, 0.1, 3, 0, 6, 0)])
    scores = torch.tensor([0.5, 0.6, 0.9, 0.01, 0.4, 0.2])
    batch_index = torch.tensor([0] * 5 + [1])
    assert cluster_boxes(boxes, scores, batch_index, 2, 0.05, 0.5).tolist() == [1, 1, 0, -1, -1, 0]


def test_scaled_and_rotated_boxes_still_bound_their_points():
    scene = tiny.make_scene(SEED)
    augment = AugmentConfig(max_turn_degrees=0, quarter_turns=True, max_stretch=0.3)
    for epoch in range(6):
        sample = sample_points(scene, replace(INPUT, cell=1e-4), SEED, epoch, augment)
        expected = compute_boxes_by_label(sample.cloud[:, :3], sample.point_box, 3)
        np.testing.assert_allclose(sample.boxes, expected, atol=1e-5)


def test_dense_regions_are_not_oversampled():
    def count_unique_points(scene):
        return len(np.unique(sample_points(scene, INPUT, SEED).cloud, axis=0))

    scene = tiny.make_scene(SEED)
    indices = np.r_[np.arange(600), np.zeros(50_000, int)]
    dense = replace(scene, **{k: getattr(scene, k)[indices] for k in ("xyz", "rgb", "point_box")})
    assert count_unique_points(scene) == count_unique_points(dense) > 550


def test_transfer_matches_classes_by_name():
    start = Vote2Cap(replace(CONFIG, classes=("chair", "others", "object")))
    model = Vote2Cap(replace(CONFIG, classes=("others", "plant", "chair")))
    transfer_weights(model, tiny.to_stored_model(start))
    for head in ("voxel_label", "label"):
        target, source = (getattr(network.detector, head).weight for network in (model, start))
        assert target[[0, 2, 3]].equal(source[[2, 0, 3]])


def test_transfer_rejects_the_other_detector_family():
    model = Vote2Cap(replace(CONFIG, detector=tiny.CONFIG.detector))
    with pytest.raises(InputError, match="voxels"):
        transfer_weights(model, tiny.to_stored_model(Vote2Cap(CONFIG)))
