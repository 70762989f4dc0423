"""The training loop and its objectives: convergence, resuming and failure handling."""

import copy
import resource
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from conftest import SEED

from vote2cap import InputError
from vote2cap.data.batches import TrainingBatches
from vote2cap.data.config import AugmentConfig
from vote2cap.inference.api import Model
from vote2cap.metrics.cider import CiderD
from vote2cap.metrics.protocols import match_objects
from vote2cap.model.config import Decoding
from vote2cap.model.generation.search import Beams
from vote2cap.model.network import Vote2Cap
from vote2cap.train.config import ComputeConfig, MleConfig, PretrainConfig, ScstConfig, StageConfig
from vote2cap.train.evaluation import predict_in_batches
from vote2cap.train.objectives import SupervisedObjective
from vote2cap.train.self_critical import SelfCriticalObjective
from vote2cap.train.step import TrainStep
from vote2cap.train.trainer import Trainer
from vote2cap.train.validation import Split, Validator
from vote2cap.vlm.benchmark.captioner_adapter import CaptionerAdapter
from vote2cap.vlm.interface import Prompt, sample_scene_points

SCENES = [tiny.make_scene(seed) for seed in range(4)]
SPLIT = Split(SCENES, tiny.make_references(SCENES))
SHORT_SCHEDULE = {"epochs": 3, "batch_size": 2, "learning_rate": 1e-3, "validate_every": 2}
DETECTOR_WITHOUT_DROPOUT = replace(tiny.CONFIG.detector, dropout=0, head_dropout=0)


@pytest.fixture(autouse=True)
def float32_on_any_cpu(monkeypatch):
    monkeypatch.setattr("vote2cap.train.step.has_fast_bfloat16", lambda _: False)


def create_trainer(directory, worker_count=0):
    compute = ComputeConfig("cpu", loader_workers=worker_count)
    return Trainer("test", SPLIT, SPLIT, directory, SEED, compute)


def run_stage(stage, directory, worker_count=0):
    torch.manual_seed(1)
    trainer = create_trainer(directory, worker_count)
    if stage == "pretrain":
        return trainer.pretrain(tiny.CONFIG, PretrainConfig(**SHORT_SCHEDULE))
    if stage == "mle":
        detector = tiny.to_stored_model(Vote2Cap(replace(tiny.CONFIG, captioner=None)))
        config = MleConfig(**SHORT_SCHEDULE)
        return trainer.train_mle(detector, tiny.CONFIG.captioner, tiny.VOCABULARY, config)
    model = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    return trainer.train_scst(model, ScstConfig(**SHORT_SCHEDULE, beams=3))


def load_checkpoint_weights(directory):
    return torch.load(directory / "last.pt")["weights"]


def build_step_inputs(model, scenes, captions):
    """Return one batch of all `scenes`, and its patches."""
    batch_size = len(scenes)
    batches = TrainingBatches(
        scenes, tiny.CONFIG.input, AugmentConfig(), batch_size, 1, 0, captions, 8
    )
    batch = batches[0]
    return batch, model.detector.encoder.find_patches(batch.cloud)


def install_batch_hook(monkeypatch, steps, hook):
    """Call `hook` on the batch of each step in `steps`, when the batch is built."""
    get_batch = TrainingBatches.__getitem__

    def get_batch_with_hook(batches, step):
        batch = get_batch(batches, step)
        if step in steps:
            hook(batch)
        return batch

    monkeypatch.setattr(TrainingBatches, "__getitem__", get_batch_with_hook)


def test_learning_rate_has_linear_warm_up_and_cosine_decay():
    config = StageConfig(1080, 8, 5e-4, 1e-6, warm_up_epochs=9)
    rates = [config.compute_learning_rate(epoch / 1080) for epoch in (0, 4.5, 540, 1080)]
    assert rates == pytest.approx([1e-6, 2.505e-4, 2.505e-4, 1e-6])


