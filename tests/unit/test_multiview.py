"""Parity of ENet, projection and pooling with Scan2Cap's outputs."""

import numpy as np
import pytest
import torch
from parity_vectors import PARITY
from raw_frames import FRAMES, NUMBERS, write_enet

from vote2cap.datasets.scannet.raw import LabelMap
from vote2cap.datasets.scenes import prepare_scene
from vote2cap.multiview.enet import read_enet
from vote2cap.multiview.features import compute_multiview_features, project_to_pixels
from vote2cap.multiview.frames import FrameReader
from vote2cap.ops import projection

EXPECTED = dict(np.load(PARITY / "multiview/expected.npz"))


@pytest.fixture(scope="module")
def scene():
    labels = LabelMap.from_file(PARITY / "scoring/labels.tsv")
    return prepare_scene(PARITY / "scoring/scans/scene0000_00", labels)


@pytest.fixture(scope="module")
def enet(tmp_path_factory):
    return read_enet(write_enet(tmp_path_factory.mktemp("enet")))


def compute_pixels(scene, device):
    frames = list(FrameReader(FRAMES))
    assert [frame is None for frame in frames] == [number == 80 for number in NUMBERS]
    columns = torch.tensor(scene.xyz.T, device=device).contiguous()
    pixels = project_to_pixels(columns, scene.alignment, list(filter(None, frames))).cpu().numpy()
    return np.insert(pixels, 4, -1, axis=0)


@pytest.mark.parametrize("fused", [False, True])
def test_enet_features_match_scan2cap(enet, fused):
    network = enet.fuse_for_inference(torch.device("cpu")) if fused else enet
    features = network(torch.tensor(next(iter(FrameReader(FRAMES))).colour)[None])[0].detach()
    expected = EXPECTED["frame0_features"]
    np.testing.assert_allclose(features[::4, ::4].permute(2, 0, 1), expected, atol=1e-3, rtol=0)


def test_pixel_indices_match_scan2cap(scene, device):
    actual, expected = compute_pixels(scene, device), EXPECTED["pixel"]
    mismatch = actual != expected
    assert mismatch.sum() <= 0.06 * (expected >= 0).sum()
    # Scan2Cap's frustum test rounds, which drops points at the border and all within about 0.7 m.
    assert (expected[mismatch] == -1).all()
    depth = np.stack(
        [(frame.depth if frame else np.zeros((32, 41))) for frame in FrameReader(FRAMES)]
    )
    row, column = np.divmod(actual[mismatch], 41)
    near = depth[mismatch.nonzero()[0], row, column] < 0.75
    assert (near | np.isin(row, (0, 31)) | np.isin(column, (0, 40))).all()


def test_point_features_match_scan2cap(scene, enet, device):
    result = compute_multiview_features(scene, FrameReader(FRAMES), enet.fuse_for_inference(device))
    pixels = compute_pixels(scene, device)
    same_pixels = (pixels == EXPECTED["pixel"]).all(0)
    expected = EXPECTED["point_features"]
    np.testing.assert_allclose(
        result.features[same_pixels], expected[same_pixels], atol=1e-3, rtol=1e-3
    )
    assert result.features.min() < 0
    assert result[1:] == (pytest.approx((pixels >= 0).any(0).mean()), 5, 1)


@pytest.mark.parametrize(
    "project", [projection.find_visible_pixels, projection.find_visible_pixels_reference]
)
def test_visibility_matches_expected_pixels(project):
    depth = torch.tensor([[[2, 2, 2], [0, 4.2, 2]]])
    cases = {
        (0, 0, 2): 0,
        (2, 1, 2.04): 5,
        (1.4, 0.4, 2): 1,
        (2, 1, 2.06): -1,  # occluded
        (2.1, 0, 2): -1,  # beyond the last pixel centre
        (1, 1, 4.2): -1,  # beyond the maximum depth
        (0, 1, 0.01): -1,  # missing depth
        (1, 0, -2): -1,  # behind the camera
    }
    columns = torch.tensor([(u * z, v * z, z) for u, v, z in cases]).T.contiguous()
    assert project(columns, torch.eye(4)[None, :3], depth)[0].tolist() == list(cases.values())


def test_pooling_matches_the_reference_implementation():
    pixels, features = torch.randint(-1, 3, (3, 5000), dtype=torch.int32), torch.randn(3, 3, 7)
    actual, expected = torch.full((2, 5000, 7), -torch.inf)
    projection.pool_pixel_features(actual, pixels, features)
    projection.pool_pixel_features_reference(expected, pixels, features)
    assert actual.equal(expected)
