"""Training with CUDA graphs must produce the same weight updates as eager and CPU training.

Each training mode runs through the real data loader, and its weight deltas are compared. Without a
GPU, faulty mocks of CudaGraphRunner verify that the comparison can fail.
"""

import os
import socket
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
import tiny
import torch
from conftest import SEED
from parity_vectors import load_parity_batch, write_checkpoint
from torch.utils._pytree import tree_map

from vote2cap import InputError
from vote2cap.data.batches import Batch, TrainingBatches
from vote2cap.model.checkpoints.conversion import import_checkpoint
from vote2cap.model.config import Decoding, ObjectsConfig, VoxelsConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.train.config import ComputeConfig, MleConfig, PretrainConfig, ScstConfig
from vote2cap.train.cuda_graphs import CudaGraphRunner
from vote2cap.train.muon import Muon, list_hidden_matrices
from vote2cap.train.objectives import SupervisedObjective
from vote2cap.train.step import TrainStep
from vote2cap.train.trainer import Trainer
from vote2cap.train.validation import Split, Validator
from vote2cap.utils import distributed as ranks

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
SCENES = [tiny.make_scene(seed) for seed in range(4)]
SPLIT = Split(SCENES, tiny.make_references(SCENES))
DETECTOR = replace(tiny.CONFIG.detector, dropout=0, head_dropout=0)
CAPTIONER = replace(tiny.CONFIG.captioner, dropout=0)
OBJECTS = replace(CAPTIONER, objects=ObjectsConfig(32, min_word_count=1, pointer=True))
PAPER = replace(tiny.CONFIG, detector=DETECTOR, captioner=CAPTIONER)
VOXELS = replace(
    PAPER,
    input=replace(PAPER.input, features=("colour", "height")),
    detector=replace(DETECTOR, voxels=VoxelsConfig(0.2, (16, 16, 16), (0, 1, 1), (1,), 8)),
    captioner=None,
)
# Weight decay would change the weights even with zero gradients.
SHORT_TRAINING = {"epochs": 4, "batch_size": 2, "learning_rate": 1e-4, "weight_decay": 0}
SHORT_TRAINING |= {"precision": "float32"}
MUON = SHORT_TRAINING | {"optimiser": "muon"}
SKIPPED_STEP = 4  # after graph capture
RELATIVE_TOLERANCE = 0.1  # of the norm of a weight delta


def run_mle(trainer, captioner):
    detector = tiny.to_stored_model(Vote2Cap(replace(PAPER, captioner=None)))
    config = MleConfig(**MUON, pretrained_learning_rate=3e-5)
    return trainer.train_mle(
        None if captioner.objects else detector, captioner, tiny.VOCABULARY, config
    )


def run_scst(trainer, config, **overrides):
    return trainer.train_scst(
        Vote2Cap(config, tiny.VOCABULARY), ScstConfig(**SHORT_TRAINING, **overrides)
    )


TRAININGS = {
    "adamw": lambda t: t.pretrain(PAPER, PretrainConfig(**SHORT_TRAINING)),
    "muon": lambda t: t.pretrain(PAPER, PretrainConfig(**MUON, matches_per_box=3, colour_weight=7)),
    "voxels": lambda t: t.pretrain(VOXELS, PretrainConfig(**MUON)),
    "mle": lambda t: run_mle(t, CAPTIONER),
    "scst by beams": lambda t: run_scst(t, PAPER, beams=3),
    "scst by samples": lambda t: run_scst(t, PAPER, samples=3),
    "objects mle": lambda t: run_mle(t, OBJECTS),
    "objects scst": lambda t: run_scst(t, replace(PAPER, captioner=OBJECTS), samples=3),
}


def run_eagerly(runner, *arguments):
    return runner._function(*arguments)


def compute_weight_deltas(training, device, run_step=CudaGraphRunner.__call__):
    """Train, and return the deltas of the hidden matrices and of all other weights.

    In the `muon` and `mle` trainings, the batch at SKIPPED_STEP has a non-finite loss.
    """
    snapshots, call_step, get_batch = [], TrainStep.__call__, TrainingBatches.__getitem__

    def snapshot_weights(module):
        hidden = set(list_hidden_matrices(module))
        groups = ([w for w in module.parameters() if (w in hidden) == k] for k in (True, False))
        return [torch.cat([w.detach().flatten() for w in group]).cpu() for group in groups]

    def record_step(train_step, *arguments):
        snapshots.append(snapshot_weights(train_step.objective.trainable_module))
        return call_step(train_step, *arguments)

    def get_nonfinite_batch(batches, index):
        batch = get_batch(batches, index)
        if index == SKIPPED_STEP and training in ("muon", "mle"):
            batch.cloud[..., 3:].fill_(torch.inf)
        return batch

    with (
        TemporaryDirectory() as output_directory,
        patch.object(TrainStep, "__call__", record_step),
        patch.object(CudaGraphRunner, "__call__", run_step),
        patch.object(TrainingBatches, "__getitem__", get_nonfinite_batch),
        patch.object(Validator, "compute_scores", lambda *_: {"C@0.5": 0.0, "Acc@0.5": 0.0}),
    ):
        torch.manual_seed(SEED)
        compute = ComputeConfig(device, loader_workers=2 if device == "cuda" else 0)
        trainer = Trainer(
            "test", SPLIT, SPLIT, Path(output_directory), SEED, compute, decoders=(Decoding(),)
        )
        TRAININGS[training](trainer)
    return [last - first for first, last in zip(snapshots[0], snapshots[-1])]


