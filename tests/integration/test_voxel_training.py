"""The voxel detector, trained on tiny scenes."""

import numpy as np
import pytest
import tiny
import torch
from conftest import SEED

from vote2cap.data.config import InputConfig
from vote2cap.data.point_sampling import sample_points
from vote2cap.model.config import DetectorConfig, ModelConfig, VoxelsConfig
from vote2cap.train.config import PretrainConfig
from vote2cap.train.trainer import Trainer
from vote2cap.train.validation import Split

pytestmark = pytest.mark.xdist_group("voxel training")
INPUT = InputConfig(600, ("colour", "height"), colour_dropout=0.05, cell=0.04)
VOXELS = VoxelsConfig(0.2, (24, 24, 24), (0, 1, 1), (1,), candidates=8)
DETECTOR = DetectorConfig(width=32, heads=2, decoder_layers=1, voxels=VOXELS)


@pytest.fixture(scope="module")
def scenes():
    return [tiny.make_scene(SEED + index) for index in range(28)]


@pytest.fixture(scope="module")
def training_result(scenes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("voxels")
    trainer = Trainer("voxels", Split(scenes[6:], {}), Split(scenes[:6], {}), directory, SEED)
    config = PretrainConfig(40, 4, 6e-3, max_gradient_norm=1, precision="float32", optimiser="muon")
    return trainer.pretrain(ModelConfig(INPUT, DETECTOR, None), config)


def test_training_improves_validation_map(training_result):
    _, history = training_result
    assert history.curves[0]["validation/mAP@0.25"] < 30
    assert history.curves[history.step]["validation/mAP@0.25"] > 60


def test_detections_are_independent_of_the_batch(training_result, scenes):
    model, _ = training_result
    clouds = torch.tensor(np.stack([sample_points(s, INPUT, SEED).cloud for s in scenes[:3]]))
    batched, single = model.detector(clouds), model.detector(clouds[1:2])
    torch.testing.assert_close(batched.boxes[:, 1:2], single.boxes, atol=1e-3, rtol=1e-3)
