"""Grounding: the metric, the two tasks, and the commands that score and run them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.scene import Objects, build_unannotated_scene
from vote2cap.data.store import write_scene
from vote2cap.metrics.grounding import compute_grounding_scores, compute_uniqueness
from vote2cap.ops.boxes import compute_box_corners
from vote2cap.utils.config import parse_config
from vote2cap.vlm.config import GROUNDING_TASKS, VlmDataConfig
from vote2cap.vlm.tasks import read_task

# Unit cubes along x, at their ids times ten. Id 9 is a duplicate of id 1.
IDS, LABELS = [1, 2, 3, 4], ["chair", "chair", "table", "table"]
OBJECTS = replace(
    Objects.of([[10 * i, 0, 0, 1, 1, 1] for i in IDS], LABELS, ["chair", "table"], IDS),
    aliases={9: 1},
)
# (scene, object id, annotation id). In scene a, the chairs are multiple, and the table is unique
# because only one table has a sentence.
SENTENCES = [("a", 1, 0), ("a", 1, 1), ("a", 2, 0), ("a", 3, 0), ("b", 1, 0)]
MODELS_SOURCE = """
import torch

class Oracle:
    def ground(self, scene, prompts):
        assert not hasattr(scene, "objects") and all(p.box is None for p in prompts)
        boxes = [[float(p.text.split()[-1]), 0, 0, 1, 1, 1] for p in prompts]
        return torch.tensor(boxes, requires_grad=True)

class NoBoxes:
    def ground(self, scene, prompts):
        return [None] * len(prompts)

class AnswerOnly:
    def answer(self, scene, prompts):
        return ["there"] * len(prompts)

class WrongLength:
    def ground(self, scene, prompts):
        return []

class WrongShape:
    def ground(self, scene, prompts):
        return torch.ones(len(prompts), 4)
