"""Custom data in a dataset.json: parsing, the pipeline from `init` to the report, fine-tuning."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from own_data import save_listing, write_building
from project import Project, find_trained_stages
from typer.testing import CliRunner

import vote2cap
from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.config import InputConfig
from vote2cap.datasets.config import DataConfig
from vote2cap.datasets.dataset_json.dataset import DatasetJson
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.metrics.scoring import score_file
from vote2cap.model.checkpoints.storage import save_model
from vote2cap.model.checkpoints.transfer import transfer_weights
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import Vocabulary

pytestmark = pytest.mark.xdist_group("own data")
MULTIVIEW_INPUT = InputConfig(256, ("colour", "multiview", "height"), multiview_dropout=0.5)
OTHER_VOCABULARY = Vocabulary.from_sentences([["fern", "red"]])


@pytest.fixture(scope="module")
def building(tmp_path_factory):
    directory = tmp_path_factory.mktemp("building")
    write_building(directory)
    return directory


@pytest.fixture
def manifest(building, tmp_path):
    (tmp_path / "scans").symlink_to(building / "scans")
    return json.loads((building / "dataset.json").read_text())


def open_dataset(directory, manifest=None):
    if manifest:
        save_listing(directory, manifest)
    return DatasetJson(DataConfig(), directory)


@pytest.fixture(scope="module")
def tuned_project(building, tmp_path_factory):
    root = tmp_path_factory.mktemp("tuned")
    pretrained = Vote2Cap(replace(tiny.CONFIG, input=MULTIVIEW_INPUT), tiny.VOCABULARY)
    save_model(pretrained, root / "ours", {"stage": "scst_nr3d", "parameters": {}})
    project = Project(root / "project")
    project.directory.mkdir()
    project.run(f"vote2cap init . --data {building} --from {root / 'ours'}")
    project.run(f"! git grep -F -e {building} -e {root}")
    project.set(**{"pretrain.epochs": 2, "mle.epochs": 2, "compute.shards": 1})
    project.first_run_output = project.run("vote2cap doctor && snakemake all")
    return project


def test_fine_tuning_trains_the_detector_and_the_captioner(tuned_project):
    assert find_trained_stages(tuned_project.first_run_output) == {"pretrain", "mle_captions"}


def test_metrics_use_the_data_sets_name_and_classes(tuned_project):
    metrics = tuned_project.read_json("data/results/metrics.json")
    assert metrics["data"] == "Our building" and metrics["captions"].keys() == {"mle", "control"}
    assert metrics["detection"]["AP@0.5"].keys() & {"monitor", "plant"}


def test_the_report_names_only_the_custom_data_set(tuned_project):
    body = tuned_project.read("data/results/report.html").split(b"<main>")[1]
    assert b"Our building" in body
    assert not any(name in body for name in (b"ScanNet", b"Paper", b"generated rooms"))


def test_the_model_has_the_data_sets_classes_and_an_extended_vocabulary(tuned_project, building):
    model = vote2cap.load(tuned_project.directory / "data/models/captions/mle")
    assert model.classes == open_dataset(building).objects("office0").class_names
    assert {"box", "office"} <= set(model.network.vocabulary.words)


def test_the_pretrained_model_is_recorded_and_tracked_by_dvc(tuned_project):
    start = tuned_project.read_json("data/models/captions/mle/origin.json")["start"]
    assert (start["name"], start["origin"]["stage"]) == ("start/ours", "scst_nr3d")
    assert tuned_project.run("git ls-files start").split() == ["start/.gitignore", "start/ours.dvc"]


def test_score_file_reproduces_the_pipelines_metrics(tuned_project, building):
    expected = tuned_project.read_json("data/results/metrics.json")["captions"]["mle"]
    scores = score_file(tuned_project.directory / "data/predictions/captions/mle.json", building)
    assert scores["strict"]["R@0.25"] == pytest.approx(expected["strict"]["R@0.25"])


def test_a_manifest_edit_reruns_only_the_affected_jobs(tuned_project, manifest, tmp_path):
    project = tuned_project.copy(tmp_path / "project")
    project.environment["VOTE2CAP_DATA"] = str(tmp_path)
    manifest["name"] = "Renamed"
    save_listing(tmp_path, manifest)
    assert project.make() == ["scenes", "annotations_captions", "score", "report"]
    assert project.read_json("data/results/metrics.json")["data"] == "Renamed"
    manifest["scenes"][0]["objects"][0]["captions"] = ["Something else."]
    save_listing(tmp_path, manifest)
    assert "pretrain" not in project.make("mle_captions")

    stores = sorted(project.directory.glob("data/scenes/*/zarr.json"))
    mtimes = {store: store.stat().st_mtime_ns for store in stores}
    manifest["scenes"][1]["objects"][0]["center"][0] += 0.05
    save_listing(tmp_path, manifest)
    project.make("scenes")
    rewritten = [store.parent.stem for store in stores if store.stat().st_mtime_ns != mtimes[store]]
    assert rewritten == ["office1"]


def test_boxes_without_captions_train_only_a_detector(manifest, tmp_path):
    for scene in manifest["scenes"]:
        for obj in scene["objects"]:
            del obj["captions"]
    save_listing(tmp_path, manifest)
    project = Project(tmp_path / "project")
    project.directory.mkdir()
    assert "only boxes" in project.run(f"vote2cap init . --data {tmp_path}")
    project.set(**{"pretrain.epochs": 1})
    assert project.make() == ["scenes", "pretrain", "detect", "score", "report"]
    assert not find_trained_stages(project.run("dvc repro"))
    assert project.read_json("data/results/metrics.json").keys() == {"data", "detection"}


def test_a_model_with_other_classes_can_be_evaluated(tuned_project, tmp_path):
    project = tuned_project.copy(tmp_path / "project")
    project.set(**{"evaluation.model": "start/ours"})
    project.make()
    assert project.read_json("data/results/metrics.json")["captions"].keys() == {
        "imported",
        "control",
    }


@pytest.fixture
def transferred_models():
    """A source model, and a model with other classes and words that received its weights."""
    source = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    target = Vote2Cap(replace(tiny.CONFIG, classes=("plant", "chair", "fern")), OTHER_VOCABULARY)
    transfer_weights(target, tiny.to_stored_model(source))
    return source, target


def test_shared_classes_keep_their_weights(transferred_models):
    source, target = (model.detector.heads.label[-1] for model in transferred_models)
    assert target.weight[[1, 3]].equal(source.weight[[2, 18]])
    assert target.bias[[1, 3]].equal(source.bias[[2, 18]])


def test_new_classes_are_initialised_near_the_others_class(transferred_models):
    source, target = (model.detector.heads.label[-1] for model in transferred_models)
    assert not target.weight[0].equal(target.weight[2])
    assert torch.cosine_similarity(target.weight[0], source.weight[17], 0) > 0.9


def test_shared_words_keep_their_embeddings(transferred_models):
    source, target = (model.captioner.language.embedding.weight for model in transferred_models)
    assert target[OTHER_VOCABULARY.encode(["red"])].equal(source[tiny.VOCABULARY.encode(["red"])])


def test_only_class_and_word_tensors_change_in_a_transfer(transferred_models):
    source, target = (model.state_dict() for model in transferred_models)
    assert len([name for name, tensor in target.items() if not tensor.equal(source[name])]) == 3


def test_a_transfer_to_an_incompatible_model_is_rejected():
    source = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    wider = replace(tiny.CONFIG, detector=replace(tiny.CONFIG.detector, width=64))
    for config, message in (
        (wider, "config.json"),
        (replace(tiny.CONFIG, input=MULTIVIEW_INPUT), "input.features"),
    ):
        with pytest.raises(InputError, match=message):
            transfer_weights(Vote2Cap(config, OTHER_VOCABULARY), tiny.to_stored_model(source))


def test_string_captions_are_tokenised_but_token_lists_are_not(manifest, tmp_path):
    manifest["scenes"][0]["objects"][0]["captions"] = ["It's a TV.", ["It's", "a", "TV"]]
    first, second, *_ = open_dataset(tmp_path, manifest).captions("captions")
    assert (first.tokens, second.tokens) == (["it", "'", "s", "a", "tv", "."], ["It's", "a", "TV"])


def test_alternative_spellings_yield_the_same_scene(manifest, tmp_path, building):
    scene = manifest["scenes"][0]
    scene |= {"split": "Training", "file": "scans\\office0.ply", "proposals": None}
    for obj in scene["objects"]:
        obj |= {"Centre": obj.pop("center"), "label": f" {obj['label'].title()}"}
    (tmp_path / "dataset.json").write_text(
        json.dumps(manifest, indent=1), "utf-8-sig", newline="\r\n"
    )
    actual, expected = (
        open_dataset(directory).read("office0") for directory in (tmp_path, building)
    )
    np.testing.assert_equal(
        [vars(actual.objects), actual.vertex_box], [vars(expected.objects), expected.vertex_box]
    )


def get_third_object(manifest):
    return manifest["scenes"][1]["objects"][2]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda m: get_third_object(m).pop("size"),
            r"office1, object 2 \(\w+\): size: Field required",
        ),
        (lambda m: get_third_object(m).update(size=[1, -1, 1]), "office1, object 2 .*negative"),
        (lambda m: get_third_object(m).update(center=[1, 2]), "office1, object 2 .*center"),
        (
            lambda m: get_third_object(m).update(center=[1, 2, float("nan")]),
            "office1, object 2 .*finite",
        ),
        (lambda m: get_third_object(m).update(heading=90), "office1, object 2 .*degrees"),
        (
            lambda m: get_third_object(m).update(captoins=[]),
            "office1, object 2 .*did you mean captions",
        ),
        (
            lambda m: get_third_object(m).update(captions=[" "]),
            "office1, object 2 .*captions.0. is empty",
        ),
        (lambda m: m.update(classes=["chair"]), r"office0, object \d+: label '\w+' is not in"),
        (lambda m: m["scenes"][1].update(split="test"), "office1: split"),
        (lambda m: m["scenes"][1].update(name="../up"), "scene number 2: '../up' is not a scene"),
        (lambda m: m["scenes"][1].update(name="office0"), "duplicate scene names: office0"),
        (
            lambda m: m["scenes"][1].update(file="scans/absent.ply"),
            "office1: .*absent.ply: no such",
        ),
        (lambda m: m["scenes"][4].update(file="scans/office1.ply"), "in both training and valid"),
        (
            lambda m: [obj.update(center=[50, 0, 0]) for obj in m["scenes"][1]["objects"]],
            r"office1: no scan point is inside the box of object 0 \(",
        ),
    ],
)
def test_validation_errors_name_the_scene_and_the_object(manifest, tmp_path, corrupt, message):
    corrupt(manifest)
    with pytest.raises(InputError, match=message):
        dataset = open_dataset(tmp_path, manifest)
        dataset.read(dataset.splits["train"][1])


@settings(max_examples=6)
@given(st.floats(-0.7, 0.7), st.sampled_from(["z", "y", "-x"]), st.sampled_from([0, 5e6]))
def test_boxes_are_invariant_to_rotation_units_and_offset(
    building, tmp_path_factory, angle, up, offset
):
    directory = tmp_path_factory.mktemp("rotated")
    manifest = json.loads((building / "dataset.json").read_text())
    up_rotation = {
        "z": np.eye(3),
        "y": np.eye(3)[[1, 2, 0]],
        "-x": np.eye(3)[[2, 0, 1]] * [[-1], [1], [-1]],
    }[up]
    mesh = trimesh.load(building / "scans/office0.ply", process=False)
    linear = 100 * up_rotation @ build_z_rotation(angle)
    xyz = mesh.vertices @ linear.T + 100 * offset
    np.save(directory / "room.npy", np.c_[xyz, mesh.visual.vertex_colors[:, :3]])
    scene = manifest["scenes"][0] | {"file": "room.npy", "units": "cm", "up": up}
    for obj in scene["objects"]:
        centre, size = linear @ obj["center"] + 100 * offset, 100 * abs(up_rotation) @ obj["size"]
        obj |= {"center": centre.tolist(), "size": size.tolist(), "heading": angle}
    actual = open_dataset(directory, {"scenes": [scene]}).read("office0")
    expected = open_dataset(building).read("office0")
    sizes = actual.objects.boxes[:, 3:], expected.objects.boxes[:, 3:]
    np.testing.assert_allclose(*sizes, atol=1e-4)
    assert np.mean(actual.vertex_box == expected.vertex_box) > 0.999
    assert np.mean(expected.vertex_box < 0) < 0.9


def test_describe_output_scores_100_against_itself_as_ground_truth(building, tmp_path, monkeypatch):
    """The CLI describes a directory of rooms that are rotated about z."""
    monkeypatch.setenv("PATH", "")  # hides Java, so METEOR is skipped
    save_model(Vote2Cap(tiny.CONFIG, tiny.VOCABULARY), tmp_path / "model", {})
    (tmp_path / "scans").mkdir()
    for name in ("office0", "office1"):
        mesh = trimesh.load(building / f"scans/{name}.ply", process=False)
        mesh.apply_transform(trimesh.transformations.rotation_matrix(0.5, [0, 0, 1]))
        mesh.export(tmp_path / f"scans/{name}.ply")
    command = ["describe", str(tmp_path / "scans"), "--model", str(tmp_path / "model"), "--json"]
    predictions = json.loads(CliRunner().invoke(app, command).stdout)
    for index, obj in enumerate(obj for objects in predictions.values() for obj in objects):
        obj["caption"] = f"thing {index}"  # an untrained model emits special tokens such as `sos`
    (tmp_path / "predictions.json").write_text(json.dumps(predictions))
    scenes = [
        {"name": f"room{n}", "split": "val", "file": f"scans/office{n}.ply", "objects": objects}
        for n, objects in enumerate(predictions.values())
    ]
    save_listing(tmp_path, {"scenes": scenes})
    scores = score_file(tmp_path / "predictions.json", tmp_path / "dataset.json")
    assert len(predictions) == 2 and scores["detection"]["mAP@0.5"] == pytest.approx(100)
    assert scores["strict"]["R@0.5"] == pytest.approx(100)

    for obj in (obj for scene in scenes for obj in scene["objects"]):
        obj["label"] = "something else"
    save_listing(tmp_path, {"scenes": scenes})
    assert score_file(tmp_path / "predictions.json", tmp_path)["detection"]["AR@0.5"] == 0


def test_the_default_name_is_the_directory_name(manifest, tmp_path):
    assert open_dataset(tmp_path, manifest | {"name": ""}).name == tmp_path.name


def test_captions_and_labels_may_be_in_any_script(manifest, tmp_path):
    first, second, *_ = manifest["scenes"][0]["objects"]
    first |= {"label": "Bu\u0308cherregal", "captions": ["Der gru\u0308ne Stuhl, стул, 椅子."]}
    second["label"] = "bücherregal"
    dataset = open_dataset(tmp_path, manifest)
    expected_tokens = ["der", "grüne", "stuhl", ",", "стул", ",", "椅", "子", "."]
    assert next(dataset.captions("captions")).tokens == expected_tokens
    assert dataset.objects("office0").labels[:2] == ("bücherregal", "bücherregal")
