"""Distributed training, SIGTERM handling and ENet's resume. The first two spawn subprocesses."""

import os
import signal
from dataclasses import replace

import pytest
import tiny
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from vote2cap.data.batches import TrainingBatches
from vote2cap.data.config import AugmentConfig
from vote2cap.metrics.cider import CiderD
from vote2cap.model.config import Decoding
from vote2cap.model.network import Vote2Cap
from vote2cap.multiview.config import EnetConfig
from vote2cap.train import validation
from vote2cap.train.config import ComputeConfig, PretrainConfig, StageConfig
from vote2cap.train.enet import LabelledFrames, train_enet
from vote2cap.train.objectives import SupervisedObjective
from vote2cap.train.self_critical import SelfCriticalObjective
from vote2cap.train.step import TrainStep
from vote2cap.train.trainer import Trainer
from vote2cap.utils.distributed import get_rank, get_world_size

SCENES = [tiny.make_scene(seed, objects) for seed, objects in enumerate([0, 0, 3, 5, 2])]
BATCH_CASES = {"even": [0, 2, 3, 4], "one rank without objects": [0, 2, 1, 3], "uneven": [2, 3, 4]}


def compute_gradients(scenes, use_scst):
    """Return the gradients of one step in evaluation mode: running statistics and no dropout."""
    torch.manual_seed(0)
    model, captions = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY), tiny.make_sentences(scenes)
    batches = TrainingBatches(
        scenes, tiny.CONFIG.input, AugmentConfig(), len(scenes), 1, 0, captions, 8,
        max_captions=5 if use_scst else None, rank_slice=slice(get_rank(), None, get_world_size()),
    )  # fmt: skip
    batches.get_scene_epochs = lambda _: [(scene, 0) for scene in scenes]
    objective = SupervisedObjective(model, colour_weight=1)
    if use_scst:
        objective = SelfCriticalObjective(model, CiderD(list(captions.values())), 3)
    objective.training_mode, gradients = False, {}
    train_step = TrainStep(objective, StageConfig(1, 4, 1e-3, precision="float32"))

    def record_gradients(_):
        gradients.update({n: w.grad for n, w in objective.trainable_module.named_parameters()})

    train_step.optimisers[0].step = record_gradients
    train_step((batches[0], model.detector.encoder.find_patches(batches[0].cloud)), 0.0)
    return gradients


def compute_gradients_for_all_cases():
    return {
        (name, use_scst): compute_gradients([SCENES[index] for index in indices], use_scst)
        for name, indices in BATCH_CASES.items()
        for use_scst in (False, True)
    }


def create_trainer(directory, worker_count=0):
    split, compute = validation.Split(SCENES, {}), ComputeConfig("cpu", "builtin", worker_count)
    return Trainer("test", split, split, directory, 0, compute)


def run_worker(rank, directory):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{directory}/rendezvous", world_size=2, rank=rank)
    results = {"gradients": compute_gradients_for_all_cases(), "validated_scenes": []}
    predict_in_batches = validation.predict_in_batches

    def predict_and_record_scenes(model, scenes, *arguments):
        results["validated_scenes"] += [scene.name for scene in scenes]
        return predict_in_batches(model, scenes, *arguments)

    validation.predict_in_batches = predict_and_record_scenes
    model, history = create_trainer(directory).pretrain(tiny.CONFIG, PretrainConfig(8, 4, 1e-2))
    results |= {"weights": model.state_dict(), "curves": history.curves}
    torch.save(results, directory / f"rank{rank}.pt")


def test_two_ranks_match_a_single_process(tmp_path):
    mp.spawn(run_worker, (tmp_path,), nprocs=2)
    rank0, rank1 = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    expected = compute_gradients_for_all_cases()
    assert all(sum(g.abs().sum() for g in case.values()) > 0.01 for case in expected.values())
    torch.testing.assert_close(rank0["gradients"], expected, atol=1e-6, rtol=1e-3)
    expected_scenes = 2 * [scene.name for scene in SCENES]  # at step 0 and at the last step
    assert sorted(rank0["validated_scenes"] + rank1["validated_scenes"]) == sorted(expected_scenes)
    torch.testing.assert_close(rank0["weights"], rank1["weights"], atol=0, rtol=0)
    model = Vote2Cap(replace(tiny.CONFIG, captioner=None))
    model.load_state_dict(rank0["weights"])
    validator = validation.Validator(model, create_trainer(tmp_path).val_split, 0, 8)
    scores = validator.compute_scores(Decoding())
    assert rank0["curves"] == rank1["curves"]
    assert rank0["curves"][10]["validation/mAP@0.25"] == pytest.approx(scores["mAP@0.25"])


def run_pretraining(directory, worker_count=0):
    return create_trainer(directory, worker_count).pretrain(tiny.CONFIG, PretrainConfig(4, 2, 1e-2))


def train_until_sigterm(_, directory):
    run_step = TrainStep.__call__

    def send_sigterm_in_third_step(train_step, inputs, progress):
        if progress == 0.2:
            os.killpg(0, signal.SIGTERM)  # like Slurm, signal the data loader's workers too
        return run_step(train_step, inputs, progress)

    os.setsid()
    mp.set_start_method("forkserver", force=True)  # Python 3.14's default
    TrainStep.__call__ = send_sigterm_in_third_step
    run_pretraining(directory, worker_count=1)


def test_sigterm_saves_a_checkpoint_after_the_current_step(tmp_path):
    with pytest.raises(mp.ProcessExitedException, match="SIGTERM"):
        mp.spawn(train_until_sigterm, (tmp_path / "resumed",))
    assert torch.load(tmp_path / "resumed/last.pt")["history"]["step"] == 3
    model, history = run_pretraining(tmp_path / "resumed")
    expected_model, expected_history = run_pretraining(tmp_path / "reference")
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), atol=0, rtol=0)
    assert history.curves == expected_history.curves


def test_resumed_enet_training_equals_uninterrupted_training(tmp_path, monkeypatch):
    run_step = TrainStep.__call__
    images, labels = torch.randint(256, (4, 32, 32, 3)).byte(), torch.randint(41, (4, 4, 4))
    frames, compute = LabelledFrames(images, labels), ComputeConfig("cpu", checkpoint_minutes=0)

    def fail_in_third_step(train_step, inputs, progress):
        assert progress < 0.5
        return run_step(train_step, inputs, progress)

    def train_weights(name):
        enet, _ = train_enet(frames, frames, EnetConfig(4, 3, 2), tmp_path / name, compute)
        return enet.state_dict()

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(TrainStep, "__call__", fail_in_third_step)
        train_weights("resumed")
    assert torch.load(tmp_path / "resumed/last.pt")["history"]["step"] == 2
    torch.testing.assert_close(train_weights("resumed"), train_weights("reference"), atol=0, rtol=0)
