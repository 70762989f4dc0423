"""Skipping pretraining, with the detector of `start`."""

from dataclasses import asdict, replace

import pytest
import tiny
import torch
from own_data import save_listing
from project import REPOSITORY
from ruamel.yaml import YAML

from vote2cap import InputError
from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.config import InputConfig
from vote2cap.datasets.config import RoomsConfig
from vote2cap.files import write_json
from vote2cap.model.checkpoints.metadata import FORMAT
from vote2cap.model.config import DetectorConfig, ModelConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.pipeline.ablations import apply_changes
from vote2cap.pipeline.params import Params, read_params, read_yaml
from vote2cap.project.first_params import build_initial_params
from vote2cap.synthetic.simple.raw_files import write_data_set
from vote2cap.train.config import ComputeConfig, PretrainConfig
from vote2cap.train.trainer import Trainer
from vote2cap.train.validation import Split
from vote2cap.utils.config import parse_config

PAPER_PRESET = REPOSITORY / "presets/paper.yaml"
TINY_DETECTOR = replace(tiny.CONFIG, captioner=None)
AUTHORS_DETECTOR = ModelConfig(InputConfig(normals="authors"), captioner=None)
MULTIVIEW_INPUT = InputConfig(features=("normal", "multiview", "height"), normals="authors")


def pretrain_zero_epochs(start, directory):
    split = Split([tiny.make_scene(0), tiny.make_scene(1)], {})
    trainer = Trainer("pretrain", split, split, directory, 1, ComputeConfig("cpu"), start)
    return trainer.pretrain(TINY_DETECTOR, PretrainConfig(0, 2, 1e-3, warm_up_epochs=9))


def create_params(directory, start=AUTHORS_DETECTOR, preset="paper", data=None):
    """Return the Params that `init` writes for a start with the configuration `start`."""
    write_json(directory / "start/config.json", {"format": FORMAT, "model": asdict(start)})
    text = build_initial_params(preset, data, str(directory / "start"), "start")
    return parse_config(Params, YAML(typ="safe").load(text), "params.yaml")


def write_manifest(directory, classes):
    objects = [{"label": "chair", "center": [0, 0, 0], "size": [1, 1, 1], "captions": ["A chair."]}]
    scenes = [
        {"name": s, "split": s, "file": f"{s}.ply", "objects": objects} for s in ("train", "val")
    ]
    save_listing(directory, {"classes": classes, "scenes": scenes})
    return directory


@pytest.fixture
def scannet(tmp_path):
    write_data_set(RoomsConfig(1, 1), tmp_path / "raw")
    return tmp_path / "raw"


def test_zero_epochs_validate_once_and_return_the_weights_unchanged(tmp_path):
    start = tiny.to_stored_model(Vote2Cap(TINY_DETECTOR))
    model, history = pretrain_zero_epochs(start, tmp_path)
    torch.testing.assert_close(model.state_dict(), start.weights, rtol=0, atol=0)
    assert list(history.curves) == [0] and "validation/mAP@0.5" in history.curves[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classes": ("chair", "plant")}, "to have the data set's classes"),
        ({"detector": replace(tiny.CONFIG.detector, refining_layers=0)}, "refiners.*uninitialised"),
    ],
)
def test_zero_epochs_reject_an_incomplete_start(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        pretrain_zero_epochs(
            tiny.to_stored_model(Vote2Cap(replace(TINY_DETECTOR, **changes))), tmp_path
        )


def test_zero_epochs_reject_a_start_without_a_detector(tmp_path):
    content = {"detector": None, "captioner": {"objects": {}}}
    start = Vote2Cap(parse_config(ModelConfig, content, "start"), tiny.VOCABULARY)
    with pytest.raises(InputError, match="to be a model with a detector"):
        pretrain_zero_epochs(tiny.to_stored_model(start), tmp_path)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"evaluation.model": "paper"}, False),
        ({"pretrain.epochs": 0, "start": "paper-detector"}, True),
        ({"pretrain.epochs": 0, "start": "paper-detector", "evaluation.model": "paper"}, False),
        ({"pretrain.epochs": 0, "start": "builtin", "captioner.objects": {}}, False),
    ],
)
def test_has_pretrain_stage(changes, expected):
    assert (
        parse_config(Params, apply_changes(read_yaml(PAPER_PRESET), changes), "").has_pretrain_stage
        is expected
    )


def test_zero_epochs_without_a_start_are_rejected():
    with pytest.raises(InputError, match=r"pretrain\.epochs=0 requires `start`"):
        parse_config(Params, apply_changes(read_yaml(PAPER_PRESET), {"pretrain.epochs": 0}), "")


@pytest.mark.parametrize("has_data", [False, True])
def test_init_skips_pretraining_and_keeps_the_other_schedules(tmp_path, scannet, has_data):
    params = create_params(tmp_path, data=scannet if has_data else None)
    preset = read_params(PAPER_PRESET)
    assert (params.pretrain.epochs, params.input.normals) == (0, "authors")
    assert (params.mle, params.scst) == (preset.mle, preset.scst)


def test_init_keeps_only_ablations_that_change_the_captioner(tmp_path):
    start = replace(AUTHORS_DETECTOR, detector=DetectorConfig("vote2cap-detr"))
    variants = create_params(tmp_path, start).ablations.variants
    assert {"from scratch", "no caption context", "decoupled queries"} <= variants.keys()
    assert not {"seed queries", "no refinement", "shared queries"} & variants.keys()


def test_init_configures_frames_and_published_enet_for_a_multiview_detector(tmp_path, scannet):
    (scannet / "frames/scene0000_00/color").mkdir(parents=True)
    (scannet / "enet_feats_maxpool.hdf5").touch()  # indexed by array points, not by mesh vertices
    params = create_params(tmp_path, replace(AUTHORS_DETECTOR, input=MULTIVIEW_INPUT), data=scannet)
    assert params.uses_frames and not params.pretrain.epochs
    assert (params.raw.frames, params.raw.enet) == ("frames", "scannetv2_enet.pth")


@pytest.mark.parametrize(("classes", "skips"), [(SCANNET_CLASSES, True), (["chair"], False)])
def test_init_skips_pretraining_only_for_scannet_classes(tmp_path, classes, skips):
    params = create_params(tmp_path, data=write_manifest(tmp_path, classes))
    assert (params.pretrain.epochs == 0) is skips


@pytest.mark.parametrize(
    ("start", "preset"),
    [
        (ModelConfig(), "paper"),
        (replace(AUTHORS_DETECTOR, classes=("plant",)), "paper"),
        (AUTHORS_DETECTOR, "demo"),
    ],
)
def test_init_fine_tunes_with_any_other_start_or_preset(tmp_path, start, preset):
    assert create_params(tmp_path, start, preset).pretrain.epochs > 0
