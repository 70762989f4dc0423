"""Benchmark scenes and prompts, running a model on a task, and the answering model."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tiny
import torch
from rooms import make_room, make_tiny_model, write_room
from scipy.spatial.transform import Rotation
from tiny_language import write_language_model, write_sentence_encoder
from typer.testing import CliRunner

from vote2cap import InputError, read_scene
from vote2cap.cli.main import app
from vote2cap.data.scene import create_scene_rng
from vote2cap.data.store import write_scene
from vote2cap.datasets.config import RoomsConfig
from vote2cap.datasets.scannet.raw import LabelMap
from vote2cap.inference.api import Model
from vote2cap.scans.reading import read_mesh_or_splats
from vote2cap.scans.tiling import load_aligned_scan
from vote2cap.synthetic.simple.benchmark_files import write_benchmarks
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.raw_files import write_data_set
from vote2cap.text.inflection import pluralize_noun
from vote2cap.vlm.benchmark.answers import read_answers
from vote2cap.vlm.benchmark.evaluation import Evaluation, resolve_model
from vote2cap.vlm.benchmark.scenes import prepare_stores
from vote2cap.vlm.config import BridgeConfig, PhaseConfig, TrainingConfig, VlmDataConfig
from vote2cap.vlm.interface import Prompt, build_prompts, sample_scene_points
from vote2cap.vlm.model import training
from vote2cap.vlm.model.assistant import Assistant, load
from vote2cap.vlm.model.language_model import FrozenLanguageModel, TokenBatch
from vote2cap.vlm.model.scene_tokens import (
    ClassNameMatcher,
    ObjectTokens,
    compute_object_tokens,
    get_object_feature_dim,
)
from vote2cap.vlm.questions import Question
from vote2cap.vlm.tasks import read_task

pytestmark = pytest.mark.xdist_group("language")
ROOMS, SCENE_NAME = RoomsConfig(1, 2), "scene50000_00"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("raw")
    write_data_set(ROOMS, root)
    labels = root / "scannetv2-labels.combined.tsv"
    list_files = partial(list_task_files, root)
    write_benchmarks(ROOMS, root, LabelMap.from_file(labels), list_files, root / "splats")
    prepare_stores(root / "scans", root / "meshes", labels, None, 0)
    prepare_stores(root / "scans", root / "gaussians", labels, root / "splats", 0)
    return root


def list_task_files(root, task, split="val"):
    return [root / file for file in VlmDataConfig().list_annotation_files(task, split)]


def read_store(directory):
    return read_scene(directory / f"{SCENE_NAME}.zarr")


def test_splats_are_rotated_into_the_scene_frame(data_root):
    mesh, scene = read_store(data_root / "meshes"), read_store(data_root / "gaussians")
    assert mesh.splats is None and (scene.boxes == mesh.boxes).all()
    on_floor = scene.xyz[:, 2] < 0.03
    thin_axis = Rotation.from_quat(scene.splats.rotation, scalar_first=True).apply([0, 0, 1])
    assert np.median(thin_axis[on_floor, 2]) > 0.95 and scene.splats.opacity.min() >= 0.1
    on_wall = scene.xyz[:, 0] > mesh.xyz[:, 0].max() - 0.04
    assert np.median(thin_axis[on_wall, 0]) < -0.95 and np.median(scene.normal[on_wall, 0]) < -0.95


def test_point_sampling_is_seeded_and_has_an_exact_count(data_root):
    scene = read_store(data_root / "gaussians")
    points = sample_scene_points(scene, 40_000, 0)
    assert len(points.xyz) == len(points.splats.scale) == 40_000 and not hasattr(points, "boxes")
    assert (points.xyz == sample_scene_points(scene, 40_000, 0).xyz).all()
    assert len(np.unique(sample_scene_points(scene, 5000, 1).xyz, axis=0)) == 5000


def prepare_from_arrays(data_root, directory, split="", offset=0):
    """Write the splats in SceneSplat's .npy layout, and prepare a store from them."""
    splats = read_mesh_or_splats(data_root / f"splats/{SCENE_NAME}.ply")
    (scene_directory := directory / split / SCENE_NAME).mkdir(parents=True)
    for name, values in zip(("coord", "color", "opacity", "scale", "quat"), splats):
        np.save(scene_directory / f"{name}.npy", values + offset if name == "coord" else values)
    labels = data_root / "scannetv2-labels.combined.tsv"
    prepare_stores(data_root / "scans" / SCENE_NAME, directory, labels, directory, 0)