def test_pretraining_then_mle_overfits_four_scenes(tmp_path):
    captioner_config = replace(tiny.CONFIG.captioner, initial_std=0.2, dropout=0)
    config = replace(tiny.CONFIG, detector=DETECTOR_WITHOUT_DROPOUT, captioner=captioner_config)
    recipe = {"batch_size": 4, "learning_rate": 3e-3, "optimiser": "muon", "colour_weight": 7}
    recipe["augment"] = AugmentConfig(mirror=False, max_turn_degrees=0)
    pretrain_config = PretrainConfig(700, **recipe)
    detector, history = create_trainer(tmp_path / "pretrain").pretrain(config, pretrain_config)
    assert history.curves[700]["validation/mAP@0.25"] > 80

    mle_config = MleConfig(300, pretrained_learning_rate=3e-4, **recipe)
    network, _ = create_trainer(tmp_path / "mle").train_mle(
        tiny.to_stored_model(detector), captioner_config, tiny.VOCABULARY, mle_config
    )
    ground_truth = {scene.name: scene.objects for scene in SCENES}
    predictions = predict_in_batches(network, SCENES, 0, Decoding(3), 4)
    matches = match_objects(predictions, ground_truth, SPLIT.references, False)
    prefixes = [match.caption.split()[:3] for match in matches if match.iou > 0.25]
    assert prefixes == [["a", colour, "box"] for colour in tiny.COLOURS] * len(SCENES)

    model, prompts = Model(network, network.device), [Prompt(f"A {c}") for c in tiny.COLOURS]
    top_objects = [model.find(scene, prompt.text)[0] for scene in SCENES for prompt in prompts]
    assert [top.caption.split()[1] for top in top_objects] == [*tiny.COLOURS] * len(SCENES)
    points = sample_scene_points(SCENES[0], 600, 0)
    centres = [model.find(points.to_scene(), prompt.text)[0].center for prompt in prompts]
    assert np.allclose(np.array(CaptionerAdapter(model).ground(points, prompts))[:, :3], centres)
    assert (tmp_path / "mle/curves/loss/caption.tsv").read_text().startswith("step\tcaption\n")


def test_scst_step_lowers_the_loss_with_a_frozen_detector():
    model, captions = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY), tiny.make_sentences(SCENES)
    initial_weights = copy.deepcopy(model.detector.state_dict())
    objective = SelfCriticalObjective(model, CiderD(list(captions.values())), 3)
    inputs = build_step_inputs(model, SCENES, captions)
    model.eval()
    prepared = objective.prepare_inputs(*inputs)
    initial_loss, advantage = objective.compute_losses(*prepared)["scst"].item(), prepared[3]
    assert advantage.abs().sum() > 0
    TrainStep(objective, StageConfig(1, 4, 1e-4))(inputs, 0.0)
    assert objective.compute_losses(*prepared)["scst"].item() < initial_loss
    torch.testing.assert_close(model.detector.state_dict(), initial_weights, atol=0, rtol=0)


def test_advantage_is_beam_reward_minus_greedy_reward(monkeypatch):
    model, captions = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY).eval(), tiny.make_sentences(SCENES[:1])
    red, green, _ = (group[0] + [3] * 4 for group in captions.values())
    module = "vote2cap.train.self_critical"
    beams = torch.tensor([[red, green]] * 3), torch.full((3, 2), 4), torch.zeros(3, 2)
    monkeypatch.setattr(f"{module}.beam_search", lambda *_, **__: Beams(*beams))
    monkeypatch.setattr(f"{module}.greedy_search", lambda *_: torch.tensor([green] * 3))
    objective = SelfCriticalObjective(model, CiderD(list(captions.values())), 2)
    advantage = objective.prepare_inputs(*build_step_inputs(model, SCENES[:1], captions))[3]
    assert advantage.sign().tolist() == [[1, 0], [-1, 0], [0, 0]]


@pytest.mark.parametrize("samples", [0, 4])
def test_scst_increases_the_logged_reward(tmp_path, samples):
    model_config = replace(tiny.CONFIG, captioner=replace(tiny.CONFIG.captioner, initial_std=0.1))
    model = Vote2Cap(model_config, tiny.VOCABULARY)
    config = ScstConfig(40, 2, 3e-3, beams=4, samples=samples, validate_every=40)
    curves = create_trainer(tmp_path).train_scst(model, config)[1].curves
    rewards = [row["reward/CIDEr-D"] for row in curves.values() if "reward/CIDEr-D" in row]
    assert np.mean(rewards[-10:]) > np.mean(rewards[:10]) >= 0
    assert [step for step, row in curves.items() if "validation/C@0.5" in row] == [0, 40, 80]


