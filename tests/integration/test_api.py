"""The public Python API: data sets, results and argument validation."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import tiny
import torch
from project import read_documented_example
from rooms import make_room, make_tiny_model
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import vote2cap
from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.annotations import Caption, write_captions
from vote2cap.data.batches import build_evaluation_cloud
from vote2cap.data.store import write_scene
from vote2cap.files import write_json
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.model.checkpoints.storage import save_model

SCENES = [tiny.make_scene(seed, objects) for seed, objects in enumerate([3, 1, 0])]
CLOUDS = [
    np.c_[100 * mesh.xyz @ build_z_rotation(0.4), mesh.rgb] for mesh in map(make_room, range(3))
]


@pytest.fixture
def store_directory(tmp_path):
    for scene in SCENES:
        write_scene(scene, tmp_path / f"data/scenes/{scene.name}.zarr")
    write_json(tmp_path / "data/scenes/manifest.json", {"splits": {"train": ["s0", "s1", "s2"]}})
    caption = Caption("s0", 2, "box", "0", "A box", ["a", "box"], "train")
    write_captions([caption], tmp_path / "data/annotations/scanrefer/captions.parquet")
    return tmp_path / "data/scenes"


def test_collate_pads_the_models_input_examples(store_directory):
    captions = store_directory.parent / "annotations/scanrefer/captions.parquet"
    scenes = vote2cap.SceneDataset(store_directory, "train", captions=captions, points=256)
    batch = vote2cap.collate([scenes[index] for index in range(3)])
    assert batch["cloud"][1].equal(build_evaluation_cloud(SCENES[1], tiny.CONFIG.input, 0, "cpu"))
    assert batch["mask"].sum(1).tolist() == [3, 1, 0]
    assert batch["classes"][1].tolist() == [0, -1, -1]
    np.testing.assert_array_equal(batch["boxes"][0], SCENES[0].boxes)
    assert batch["captions"] == [[[], [], [["a", "box"]]], [[]], []]
    assert scenes.classes[batch["classes"][0, 2]] == "chair"


def test_augmentation_follows_set_epoch_in_persistent_workers(store_directory):
    scenes = vote2cap.SceneDataset(store_directory, ["s0"], points=256, augment=True)
    loader = DataLoader(scenes, num_workers=1, persistent_workers=True, collate_fn=vote2cap.collate)
    clouds = []
    for epoch in (0, 1, 0):
        scenes.set_epoch(epoch)
        (batch,) = loader
        box_index, xyz = batch["point_box"][0], batch["cloud"][0, :, :3]
        boxes = batch["boxes"][0, box_index]
        assert ((xyz - boxes[:, :3]).abs() <= boxes[:, 3:] / 2 + 1e-5)[box_index >= 0].all()
        clouds.append(batch["cloud"])
    assert clouds[0].equal(clouds[2]) and not clouds[0].equal(clouds[1])


def test_documented_training_loop_runs(store_directory, monkeypatch):
    monkeypatch.chdir(store_directory.parents[1])
    exec(read_documented_example("python.md", "DataLoader("), namespace := {})
    assert namespace["batch"]["cloud"].shape[1:] == (40_000, 10)


def test_described_objects_have_consistent_fields():
    objects = make_tiny_model().describe(CLOUDS[0], units="cm")
    for result in objects:
        assert result.features.shape == (tiny.CONFIG.detector.width,)
        assert max(result.probabilities, key=result.probabilities.get) == result.label
        assert sum(result.probabilities.values()) == pytest.approx(result.score, abs=1e-5)
        local_xyz = (CLOUDS[0][:, :3] - result.center) @ build_z_rotation(result.heading)
        inside = CLOUDS[0][(abs(local_xyz) <= np.array(result.size) / 2).all(1), :3]
        assert len(result.points) == pytest.approx(len(inside), abs=2) and len(inside) > 4
        np.testing.assert_allclose(result.points.mean(0), inside.mean(0), atol=1)
    assert len({o.features.tobytes() for o in objects}) == len(objects) > 1


def test_describe_many_matches_describe():
    model, batch_sizes = make_tiny_model(), []
    model.network.detector.register_forward_pre_hook(
        lambda _, args: batch_sizes.append(len(args[0]))
    )
    batched = model.describe_many(iter(CLOUDS), units="cm", batch_size=2)
    assert batch_sizes == [2, 1] and model.describe_many([]) == []
    for cloud, objects in zip(CLOUDS, batched, strict=True):
        expected = model.describe(torch.tensor(cloud), units="cm")
        np.testing.assert_allclose(
            [o.corners for o in objects], [o.corners for o in expected], atol=0.01
        )


def test_describe_continues_after_a_corrupted_file_in_a_directory(tmp_path):
    save_model(make_tiny_model().network, tmp_path / "model", {})
    (scans := tmp_path / "scans").mkdir()
    for name in ("a_vert", "a_aligned_vert", "a_ins_label", "c", ".hidden"):
        np.save(scans / f"{name}.npy", CLOUDS[0])
    for name in ("b.ply", "notes.txt"):
        (scans / name).write_text("x")
    command = f"describe {scans} --model {tmp_path / 'model'} --units cm --json"
    result = CliRunner().invoke(app, command.split())
    assert "1 of 3" in str(result.exception) and "b.ply" in str(result.exception)
    assert result.stdout.count('.npy": [{') == 2 and "a_aligned_vert" in result.stdout


@pytest.mark.parametrize(
    "call",
    [
        lambda _: vote2cap.load(None),
        lambda _: vote2cap.load("model", device=None),
        lambda _: vote2cap.read_scene(3),
        lambda _: vote2cap.SceneDataset([]),
        lambda _: vote2cap.SceneDataset(".", points="many"),
        lambda _: vote2cap.SceneDataset(".", 3),
        lambda _: vote2cap.collate(None),
        lambda _: vote2cap.vlm.model.assistant.load(3),
        lambda model: model.describe(None),
        lambda model: model.describe([[0, 0, 0]]),
        lambda model: model.describe(np.array([["a", "b", "c"]])),
        lambda model: model.describe(CLOUDS[0], units=100),
        lambda model: model.describe(CLOUDS[0], up=(0, 0, 1)),
        lambda model: model.describe(SCENES[0], beams=2.5),
        lambda model: model.describe(SCENES[0], seed=-1),
        lambda model: model.describe_many("room.ply"),
        lambda model: model.describe_many(SCENES, batch_size=0),
        lambda model: model.describe_scene("scene.zarr"),
        lambda model: model.describe_cloud("room.ply"),
    ],
)
def test_wrong_types_raise_input_errors(call):
    with pytest.raises(InputError):
        call(make_tiny_model())


def test_importing_the_package_exposes_version_and_submodules():
    script = (
        "import vote2cap; print(vote2cap.__version__, vote2cap.vlm.model.assistant.load.__name__)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert stdout.split() == [version("vote2cap"), "load"] and not hasattr(vote2cap, "nothing")


def test_version_option_prints_the_package_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"vote2cap {version('vote2cap')}\n"