@pytest.mark.parametrize("split", ["", "val"])
def test_scenesplat_arrays_match_the_ply_file(data_root, tmp_path, split):
    prepare_from_arrays(data_root, tmp_path, split)
    actual, expected = read_store(tmp_path), read_store(data_root / "gaussians")
    np.testing.assert_allclose(
        np.c_[actual.xyz, *actual.splats], np.c_[expected.xyz, *expected.splats], atol=1e-6
    )


@pytest.mark.parametrize("split", ["", "val"])
def test_splats_in_another_frame_are_rejected(data_root, tmp_path, split):
    with pytest.raises(InputError, match="must be in the raw mesh's frame"):
        prepare_from_arrays(data_root, tmp_path, split, offset=30)


def test_scannetpp_scenes_have_axis_aligned_boxes(data_root, tmp_path):
    assert prepare_stores(data_root / "scannetpp", tmp_path, None, None, 0) == 3
    actual, expected = read_scene(tmp_path / "room50000.zarr"), read_store(data_root / "meshes")
    assert actual.objects.labels == expected.objects.labels
    np.testing.assert_allclose(
        np.sort(actual.boxes[:, 3:]), np.sort(expected.boxes[:, 3:]), atol=0.03
    )


def test_sqa3d_heading_points_at_the_object_in_the_situation(data_root):
    all_questions = read_task("sqa3d", list_task_files(data_root, "sqa3d"))
    questions = [question for question in all_questions if question.scene == SCENE_NAME]
    assert questions
    furniture = generate_room(create_scene_rng("room", 0, SCENE_NAME)).furniture
    for prompt in build_prompts(questions, read_store(data_root / "meshes")):
        positions = [item.position for item in furniture if item.label in prompt.situation]
        offsets = [position - prompt.position[:2] for position in positions]
        angles = [np.angle((x + 1j * y) * np.exp(-1j * prompt.heading)) for x, y in offsets]
        assert min(map(abs, angles)) < 0.01


class SceneNameModel:
    """Answers every prompt with the name of the scene that it receives."""

    def __init__(self, failing_scene=None):
        self.failing_scene, self.scene_names = failing_scene, []

    def answer(self, scene, prompts):
        assert scene.name != self.failing_scene
        self.scene_names.append(scene.name)
        return [scene.name] * len(prompts)


@pytest.fixture
def evaluation(data_root):
    questions = read_task("scanqa", list_task_files(data_root, "scanqa"))
    return Evaluation(questions, [data_root / "meshes"])


def test_interrupted_run_resumes(evaluation, tmp_path):
    path, model = tmp_path / "answers.jsonl", SceneNameModel()
    with pytest.raises(AssertionError):
        evaluation.run(lambda: SceneNameModel("scene50001_00"), "model", path)
    path.write_bytes(path.read_bytes() + path.read_bytes()[:30])  # a truncated last line
    evaluation.run(lambda: model, "model", path)
    assert model.scene_names == ["scene50001_00"]
    expected = {question.id: question.scene for question in evaluation.questions}
    assert read_answers(path, evaluation.questions) == (expected, [], [], [])


def test_run_never_modifies_a_file_from_another_run(evaluation, tmp_path):
    answers_path, notes_path = tmp_path / "answers.jsonl", tmp_path / "notes"
    evaluation.run(SceneNameModel, "model", answers_path)
    notes_path.write_text("unrelated")
    for other_evaluation, model_id, path in (
        (evaluation, "other model", answers_path),
        (replace(evaluation, blind=True), "model", answers_path),
        (evaluation, "model", notes_path),
    ):
        original = path.read_bytes()
        with pytest.raises(InputError, match="run id is not"):
            other_evaluation.run(SceneNameModel, model_id, path)
        assert path.read_bytes() == original


