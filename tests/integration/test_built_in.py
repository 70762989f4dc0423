"""The built-in model, run on the packaged sample scan."""

import json

import numpy as np
import pytest
from conftest import SEED
from own_data import write_building
from ruamel.yaml import YAML
from typer.testing import CliRunner

import vote2cap
from vote2cap.cli.main import app
from vote2cap.data.mesh import read_ply
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.model.checkpoints.metadata import BUILT_IN_DIRECTORY
from vote2cap.model.checkpoints.storage import read_stored_model
from vote2cap.model.checkpoints.transfer import transfer_weights
from vote2cap.model.network import Vote2Cap
from vote2cap.pipeline.params import Params
from vote2cap.project.first_params import build_initial_params
from vote2cap.utils.config import parse_config

pytestmark = pytest.mark.xdist_group("built in")
COLOURS = "black white gray grey brown beige red orange yellow green blue purple pink"


@pytest.fixture(scope="module")
def model():
    return vote2cap.load()


@pytest.fixture(scope="module")
def points():
    mesh = read_ply(BUILT_IN_DIRECTORY / "sample.ply")
    return np.c_[mesh.xyz, mesh.rgb]


def get_large_object_labels(objects):
    return sorted(o.label for o in objects if o.label in ("sofa", "bed", "table", "door"))


def get_colour_words(objects):
    return {word for o in objects for word in o.caption.split()} & set(COLOURS.split())


def test_model_files_total_under_10_mb():
    assert sum(file.stat().st_size for file in BUILT_IN_DIRECTORY.iterdir()) < 10**7


def test_describe_and_find_commands_work_on_the_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke = CliRunner().invoke
    assert invoke(app, ["sample"]).exit_code == 0
    assert "does not exist yet" in str(invoke(app, ["sample"]).exception)
    objects = json.loads(invoke(app, ["describe", "sample.ply", "--json"]).stdout)["sample.ply"]
    assert {"sofa", "table", "door"} <= {o["label"] for o in objects}
    assert all(o["label"] in o["caption"] for o in objects)
    ranked = json.loads(invoke(app, ["find", "sample.ply", "the couch", "--json"]).stdout)
    assert ranked["sample.ply"][0]["label"] == "sofa"


def test_labels_are_invariant_to_density_brightness_and_rotation(model, points):
    rng, original = np.random.default_rng(SEED), model.describe(points)
    corner = points[points[:, 0] < np.quantile(points[:, 0], 0.1)].repeat(40, 0)
    corner[:, :3] += rng.normal(0, 0.005, (len(corner), 3))
    perturbed = np.r_[points, corner]
    perturbed = np.c_[
        perturbed[:, :3] @ build_z_rotation(rng.uniform(0, 6)), perturbed[:, 3:] * (0.6, 0.55, 0.5)
    ]
    assert get_large_object_labels(model.describe(perturbed)) == get_large_object_labels(original)


def test_captions_omit_colours_for_a_scan_without_colours(model, points):
    coloured, uncoloured = model.describe(points), model.describe(points[:, :3])
    assert get_large_object_labels(uncoloured) == get_large_object_labels(coloured)
    assert get_colour_words(coloured) and not get_colour_words(uncoloured)


def test_weights_transfer_to_a_new_project(tmp_path):
    write_building(tmp_path, train=2, val=1)
    text = build_initial_params(None, tmp_path, "builtin", "start/builtin")
    params = parse_config(Params, YAML(typ="safe").load(text), "")
    pretrained = read_stored_model(BUILT_IN_DIRECTORY)
    transfer_weights(model := Vote2Cap(params.model, pretrained.vocabulary), pretrained)
    name = "detector.encoder.down.1.0.kernel.weight"
    assert model.state_dict()[name].equal(pretrained.weights[name])
