"""The object captioner in the pipeline, with provided proposals and with a trained detector."""

import copy
import json

import numpy as np
import pytest
import tiny
import torch
from conftest import SEED
from own_data import make_office_listing, save_listing, write_building
from project import TINY, Project
from typer.testing import CliRunner

import vote2cap
from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.proposals import Proposals
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.pipeline.plan import Plan
from vote2cap.project.checks import check_before_running, run_checks
from vote2cap.project.first_params import build_initial_params
from vote2cap.text.vocabulary import pad_token_ids

pytestmark = pytest.mark.xdist_group("objects")
SMALL_PARAMS = {
    "seed": SEED,
    "captioner": {
        "objects": {"width": 32, "sentence_layers": 1, "min_word_count": 1, "noise": 0.3}
        | {"pointer": True},
        **{"layers": 1, "heads": 2, "feed_forward": 64, "context_tokens": 4, "max_words": 12},
        **{"initial_std": 0.15, "dropout": 0},
    },
    **{f"{stage}.precision": "float32" for stage in ("mle", "scst")},
    **{"mle.warm_up_epochs": 0, "scst.epochs": 1, "compute.device": "cpu", "compute.shards": 1},
    "validation": {"held_out": 0.2, "decoders": [{"beams": 1}, {"samples": 4}]},
}


def create_project(directory, data_directory, **changes):
    """Create a project with the objects preset that `init` writes, reduced by SMALL_PARAMS."""
    project = Project.create(directory)
    (directory / "params.yaml").write_text(build_initial_params("objects", data_directory, "", ""))
    project.set(**SMALL_PARAMS | changes)
    project.environment["VOTE2CAP_DATA"] = str(data_directory)
    return project


@pytest.fixture(scope="module")
def manifest():
    splits = ["train"] * 50 + ["val"] * 4
    scenes = [
        make_office_listing(f"office{index}", split, index) for index, split in enumerate(splits)
    ]
    return {"name": "Listed offices", "scenes": scenes}


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, manifest):
    data_directory = tmp_path_factory.mktemp("listed")
    save_listing(data_directory, manifest)
    changes = {"mle.epochs": 40, "mle.learning_rate": 6e-3, "mle.validate_every": 400}
    directory = tmp_path_factory.mktemp("objects") / "project"
    project = create_project(directory, data_directory, **changes)
    assert "pretrain" not in project.make()
    return project


@pytest.fixture(scope="module")
def model_directory(trained_project):
    return trained_project.directory / "data/models/captions/scst"


@pytest.fixture
def proposals(manifest):
    return copy.deepcopy(manifest["scenes"][-1]["proposals"])


@pytest.fixture
def proposals_with_one_lamp(proposals):
    lamp = {"label": "lamp", "center": [0, 0, 3], "size": [0.5, 0.5, 1.6]}
    return [*(proposal for proposal in proposals if proposal["label"] != "lamp"), lamp]


def test_training_without_points_beats_the_constant_caption_baseline(trained_project):
    metrics = trained_project.read_json("data/results/metrics.json")
    baseline, mle, scst = (metrics["captions"][stage] for stage in ("control", "mle", "scst"))
    assert metrics["detection"]["mAP@0.5"] == pytest.approx(100)
    assert mle["scan2cap"]["C@0.5"] > 3 * baseline["scan2cap"]["C@0.5"]
    assert min(mle["grounding"]["Acc@0.5"], scst["grounding"]["Acc@0.5"]) > 70
    assert mle["grounding"]["caption Acc@0.5"] > 2 * baseline["grounding"]["caption Acc@0.5"]


def test_report_includes_grounding_accuracy(trained_project):
    assert b"caption Acc@0.5" in trained_project.read("data/results/report.html")


def test_results_command_prints_grounding_accuracy(trained_project):
    with trained_project.enter():
        assert "multiple Acc@0.5" in CliRunner().invoke(app, ["results"]).stdout


def test_captions_contain_the_input_label(model_directory, manifest):
    scenes = copy.deepcopy([scene["proposals"] for scene in manifest["scenes"][-4:]])
    for objects in scenes:  # rotate the labels among a scene's objects
        for proposal, label in zip(objects, np.roll([o["label"] for o in objects], 1).tolist()):
            proposal["label"] = label
    descriptions = vote2cap.load(model_directory).describe_many(scenes)
    assert np.mean([o.label in o.caption.split()[:3] for d in descriptions for o in d]) > 0.9