@pytest.mark.parametrize(
    ("scores", "initial_score", "expected_step", "expected_beams"),
    [
        ([50, 40, 45, 49, 30], 50, 0, 1),  # no validation beats step 0
        ([50, 60, 55, 51, 61], 58, 2, 3),  # an improvement, largest with the second decoder
        ([50, 57, 55, 51, 30], 58, 0, 5),  # below the initial model with its own decoding
    ],
)
def test_scst_never_returns_a_model_worse_than_the_initial_one(
    tmp_path, monkeypatch, scores, initial_score, expected_step, expected_beams
):
    score_iterator = iter(scores)
    monkeypatch.setattr(Validator, "compute_scores", lambda *_: {"C@0.5": next(score_iterator)})
    model = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    initial_weights = copy.deepcopy(model.state_dict())
    trainer = replace(create_trainer(tmp_path), decoders=(Decoding(1), Decoding(3)))
    config = ScstConfig(**SHORT_SCHEDULE, samples=3)
    model, history = trainer.train_scst(model, config, initial_score)
    assert (history.best_step, model.config.decoding.beams) == (expected_step, expected_beams)
    is_unchanged = all(w.equal(initial_weights[name]) for name, w in model.state_dict().items())
    assert is_unchanged == (expected_step == 0)


def test_mle_applies_pretrained_learning_rate_only_to_pretrained_weights(tmp_path):
    detector = Vote2Cap(replace(tiny.CONFIG, captioner=None))
    config = MleConfig(**SHORT_SCHEDULE, pretrained_learning_rate=0)
    model, _ = create_trainer(tmp_path).train_mle(
        tiny.to_stored_model(detector), tiny.CONFIG.captioner, tiny.VOCABULARY, config
    )
    assert all(model.get_parameter(name).equal(w) for name, w in detector.named_parameters())
    assert (model.detector.decoder.links[0][0].weight != 1).any()


@pytest.mark.parametrize("stage", ["pretrain", "mle", "scst"])
def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch, stage):
    reference, resumed = tmp_path / "reference", tmp_path / "resumed"
    _, expected_history = run_stage(stage, reference)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        install_batch_hook(patch, [3], lambda _: 1 / 0)
        run_stage(stage, resumed)
    _, history = run_stage(stage, resumed, worker_count=2)
    torch.testing.assert_close(
        load_checkpoint_weights(resumed), load_checkpoint_weights(reference), atol=0, rtol=0
    )
    assert history.curves == expected_history.curves
    curve = "curves/loss/total.tsv"
    assert (resumed / curve).read_text() == (reference / curve).read_text()