"""


def build_cube(x, height=1):
    return [x, 0, 0, 1, 1, height]


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("grounding")
    xyz = np.eye(3, dtype="f4")
    for name in "ab":
        scene = build_unannotated_scene(name, xyz, xyz.astype("u1"), xyz, xyz)
        write_scene(replace(scene, objects=OBJECTS), root / f"{name}.zarr")
    records = [
        {"scene_id": s, "object_id": str(i), "ann_id": str(n), "description": f"at {10 * i}"}
        for s, i, n in SENTENCES
    ]
    (root / "scanrefer.json").write_text(json.dumps(records))
    header = "assignmentid stimulus_id scan_id target_id utterance tokens mentions_target_class"
    with (root / "nr3d.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                header.split(),
                [70, "a-chair-2-1-2", "a", 1, "left, at 10", ["left", *["x"] * 23], True],
                [71, "a-chair-2-2-1", "a", 2, "at 20", ["leftover"], True],
                [72, "b-table-3-3-4-5", "b", 3, "at 30", ["facing"], "TRUE"],
                [73, "b-table-3-3-4-5", "b", 3, "at 30", ["it"], False],
                [74, "b-table-3-4-3-5", "b", 4, "at 40", ["x"] * 25, True],
            ]
        )
    (root / "models.py").write_text(MODELS_SOURCE)
    return root


def run_vlm_command(data_root, command, task, *arguments):
    annotations = data_root / ("nr3d.csv" if task.startswith("nr3d") else "scanrefer.json")
    arguments = [
        "vlm",
        command,
        task,
        *arguments,
        "--annotations",
        annotations,
        "--scenes",
        data_root,
        "--json",
    ]
    return json.loads(
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    )


def score_answers(data_root, answers, *arguments, task="scanrefer-grounding"):
    (data_root / "pred.json").write_text(json.dumps(answers))
    return run_vlm_command(data_root, "score", task, data_root / "pred.json", *arguments)


def run_model(data_root, model, output_path, task="scanrefer-grounding"):
    return run_vlm_command(
        data_root, "run", task, "--model", f"{data_root}/models.py:{model}", "--out", output_path
    )


@pytest.mark.parametrize("edited", ["edited_model.py", "edited_helper.py"])
def test_editing_model_code_invalidates_saved_answers(data_root, tmp_path, edited):
    (tmp_path / "edited_helper.py").write_text("BOX = [0, 0, 0, 1, 1, 1]\n")
    (tmp_path / "edited_model.py").write_text(
        "from edited_helper import BOX\n"
        "class Model:\n"
        "    def ground(self, scene, prompts):\n"
        "        return [BOX] * len(prompts)\n"
    )
    options = "--model", f"{tmp_path}/edited_model.py:Model", "--out", tmp_path / "answers.jsonl"
    scores = run_vlm_command(data_root, "run", "scanrefer-grounding", *options)
    assert run_vlm_command(data_root, "run", "scanrefer-grounding", *options) == scores
    (tmp_path / edited).write_text(f"{(tmp_path / edited).read_text()}BOX = None\n")
    with pytest.raises(
        InputError, match="the model, its files, the questions or the scenes differ"
    ):
        run_vlm_command(data_root, "run", "scanrefer-grounding", *options)


def test_uniqueness_considers_only_described_objects():
    described = {key: [] for key in [("a", 1), ("a", 2), ("a", 3), ("a", 7), ("b", 1)]}
    unique = compute_uniqueness(described, {"a": OBJECTS, "b": OBJECTS})
    assert list(unique.values()) == [False, False, True, False, True]


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.sampled_from("abc")), min_size=1))
def test_subset_scores_and_bootstrap_samples_are_consistent(sentences):
    iou, unique, scenes = map(np.array, zip(*sentences))
    scores = compute_grounding_scores(iou, unique)
    assert scores["Acc@0.5"].total <= scores["Acc@0.25"].total
    for name in ("Acc@0.25", "Acc@0.5"):
        weights = {f"unique {name}": unique.mean(), f"multiple {name}": (~unique).mean()}
        assert all((scores[key] is None) == (weight == 0) for key, weight in weights.items())
        total = sum(scores[key].total * weight for key, weight in weights.items() if weight)
        assert total == pytest.approx(scores[name].total)
    for score in filter(None, scores.values()):
        samples = score.bootstrap_totals(scenes)
        assert ((samples >= 0) & (samples <= 100)).all()


def test_scanrefer_submission_format_has_the_expected_scores(data_root):
    # IoU 1/2, 1/4, 0 (the other chair), 1/3 and 1/5.
    boxes = np.array(list(map(build_cube, [10, 10, 10, 30.5, 10], [2, 4, 1, 1, 5])))
    records = [
        {"scene_id": s, "object_id": str(i), "ann_id": str(n), "bbox": corners.tolist()}
        for (s, i, n), corners in zip(SENTENCES, compute_box_corners(boxes))
    ]
    scores = score_answers(data_root, records)
    assert {name: scores[name] for name in scores["intervals"]} == pytest.approx(
        {
            "Acc@0.25": 60,
            "Acc@0.5": 20,
            "unique Acc@0.25": 50,
            "unique Acc@0.5": 0,
            "multiple Acc@0.25": 200 / 3,
            "multiple Acc@0.5": 100 / 3,
        }
    )
    assert scores["intervals"]["Acc@0.25"] == [0, 75]  # scene b twice, and scene a twice


@pytest.mark.parametrize(
    "answers",
    [
        {"a|1|0": build_cube(10), "a|1|1": None},
        {"a|1|0": 9},
        {"id": "a|1|0", "box": build_cube(10)},
        [{"id": "a|1|0", "bbox": build_cube(99), "pred_bbox": build_cube(10)}],
        [{"scan_id": "a", "target_id": 1.0, "ann_id": 0, "pred_object_id": "1"}],
    ],
)
def test_each_answer_format_is_read(data_root, answers):
    assert score_answers(data_root, answers)["Acc@0.5"] == 20


def test_against_compares_two_files_with_a_paired_bootstrap(data_root):
    (other := data_root / "other.json").write_text(json.dumps({"a|1|0": 1, "a|1|1": None}))
    answers = {"a|1|0": 1, "a|1|1": 1}
    paired = score_answers(data_root, answers, "--against", other)["against"]["Acc@0.5"]
    assert paired == {"first": 20, "second": 40, "difference": 20, "interval": [0, 25]}
    other.write_text(json.dumps({"a|1|0": 1}))
    common = score_answers(data_root, answers, "--against", other, "--only-answered")
    assert common["questions"] == 1 and common["against"]["Acc@0.5"]["difference"] == 0


def test_uniqueness_includes_unanswered_sentences(data_root):
    scores = score_answers(data_root, {"a|1|0": 1}, "--only-answered")
    assert (scores["questions"], scores["multiple Acc@0.5"]) == (1, 100)
    assert scores["unique Acc@0.5"] is None


def test_nr3d_is_scored_by_id_on_referit3d_subsets(data_root):
    answers = {"a|1|70": 9, "a|2|71": 1, "b|3|72": 3, "b|3|73": 3, "b|4|74": 4}
    scores = score_answers(data_root, answers, task="nr3d-grounding")
    assert (scores["Accuracy"], scores["ReferIt3D Accuracy"]) == pytest.approx((80, 200 / 3))
    subsets = ("easy", "hard", "view-dependent", "view-independent")
    assert [scores[f"{subset} Accuracy"] for subset in subsets] == [50, 100, 100, 0]
    assert "Accuracy" not in score_answers(
        data_root, answers | {"a|1|70": build_cube(10)}, task="nr3d-grounding"
    )


def test_unknown_and_repeated_ids_are_reported(data_root, caplog):
    pairs = [("a|1|0", 1), ("a|1|0", 2), ("c|1|0", 1), ("a|2|0", 77)]
    scores = score_answers(data_root, [{"id": key, "pred_object_id": i} for key, i in pairs])
    assert (scores["Acc@0.5"], scores["repeated"], scores["unknown"]) == (20, ["a|1|0"], ["c|1|0"])
    assert "pred.json: predicted objects without a ground-truth box: a object 77" in caplog.text


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"bbox": [1, 2, 3]}, "bbox must be 6 numbers"),
        ({"bbox": [[1, 2, 3], [4]]}, "bbox must be 6 numbers"),
        ({"bbox": 3}, "bbox must be 6 numbers"),
        ({"box": build_cube(float("nan"))}, "box contains a null, NaN or infinite value"),
        ({"box": build_cube(0, -1)}, "box has a negative size"),
        ({"pred_object_id": 1.5}, "pred_object_id, an object's id, must be an integer"),
        ({"object_id": 1, "pred_id": 1, "pred": "<OBJ001>"}, "has no answer"),
        ({"id": None, "box": build_cube(0)}, "has no id .* ann_id"),
    ],
)
def test_invalid_answer_error_names_the_entry(data_root, record, message):
    with pytest.raises(InputError, match=f"pred.json, entry 1: {message}"):
        score_answers(data_root, [{"id": "a|1|0"} | record])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TRUE", "", "line 4: mentions_target_class"),
        ("['leftover']", "left over", "line 3: tokens"),
        ("a-chair-2-1-2", "a", "line 2: field 3 of stimulus_id"),
        ("73,", "72,", "duplicate question ids"),
    ],
)
def test_invalid_nr3d_row_error_names_the_line(data_root, tmp_path, old, new, message):
    (tmp_path / "nr3d.csv").write_text((data_root / "nr3d.csv").read_text().replace(old, new))
    with pytest.raises(InputError, match=f"nr3d.csv.*{message}"):
        read_task("nr3d-grounding", [tmp_path / "nr3d.csv"])


def test_scoring_requires_the_scenes_option(data_root, tmp_path):
    (tmp_path / "p.json").write_text('{"a|1|0": 1}')
    options = "--annotations", data_root / "scanrefer.json"
    arguments = ["vlm", "score", GROUNDING_TASKS[0], tmp_path / "p.json", *options]
    assert "--scenes" in str(CliRunner().invoke(app, list(map(str, arguments))).exception)


@pytest.mark.parametrize("task", GROUNDING_TASKS)
def test_oracle_scores_are_unchanged_by_resuming(data_root, tmp_path, task):
    scores = run_model(data_root, "Oracle", path := tmp_path / "out.jsonl", task)
    assert {scores[name] for name in scores["intervals"]} == {100}
    content = path.read_text()
    path.write_text(content[:-20])
    assert (
        run_model(data_root, "Oracle", path, task)
        == scores
        == run_vlm_command(data_root, "score", task, path)
    )
    assert path.read_text() == content


def test_null_boxes_count_as_misses_without_id_accuracy(data_root, tmp_path):
    scores = run_model(data_root, "NoBoxes", tmp_path / "out.jsonl", "nr3d-grounding")
    assert (scores["Acc@0.25"], scores["missing"]) == (0, [])
    assert "Accuracy" not in scores


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("AnswerOnly", r"requires a method ground\(scene, prompts\), which AnswerOnly does not"),
        ("WrongLength", r"a: ground\(\) must return a list of 4 boxes"),
        ("WrongShape", "a: the model's box 0 must be 6 numbers"),
    ],
)
def test_invalid_grounding_model_raises_input_error(data_root, tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        run_model(data_root, model, tmp_path / "out.jsonl")


def test_grounding_tasks_are_rejected_as_training_tasks():
    assert not set(GROUNDING_TASKS) & set(VlmDataConfig().tasks)
    with pytest.raises(InputError):
        parse_config(VlmDataConfig, {"tasks": list(GROUNDING_TASKS)}, "params.yaml")