def test_blind_control_passes_another_scene(evaluation, tmp_path):
    replace(evaluation, blind=True).run(SceneNameModel, "model", tmp_path / "blind.jsonl")
    answers = read_answers(tmp_path / "blind.jsonl", evaluation.questions).texts
    assert all(answers[question.id] != question.scene for question in evaluation.questions)


def test_custom_model_is_imported_and_its_output_validated(data_root, tmp_path):
    (tmp_path / "empty.py").write_text("class Empty:\n def answer(self, scene, prompts): return []")
    questions = read_task("planning", list_task_files(data_root, "planning"))
    evaluation = Evaluation(questions, [data_root / "meshes"])
    with pytest.raises(InputError, match="must return a list of 2 strings"):
        evaluation.run(*resolve_model(f"{tmp_path}/empty.py:Empty", "cpu"), tmp_path / "out")
    with pytest.raises(InputError, match="no class or function Loud"):
        resolve_model(f"{tmp_path}/empty.py:Loud", "cpu")


def test_cli_prepares_scenes_and_scores_a_custom_model(data_root, tmp_path, monkeypatch):
    def run_vlm_command(arguments):
        result = CliRunner().invoke(app, ["vlm", *arguments.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # hides Java, which is slow to start
    (tmp_path / "two.py").write_text(
        "class Two:\n def answer(self, scene, prompts): print('hm'); return ['two'] * len(prompts)"
    )
    scannetpp = data_root / "scannetpp"
    run_vlm_command(f"prepare {scannetpp} --out stores")
    run_vlm_command(f"questions counting --annotations {scannetpp} --count 12 --out q.parquet")
    stdout = run_vlm_command(
        "run counting --model two.py:Two --annotations q.parquet --scenes stores --out a.jsonl "
        f"--similarity-model {write_sentence_encoder(tmp_path / 'encoder')} --json"
    )
    is_two = [question.answers[0] == "2" for question in read_task("counting", [scannetpp], 12)]
    assert 0 < sum(is_two) < 12
    assert json.loads(stdout)["Accuracy"] == pytest.approx(100 * np.mean(is_two))


@pytest.fixture(scope="module")
def assistant(tmp_path_factory):
    language_model = write_language_model(tmp_path_factory.mktemp("lm"))
    config = BridgeConfig(language_model, 32, 2, 1, max_tokens=12)
    return Assistant(make_tiny_model().network, config, CPU)


def get_ground_truth_tokens(_, points, *__):
    """Return the object tokens of a perfect detector for a tiny scene's coloured cubes."""
    scene, dim = tiny.make_scene(int(points.name[1:])), get_object_feature_dim(tiny.CONFIG)
    return ObjectTokens(4 * torch.eye(3, dim), torch.tensor(scene.boxes), torch.eye(3, 18))


def test_trained_bridge_generalizes_to_unseen_scenes(assistant, tmp_path, monkeypatch):
    for module in ("training", "assistant"):
        target = f"vote2cap.vlm.model.{module}.compute_object_tokens"
        monkeypatch.setattr(target, get_ground_truth_tokens)
    scenes = {f"s{seed}": tiny.make_scene(seed) for seed in range(24)}
    questions = [
        Question("nr3d", f"{name}|{i}", name, "what color is this", [colour], object_id=i)
        for name in scenes
        for i, colour in enumerate(tiny.COLOURS)
    ]
    examples = training.build_examples(assistant, questions[:60], scenes.get, 100, 1)
    initial_embeddings = assistant.language_model.embeddings.clone()
    config = TrainingConfig(align=PhaseConfig(60, 200, 5e-3), tune=PhaseConfig(250, 200, 1e-2))
    training.train_bridge(assistant, examples, config, tmp_path, 0, 5)
    assert assistant.language_model.embeddings.equal(initial_embeddings)
    for scene in list(scenes.values())[20:]:
        write_scene(scene, tmp_path / f"{scene.name}.zarr")
    Evaluation(questions[60:], [tmp_path]).run(lambda: assistant, "model", tmp_path / "answers")
    answers = read_answers(tmp_path / "answers", questions[60:]).texts
    assert list(answers.values()) == [*tiny.COLOURS] * 4


def test_counting_targets_count_the_objects_of_describe(assistant, tmp_path):
    scan = write_room(tmp_path / "room.ply", make_room())
    objects = Model(assistant.network, assistant.device).describe(scan, beams=1)
    scene = load_aligned_scan(scan, None, None).to_scene(assistant.network.config.input)
    tokens = compute_object_tokens(assistant.network, scene, 64)
    classes = assistant.network.config.classes
    assert objects and [classes[i] for i in tokens.labels.argmax(1)] == [o.label for o in objects]

    scene, label = tiny.make_scene(0), objects[0].label
    question = Question("counting", "q", scene.name, f"Count the {pluralize_noun(label)}.", ["99"])
    (example,) = training.build_examples(assistant, [question], lambda _: scene, 600, 1)["counting"]
    count = int(example.views[0].labels[:, classes.index(label)].sum())
    assert example.answers == assistant.language_model.encode_answers([str(count)])


def test_class_matcher_matches_the_longest_whole_name():
    matcher = ClassNameMatcher(["curtain", "shower curtain", "bed", "bookshelf"])
    texts = ["How many shower curtains?", "Bookshelves in the bedroom, a curtain"]
    assert matcher.find_mentions(texts).tolist() == [[0, 1, 0, 0], [1, 0, 0, 1]]


def test_reloaded_model_matches_batched_answers_prompt_by_prompt(assistant, tmp_path):
    points = sample_scene_points(tiny.make_scene(0), 600, 0)
    prompts = [
        Prompt("how many"),
        Prompt("what is the <end> red box", position=np.ones(3), heading=1.0),
    ]
    batched_answers = assistant.answer(points, prompts)
    assistant.save(tmp_path, {})
    assert [load(tmp_path).answer(points, [prompt])[0] for prompt in prompts] == batched_answers
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["bridge"]["language_model"] == assistant.config.language_model


def test_special_token_in_a_prompt_is_encoded_as_text(assistant):
    (token_ids,) = assistant.encode_prompts([Prompt("what is the <end> red box")])
    assert assistant.language_model.eos_id not in token_ids


def test_ask_command_matches_the_python_api(assistant, tmp_path):
    assistant.save(tmp_path, {})
    scan = str(write_room(tmp_path / "room.ply", make_room()))
    result = CliRunner().invoke(app, ["ask", scan, "How many?", "--model", str(tmp_path)])
    assert result.exit_code == 0 and result.stdout == assistant.ask(scan, "how many?") + "\n"


@pytest.mark.parametrize(
    ("model_type", "overrides"),
    [
        ("granite", {"logits_scaling": 4, "embedding_multiplier": 3}),
        ("cohere", {"logit_scale": 0.25}),
        ("gemma2", {"final_logit_softcapping": 1.0, "num_key_value_heads": 2, "head_dim": 32}),
    ],
)
def test_loss_matches_transformers(tmp_path, model_type, overrides):
    model = FrozenLanguageModel(write_language_model(tmp_path, model_type, **overrides), CPU, 9)
    ids = torch.tensor([[5, 6, 7, 8, 9, 10]])
    expected = model._model(input_ids=ids, labels=ids.masked_fill(ids < 8, -100)).loss
    question = TokenBatch.from_lists([[5, 6]], "left", CPU)
    answer = TokenBatch.from_lists([[8, 9, 10]], "right", CPU)
    actual = model.compute_loss(question, model._embed_tokens(ids[:, 2:3]), answer)
    torch.testing.assert_close(actual, expected)


def test_language_model_without_a_kv_cache_is_rejected(tmp_path):
    with pytest.raises(InputError, match="this mamba model cannot decode from a padded KV cache"):
        FrozenLanguageModel(write_language_model(tmp_path, "mamba"), CPU, 9)