def assert_deltas_close(deltas, expected):
    for actual_delta, expected_delta in zip(deltas, expected):
        assert expected_delta.abs().max() > 1e-6, "weights did not change"
        error = (actual_delta - expected_delta).norm()
        assert error < RELATIVE_TOLERANCE * expected_delta.norm(), "weight deltas differ"


@requires_gpu
@pytest.mark.parametrize("training", TRAININGS)
def test_cuda_graph_weight_deltas_match_eager(training):
    replayed = compute_weight_deltas(training, "cuda")
    assert_deltas_close(replayed, compute_weight_deltas(training, "cuda", run_eagerly))
    if training not in ("scst by samples", "objects scst"):  # the RNG differs by device
        assert_deltas_close(replayed, compute_weight_deltas(training, "cpu"))


def run_worker(rank, port, output_directory):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank % torch.cuda.device_count()))
    if torch.cuda.device_count() == 1:  # NCCL lets only ranks with different host IDs share a GPU
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo")
    with ranks.init_process_group(torch.device("cuda")):
        deltas = [
            [
                compute_weight_deltas(training, "cuda", run_step)
                for run_step in (CudaGraphRunner.__call__, run_eagerly)
            ]
            for training in ("muon", "mle", "scst by beams")
        ]
    torch.save(deltas, output_directory / f"rank{rank}.pt")


@requires_gpu
def test_two_rank_cuda_graph_weight_deltas_match_eager(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torch.multiprocessing.spawn(run_worker, (port, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    for replayed, eager in first:
        assert_deltas_close(replayed, eager)


@pytest.fixture(scope="module")
def expected_deltas():
    return compute_weight_deltas("muon", "cpu")


@pytest.mark.parametrize("training", TRAININGS)
def test_weight_deltas_are_reproducible_on_cpu(training):
    assert_deltas_close(
        compute_weight_deltas(training, "cpu"), compute_weight_deltas(training, "cpu", run_eagerly)
    )


def run_with_stale_inputs(runner, *arguments):
    calls = vars(runner).setdefault("calls", [])
    calls.append(tree_map(torch.clone, arguments))
    return run_eagerly(runner, *calls[:2][-1])


def run_with_constant_learning_rate(runner, *arguments):
    runner._function.__self__._rate.fill_(SHORT_TRAINING["learning_rate"])
    return run_eagerly(runner, *arguments)


def run_without_muon(runner, *arguments):
    with patch.object(Muon, "_update_weights", lambda *_: None):
        return run_eagerly(runner, *arguments)


def run_without_step_skipping(runner, *arguments):
    with patch.object(torch.Tensor, "isfinite", lambda value: torch.ones_like(value, dtype=bool)):
        return run_eagerly(runner, *arguments)


@pytest.mark.parametrize(
    "faulty_runner",
    [
        run_with_stale_inputs,
        run_with_constant_learning_rate,
        run_without_muon,
        run_without_step_skipping,
    ],
)
def test_comparison_fails_for_a_faulty_graph_runner(expected_deltas, faulty_runner):
    with pytest.raises((AssertionError, InputError), match=r"weight deltas differ|non-finite loss"):
        assert_deltas_close(compute_weight_deltas("muon", "cpu", faulty_runner), expected_deltas)


def test_comparison_fails_if_weights_do_not_change():
    with patch.dict(SHORT_TRAINING, learning_rate=1e-30, final_learning_rate=0):
        deltas = compute_weight_deltas("adamw", "cpu")
    with pytest.raises(AssertionError, match="weights did not change"):
        assert_deltas_close(deltas, deltas)


@requires_gpu
def test_bfloat16_losses_approximate_float32(tmp_path):
    model = import_checkpoint(*write_checkpoint("pp_rgb", tmp_path)).cuda()
    batch = Batch(*(tensor.cuda() for tensor in load_parity_batch("pp_rgb")))
    losses = []
    for mixed in (True, False):
        with torch.autocast("cuda", torch.bfloat16, mixed):
            tensors = SupervisedObjective(model).compute_losses(batch, None)
        losses.append({name: loss.item() for name, loss in tensors.items()})
    print("bfloat16, float32:", *losses)
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