def test_failed_checkpoint_write_keeps_the_previous_checkpoint(tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (99_000, -1))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="checkpoint is intact"):
        install_batch_hook(patch, [3], limit_file_size)
        try:
            run_stage("pretrain", tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert torch.load(tmp_path / "last.pt")["history"]["step"] == 2
    assert {path.name for path in tmp_path.iterdir()} - {"tensorboard"} == {"last.pt", "curves"}
    assert run_stage("pretrain", tmp_path)[1].step == 6


@pytest.mark.parametrize("stage", ["pretrain", "mle"])
def test_step_with_nonfinite_loss_is_skipped(tmp_path, monkeypatch, caplog, stage):
    states, run_step = [], TrainStep.__call__

    def run_step_and_record_state(train_step, *arguments):
        losses = run_step(train_step, *arguments)
        states.append(copy.deepcopy(train_step.state_dict()))
        return losses

    monkeypatch.setattr(TrainStep, "__call__", run_step_and_record_state)
    install_batch_hook(monkeypatch, [2], lambda batch: batch.cloud[..., 3:].fill_(torch.inf))
    model, history = run_stage(stage, tmp_path)
    torch.testing.assert_close(states[2]["moments"], states[1]["moments"], atol=0, rtol=0)
    changed = [n for n, w in states[2]["weights"].items() if not w.equal(states[1]["weights"][n])]
    assert all(name.endswith("num_batches_tracked") for name in changed)
    assert history.skipped == [2] and all(w.isfinite().all() for w in model.state_dict().values())
    batches = TrainingBatches(SCENES, tiny.CONFIG.input, AugmentConfig(), 2, 3, SEED)
    first, second = (scene.name for scene, _ in batches.get_scene_epochs(2))
    assert f"step 3: non-finite loss on {first}, {second}" in caplog.text


def test_consecutive_nonfinite_losses_abort_the_run(tmp_path, monkeypatch):
    install_batch_hook(monkeypatch, range(1, 6), lambda batch: batch.boxes.fill_(torch.nan))
    with pytest.raises(InputError, match="5 consecutive steps"):
        run_stage("pretrain", tmp_path)


def test_training_returns_the_best_validated_weights(tmp_path, monkeypatch):
    scores, validated_weights = iter([0, 1, 3, 2]), []

    def compute_scores(validator, _):
        validated_weights.append(copy.deepcopy(validator.model.state_dict()))
        return {"score": next(scores)}

    monkeypatch.setattr(Validator, "compute_scores", compute_scores)
    model, history = run_stage("pretrain", tmp_path)
    assert history.best_step == 4
    best_and_last = [model.state_dict(), load_checkpoint_weights(tmp_path)]
    torch.testing.assert_close(best_and_last, validated_weights[2:], atol=0, rtol=0)


def test_colour_loss_trains_queries_to_encode_object_colour(tmp_path):
    model_config = replace(tiny.CONFIG, detector=DETECTOR_WITHOUT_DROPOUT)
    config = PretrainConfig(60, 4, 5e-3, colour_weight=30)
    model, _ = create_trainer(tmp_path).pretrain(model_config, config)
    batch = TrainingBatches(SCENES, model_config.input, AugmentConfig(), 4, 1, 1)[0]
    outputs = model.detector(batch.cloud)
    box_indices = batch.point_box.gather(1, outputs.memory_point[:, :16])
    max_channels = outputs.caption_features[..., :3].argmax(-1)
    assert (max_channels == box_indices)[box_indices >= 0].float().mean() > 0.8


def test_bfloat16_losses_on_cpu_approximate_float32_losses(monkeypatch):
    captions, losses = tiny.make_sentences(SCENES), {}
    monkeypatch.setattr("vote2cap.train.step.has_fast_bfloat16", lambda _: True)
    for precision in ("mixed", "float32"):
        torch.manual_seed(0)
        model = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
        config = StageConfig(1, 4, 1e-3, precision=precision)
        inputs = build_step_inputs(model, SCENES, captions)
        step_losses = TrainStep(SupervisedObjective(model), config)(inputs, 0.0)
        losses[precision] = {name: loss.item() for name, loss in step_losses.items()}
        scst = SelfCriticalObjective(model, CiderD(list(captions.values())), 3)
        assert TrainStep(scst, config)(inputs, 0.0)["total"].isfinite()
    assert losses["mixed"] != losses["float32"]
    assert losses["mixed"] == pytest.approx(losses["float32"], rel=0.05)


def build_edge_case_scenes():
    flat = tiny.make_scene(1)
    flat.boxes[:, 5] = 0
    return {
        "100 vertices": tiny.make_scene(0, points=100),
        "200 objects": tiny.make_scene(0, objects=200),
        "no object": tiny.make_scene(0, objects=0),
        "flat boxes": flat,
        "coincident points": replace(flat, xyz=np.zeros_like(flat.xyz)),
    }


@pytest.mark.parametrize("name", build_edge_case_scenes())
@pytest.mark.parametrize("has_captions", [True, False])
@pytest.mark.parametrize("variant", ["vote2cap-detr", "vote2cap-detr++"])
def test_edge_case_scenes_have_finite_losses(name, has_captions, variant):
    scenes = [build_edge_case_scenes()[name]]
    config = replace(tiny.CONFIG, detector=replace(tiny.CONFIG.detector, variant=variant))
    model = Vote2Cap(config, tiny.VOCABULARY)
    captions = tiny.make_sentences(scenes if has_captions else [])
    augment = AugmentConfig(crop_min_points=200)
    batch = TrainingBatches(scenes, config.input, augment, 1, 1, 0, captions, 8)[0]
    reward = CiderD(list((captions or tiny.make_sentences(SCENES)).values()))
    for objective in (SupervisedObjective(model), SelfCriticalObjective(model, reward, 3)):
        patches = model.detector.encoder.find_patches(batch.cloud)
        losses = TrainStep(objective, StageConfig(1, 1, 1e-3))((batch, patches), 0.0)
        assert losses["total"].isfinite()
    assert all(weight.isfinite().all() for weight in model.state_dict().values())


def test_predictions_do_not_depend_on_the_batch_size():
    model = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    single, batched = (predict_in_batches(model, SCENES, 0, Decoding(3), size) for size in (1, 3))
    for name, expected in single.items():
        np.testing.assert_allclose(batched[name].boxes, expected.boxes, atol=1e-5)
        assert batched[name].captions == expected.captions and any(expected.captions)