def test_validation_ground_truth_does_not_leak_into_the_model(trained_project, manifest, tmp_path):
    modified = copy.deepcopy(manifest)
    for scene in modified["scenes"][-4:]:
        scene["objects"] = scene["objects"][:2]
        for annotation in scene["objects"]:
            annotation |= {"label": "piano", "captions": ["A grand piano."], "heading": 0.4}
    changes, results = {"mle.epochs": 2, "scst.epochs": 0}, []
    for index, content in enumerate((manifest, modified)):
        data_directory = tmp_path / f"data{index}"
        data_directory.mkdir()
        save_listing(data_directory, content)
        project = create_project(tmp_path / str(index), data_directory, **changes)
        project.make("describe_captions")
        paths = "models/captions/mle/model.safetensors", "predictions/captions/mle.json"
        results.append([project.read(f"data/{path}") for path in paths])
    assert results[0] == results[1]


def test_find_ranks_the_objects_that_describe_returns(model_directory, proposals_with_one_lamp):
    model = vote2cap.load(model_directory)
    ranked = model.find(proposals_with_one_lamp, "The LAMP")
    assert ranked[0].center == pytest.approx((0, 0, 3))
    assert sum(o.match for o in ranked) == pytest.approx(1)
    described = model.describe(proposals_with_one_lamp)
    assert {(o.center, o.caption) for o in ranked} == {(o.center, o.caption) for o in described}


def test_find_command_matches_the_python_api(model_directory, proposals_with_one_lamp, tmp_path):
    model, path = vote2cap.load(model_directory), tmp_path / "objects.json"
    ranked = model.find(proposals_with_one_lamp, "The LAMP")
    path.write_text(json.dumps(proposals_with_one_lamp))
    command = ["find", str(path), "the lamp", "--model", str(model_directory)]
    output = CliRunner().invoke(app, [*command, "--json"]).stdout
    assert json.loads(output) == json.loads(json.dumps({str(path): [o.to_json() for o in ranked]}))
    assert "match" in CliRunner().invoke(app, command).stdout
    path.write_text(output)  # the JSON output is a valid input
    assert len(model.describe(path)) == len(ranked)


def test_objects_are_returned_in_the_input_coordinate_frame(model_directory, proposals):
    model, rotation = vote2cap.load(model_directory), build_z_rotation(0.3)
    transformed = [
        proposal | {"center": (100 * rotation @ proposal["center"] + 4e7).tolist(), "heading": 0.3}
        | {"size": [100 * side for side in proposal["size"]]}
        for proposal in proposals
    ]  # fmt: skip
    described = model.describe(transformed, units="cm", beams=1)
    assert [o.caption for o in described] == [o.caption for o in model.describe(proposals, beams=1)]
    for actual, expected in zip(described, transformed, strict=True):
        assert actual.center == pytest.approx(expected["center"], abs=0.01)
        assert actual.size == pytest.approx(expected["size"])
        assert actual.heading == pytest.approx(0.3)


def test_empty_proposals_return_no_objects(model_directory):
    model = vote2cap.load(model_directory)
    assert model.describe([]) == model.find([], "the lamp") == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, o: m.find(o, " "), "empty"),
        (lambda m, o: m.find(o, "das Klavier."), "no word of text="),
        (lambda m, o: m.describe([o[0] | {"score": 90}]), "from 0 to 1"),
        (lambda m, o: m.describe([o[0] | {"colour": [0.2, 0.4, 0.9]}]), "from 0 to 255"),
        (lambda m, o: m.describe([{"label": "lamp"}]), "center"),
        (lambda m, o: m.describe(o[:1] * 2001), "limit is 2,000"),
        (lambda m, o: m.describe(tiny.make_scene(0)), "no detector"),
        (lambda m, o: m.describe_cloud(np.zeros((9, 10))), "no detector"),
    ],
)
def test_invalid_input_raises_input_error(model_directory, proposals, call, message):
    with pytest.raises(InputError, match=message):
        call(vote2cap.load(model_directory), proposals)


