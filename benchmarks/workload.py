"""Scenes, captions and training steps of ScanNet's and the paper's size, all synthetic."""

import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import torch

from vote2cap.data.batches import Batch, TrainingBatches
from vote2cap.data.config import AugmentConfig
from vote2cap.data.loader import load_batches
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects, Scene, compute_boxes_by_label
from vote2cap.inference.prediction import detect_objects, generate_captions
from vote2cap.metrics.cider import CiderD
from vote2cap.model.checkpoints.conversion import import_checkpoint
from vote2cap.model.config import Decoding, ModelConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.scanning import scan_room
from vote2cap.text.vocabulary import END, SPECIAL_TOKENS, Vocabulary
from vote2cap.train.config import StageConfig
from vote2cap.train.objectives import SupervisedObjective
from vote2cap.train.prefetch import prefetch_batches
from vote2cap.train.self_critical import SelfCriticalObjective
from vote2cap.train.step import TrainStep

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from parity_vectors import load_parity_batch, write_checkpoint

# ScanNet's and ScanRefer's averages for a scene.
BOXES, CAPTIONED, CAPTIONS, WORDS = 32, 14, 5, 20
VOCABULARY = Vocabulary([*SPECIAL_TOKENS, *(f"w{number}" for number in range(4, 3433))])
BATCH_SIZES = {"pretrain": 8, "mle": 8, "scst": 2}


def make_scene(seed: int, points: int = 50_000, scale: float = 1.0) -> Scene:
    """Sample points uniformly on a generated room, whose furniture's parts are the objects."""
    rng = np.random.default_rng(seed)
    surface, _ = scan_room(generate_room(rng), rng)
    corners = surface.xyz[surface.triangles] * (scale, scale, 1)
    normal = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    area = np.linalg.norm(normal, axis=1)
    face = rng.choice(len(area), points, p=area / area.sum())
    xyz = np.einsum("nc,ncd->nd", rng.dirichlet([1] * 3, points), corners[face]).astype("f4")
    vertex = surface.triangles[face, 0]
    _, part = np.unique(surface.segment[vertex], return_inverse=True)
    count = min(BOXES, int(part.max()))
    point_box = np.where(part < count, part, -1).astype("i4")
    nyu40 = rng.integers(3, 21, count)
    objects = Objects.from_nyu40(
        compute_boxes_by_label(xyz, point_box, count), np.arange(count), nyu40
    )
    unit = (normal / area[:, None])[face].astype("f4")
    return Scene(
        f"room{seed}", xyz, surface.rgb[vertex], unit, unit, vertex, point_box, np.eye(4), objects
    )


def make_sentences(
    scenes: list[Scene], objects: int = CAPTIONED
) -> dict[tuple[str, int], list[list[int]]]:
    """Return random captions whose word frequencies follow Zipf's law, as in real captions."""
    rng = np.random.default_rng(0)

    def sample_sentence() -> list[int]:
        words = rng.zipf(1.3, rng.integers(WORDS // 2, WORDS * 3 // 2)) % (len(VOCABULARY) - 4)
        return [*(words + 4).tolist(), END]

    return {
        (scene.name, box): [sample_sentence() for _ in range(CAPTIONS)]
        for scene in scenes
        for box in range(objects)
    }


def make_batches(
    stage: str, scenes: list[Scene], config: ModelConfig, gpu: bool
) -> TrainingBatches:
    crop = len(scenes[0].xyz) * 3 // 5 if stage == "pretrain" else 0
    return TrainingBatches(
        scenes, config.input, AugmentConfig(crop_min_points=crop), BATCH_SIZES[stage], 1000, 0,
        {} if stage == "pretrain" else make_sentences(scenes),
        max_words=32, max_captions=32 if stage == "scst" else None, fixed_shapes=gpu,
    )  # fmt: skip


def load_parity_model(directory: Path) -> Vote2Cap:
    """Return an untrained model that, like a trained one, detects about 30 objects in a room."""
    return import_checkpoint(*write_checkpoint("pp_rgb", directory))


def load_parity_clouds(points: int) -> torch.Tensor:
    """Return the two parity clouds [2, points, 10], with their points repeated or truncated."""
    clouds = load_parity_batch("pp_rgb").cloud
    return clouds[:, torch.arange(points) % clouds.shape[1]]


def make_train_step(
    stage: str, batches: TrainingBatches, config: ModelConfig, device: torch.device, precision: str
) -> TrainStep:
    torch.manual_seed(0)
    config = replace(config, captioner=None) if stage == "pretrain" else config
    model = Vote2Cap(config, VOCABULARY).to(device)
    reward = CiderD(list(batches.sentences.values())) if stage == "scst" else None
    objective = (
        SelfCriticalObjective(model, reward, beams=5) if reward else SupervisedObjective(model)
    )
    rate = 1e-6 if reward else 1e-4
    recipe = StageConfig(1, batches.batch_size, rate, precision=precision)
    return TrainStep(objective, recipe)


def iterate_training_steps(
    train_step: TrainStep, batches: list[Batch]
) -> Iterator[dict[str, torch.Tensor]]:
    """Yield each step's losses, from a batch on the host to new weights, without end."""
    if train_step.device.type == "cuda":
        batches = [Batch(*(tensor.pin_memory() for tensor in batch)) for batch in batches]
    for inputs in prefetch_batches(cycle(batches), train_step.objective.model, train_step.device):
        yield train_step(inputs, 0.0)


def measure_seconds(
    work: Callable[[], object], runs: int = 3, calls: int = 1, warm_up: int = 1
) -> float:
    """Return the median time of a call, over `runs` runs of `calls` calls."""

    def time_calls(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    time_calls(warm_up)
    return median(time_calls(calls) / calls for _ in range(runs))


def describe_clouds(model: Vote2Cap, clouds: torch.Tensor) -> list[Proposals]:
    """Detect and caption objects with the paper's five beams."""
    return generate_captions(model, detect_objects(model, clouds), Decoding())


def iterate_loaded_steps(
    train_step: TrainStep, batches: TrainingBatches
) -> Generator[dict, None, None]:
    """Yield each step's losses, with batches from the paper preset's 8 workers."""
    with closing(load_batches(batches, 0, 8, train_step.device)) as loaded:
        for inputs in prefetch_batches(loaded, train_step.objective.model, train_step.device):
            yield train_step(inputs, 0.0)