def test_validation_scenes_require_proposals_or_a_detector(manifest, tmp_path):
    modified = copy.deepcopy(manifest)
    del modified["scenes"][-1]["proposals"]
    save_listing(tmp_path, modified)
    assert "  objects:" in build_initial_params(None, tmp_path, "", "")
    with create_project(tmp_path / "project", tmp_path).enter():
        errors = [f.message for f in run_checks(Plan(), False) if f.level == "error"]
    assert len(errors) == 1 and "office53" in errors[0] and "proposals" in errors[0]


def test_paper_captioner_rejects_a_scene_without_a_point_file(tmp_path):
    data_directory = tmp_path / "data"
    manifest = write_building(data_directory, train=2, val=1)
    del manifest["scenes"][1]["file"]
    save_listing(data_directory, manifest)
    project = Project.create(tmp_path / "project")
    (project.directory / "params.yaml").write_text(
        build_initial_params(None, data_directory, "", "")
    )
    project.environment["VOTE2CAP_DATA"] = str(data_directory)
    with (
        project.enter(),
        pytest.raises(InputError, match=r"no point cloud file for office1.*preset objects"),
    ):
        check_before_running(Plan())


def test_pipeline_with_a_detector_accepts_scenes_without_points(tmp_path):
    data_directory = tmp_path / "data"
    manifest = write_building(data_directory, train=2, val=1)
    manifest["scenes"] += [
        make_office_listing(f"listed_{split}", split, 0) for split in ("train", "val")
    ]
    save_listing(data_directory, manifest)
    changes = {"input.points": 256, "detector": TINY["detector"], "validation.held_out": 0}
    changes |= {"pretrain.epochs": 2, "mle.epochs": 2}
    project = create_project(tmp_path / "project", data_directory, **changes)
    project.make()
    predictions = project.read_json("data/predictions/captions/scst.json")
    assert len(predictions["listed_val"]) == len(manifest["scenes"][-1]["proposals"])
    model = vote2cap.load(project.directory / "data/models/captions/scst")
    detector = vote2cap.load(project.directory / "data/models/pretrain")
    scan = data_directory / "scans/office2.ply"
    assert [o.center for o in model.describe(scan)] == [o.center for o in detector.describe(scan)]
    assert model.network.captioner.features.weight.shape == (32, 32)
    with pytest.raises(InputError, match="find requires a captioner"):
        detector.find(scan, "the chair")


def test_captions_that_contradict_the_labels_are_penalised(model_directory):
    captioner = vote2cap.load(model_directory).network.captioner
    boxes = [[0, 0, 0, 1, 1, 1], [2, 0, 0, 1, 1, 1]]
    objects = Proposals.from_labels(boxes, ["lamp", "desk"], [1, 1], [None, None])
    clues = captioner.look(captioner.build_inputs(objects)).select(slice(1))
    texts = ["red lamp next to desk", "red lamp next to bench", "a red desk", "a red chair"]
    token_ids, _ = pad_token_ids([captioner.vocabulary.encode(text.split()) for text in texts], 12)
    factors = captioner.faithfulness(clues, torch.from_numpy(token_ids)[None])[0].tolist()
    assert 1 == factors[0] > factors[1] == factors[2] > factors[3]


def test_pointer_adds_its_attention_weight_to_the_label_token(model_directory):
    captioner = vote2cap.load(model_directory).network.captioner
    boxes = [[x, 0, 0, 1, 1, 1] for x in (0, 2, 4)]
    objects = Proposals.from_labels(boxes, ["lamp", "desk", "desk"], [1] * 3, [None] * 3)
    clues = captioner.look(captioner.build_inputs(objects)).select(slice(1))
    hidden = torch.randn(1, 32, generator=torch.Generator().manual_seed(SEED))
    query = captioner.pointer.queries(captioner.language.norm(hidden)).view(2, 32)[1]
    pointer_weights = (clues.context[0, :3] @ query / 32**0.5).exp()
    token_weights = captioner.language.logits(hidden)[0].exp()
    label_ids = torch.tensor(captioner.vocabulary.encode(objects.labels)[:3])
    expected = token_weights.index_add(0, label_ids, pointer_weights).log()
    torch.testing.assert_close(captioner.logits(hidden, clues)[0], expected, atol=1e-4, rtol=1e-4)
