"""What `run.py` measures. Each function returns the seconds for one unit of work, and facts."""

import subprocess
import sys
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from time import process_time

import numpy as np
import torch
import workload
from inference_measures import INFERENCE_MEASURES
from workload import (
    describe_clouds,
    iterate_training_steps,
    make_batches,
    make_scene,
    make_train_step,
    measure_seconds,
)

from vote2cap.data.batches import TrainingBatches
from vote2cap.data.config import InputConfig
from vote2cap.data.loader import load_batches
from vote2cap.data.proposals import Proposals
from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.data.store import write_multiview, write_scene
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.datasets.scenes import prepare_scene
from vote2cap.inference.api import Model
from vote2cap.metrics.cider import CiderD
from vote2cap.metrics.detection import compute_detection_scores
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.protocols import evaluate_protocols
from vote2cap.model.checkpoints.metadata import BUILT_IN_DIRECTORY
from vote2cap.model.checkpoints.storage import read_model
from vote2cap.multiview.enet import ENet
from vote2cap.multiview.features import compute_multiview_features, project_to_pixels
from vote2cap.multiview.frames import FrameReader
from vote2cap.ops.points import sample_farthest_points
from vote2cap.ops.projection import pool_pixel_features
from vote2cap.pipeline.params import read_params
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.furniture import FURNITURE_TYPES
from vote2cap.synthetic.simple.raw_files import write_scan
from vote2cap.synthetic.simple.rendering import write_sens
from vote2cap.train.step import TrainStep
from vote2cap.train.voxel_objective import VoxelDetectionObjective

REPOSITORY = Path(__file__).parents[1]
LABELS = LabelMap(
    Path(), {"wall": "1", "floor": "2"} | {n: str(k.nyu40) for n, k in FURNITURE_TYPES.items()}
)


@dataclass(frozen=True)
class Setup:
    device: torch.device
    directory: Path
    points: int
    scale: float  # of the rooms' sides: larger rooms are sparser
    vertices: int
    frames: int

    def make_scenes(self, number: int = 8):
        return [make_scene(seed, self.points * 5 // 4, self.scale) for seed in range(number)]

    @property
    def config(self):
        return workload.ModelConfig(InputConfig(self.points))

    def make_batches(self, stage: str):
        return make_batches(stage, self.make_scenes(), self.config, self.device.type == "cuda")

    def write_raw_scan(self) -> Path:
        rng = np.random.default_rng(0)
        write_scan(
            generate_room(rng), self.directory / "room", rng, (self.vertices / 12_000) ** 0.5
        )
        return self.directory / "room"


def measure_matrix_product(setup: Setup):
    """Time a 2048 x 2048 float32 product, which shows the machine's peak rate."""
    matrix = torch.randn(2048, 2048, device=setup.device)
    time = measure_seconds(partial(torch.mm, matrix, matrix), runs=9)
    return time, {"GFLOP/s": 2 * 2048**3 / time / 1e9}


def _measure_step(stage: str, setup: Setup):
    batches = setup.make_batches(stage)
    train_step = make_train_step(stage, batches, setup.config, setup.device, "mixed")
    step = partial(
        next, iterate_training_steps(train_step, [batches[number] for number in range(4)])
    )
    repeats = {"calls": 20, "warm_up": 12} if setup.device.type == "cuda" else {}
    return measure_seconds(step, **repeats), {}


def measure_pretraining_step(setup: Setup):
    return _measure_step("pretrain", setup)


def measure_mle_step(setup: Setup):
    return _measure_step("mle", setup)


def measure_scst_step(setup: Setup):
    return _measure_step("scst", setup)


def measure_shared_cores(setup: Setup):
    """Time a step of the demo's detector beside one busy process for each two cores."""
    params, scenes = read_params(REPOSITORY / "params.yaml"), setup.make_scenes()
    config = replace(params.model, input=InputConfig(params.input.points))
    batches = replace(make_batches("pretrain", scenes, config, gpu=False), batch_size=4)
    train_step = make_train_step("pretrain", batches, config, torch.device("cpu"), "float32")
    step = partial(next, iterate_training_steps(train_step, [batches[0]]))
    free = measure_seconds(step, runs=9, calls=5, warm_up=10)
    with ExitStack() as processes:
        for _ in range(max(torch.get_num_threads() // 2, 1)):
            busy = processes.enter_context(
                subprocess.Popen([sys.executable, "-c", "while True: pass"])
            )
            processes.callback(busy.kill)
        shared = measure_seconds(step, runs=9, calls=5)
    return shared, {"times that on free cores": shared / free}


def measure_fine_tuning_step(setup: Setup):
    """Time a step of the built-in model's detector, with the rooms preset's batch."""
    recipe, scenes = read_params(REPOSITORY / "presets/rooms.yaml").pretrain, setup.make_scenes()
    model = read_model(BUILT_IN_DIRECTORY).to(setup.device)
    model.captioner = None
    batches = TrainingBatches(scenes, model.config.input, recipe.augment, recipe.batch_size, 9, 0)
    train_step = TrainStep(VoxelDetectionObjective(model), recipe)
    step = partial(
        next, iterate_training_steps(train_step, [batches[number] for number in range(4)])
    )
    return measure_seconds(step, calls=4, warm_up=4), {"scenes": recipe.batch_size}


def measure_describing(setup: Setup):
    """Time one scene with 5 beams, by the parity weights, whose captions have all 32 words."""
    model = Model(workload.load_parity_model(setup.directory), setup.device)
    clouds = workload.load_parity_clouds(setup.points)

    def count_objects():
        return sum(len(model.describe_cloud(cloud)) for cloud in clouds)

    return measure_seconds(count_objects, runs=5) / 2, {"objects": count_objects() / 2}


def measure_describing_a_hall(setup: Setup):
    """Time `describe` on a cloud of 5 million points, with 16 rooms side by side."""
    rooms = [make_scene(seed, 5_000_000 // 16) for seed in range(16)]
    xyz = np.concatenate([s.xyz + 7 * np.array([n // 4, n % 4, 0]) for n, s in enumerate(rooms)])
    np.save(
        setup.directory / "hall.npy",
        np.c_[xyz, np.concatenate([s.rgb for s in rooms])].astype("f4"),
    )
    del rooms, xyz
    model = Model(workload.load_parity_model(setup.directory), setup.device)
    return measure_seconds(
        partial(model.describe, setup.directory / "hall.npy"), runs=1, warm_up=0
    ), {}


def measure_validation(setup: Setup):
    """Estimate the time for ScanRefer's 141 scenes from one batch of 8 rooms."""
    model = workload.load_parity_model(setup.directory).to(setup.device)
    clouds = workload.load_parity_clouds(setup.points).to(setup.device).repeat(4, 1, 1)
    return measure_seconds(partial(describe_clouds, model, clouds), runs=1) * 141 / 8, {}


def measure_sampling(setup: Setup):
    """Time farthest point sampling of 2,048 points for each of 8 scenes."""
    xyz = setup.make_batches("mle")[0].cloud[..., :3].contiguous().to(setup.device)
    return measure_seconds(partial(sample_farthest_points, xyz, 2048), runs=9), {}


def measure_reward(setup: Setup):
    """Time CIDEr-D of an SCST step's 192 sentences, against a corpus of ScanRefer's size."""
    corpus = list(workload.make_sentences(setup.make_scenes(1), objects=7400).values())
    words = np.array([(group[0] + [3] * 32)[:32] for group in corpus[:192]])
    arguments = words, (words == 3).argmax(1) + 1, np.arange(32).repeat(6)
    return measure_seconds(partial(CiderD(corpus).score_candidates, *arguments), runs=9), {}


def _measure_loading(setup: Setup, features: tuple[str, ...]):
    multiview = np.random.default_rng(0).random((setup.points * 5 // 4, 128)).astype(np.float16)
    scenes = [replace(scene, multiview=multiview) for scene in setup.make_scenes()]
    config = workload.ModelConfig(InputConfig(setup.points, features))
    batches, steps = make_batches("pretrain", scenes, config, gpu=True), count()
    loaded = load_batches(batches, 0, 1, setup.device)
    for _ in range(2):  # the first round warms up
        start = process_time()
        deque(islice(loaded, 20), 0)
    # However many workers there are, the training process must do this much.
    facts = {"CPU ms in the training process": 50 * (process_time() - start)}
    loaded.close()
    return measure_seconds(lambda: batches[next(steps)], runs=9), facts


def measure_loading(setup: Setup):
    """Time one worker's loading of a pretraining batch."""
    return _measure_loading(setup, ("colour", "normal", "height"))


def measure_loading_multiview(setup: Setup):
    return _measure_loading(setup, ("normal", "multiview", "height"))


def measure_preparing(setup: Setup):
    """Time the conversion of a raw scan to its store."""
    directory = setup.write_raw_scan()
    time = measure_seconds(
        lambda: write_scene(prepare_scene(directory, LABELS), setup.directory / "z"), runs=9
    )
    return time, {"MB of mesh": ScanFiles.from_directory(directory).mesh.stat().st_size / 1e6}


def _create_frames(setup: Setup):
    directory, stream = setup.write_raw_scan(), setup.directory / "room.sens"
    write_sens(stream, read_scan(directory, LABELS), setup.frames, np.random.default_rng(0))
    return prepare_scene(directory, LABELS, max_points=setup.vertices), FrameReader(stream, step=1)


def measure_projection(setup: Setup):
    """Time the projection and pooling of one frame."""
    scene, frames = _create_frames(setup)
    group, columns = (
        list(islice(frames, 32)),
        torch.tensor(scene.xyz.T).contiguous().to(setup.device),
    )
    best, features = columns.new_zeros(len(scene.xyz), 128), columns.new_ones(len(group), 1312, 128)
    time = measure_seconds(
        lambda: pool_pixel_features(
            best, project_to_pixels(columns, scene.alignment, group), features
        )
    )
    return time / len(group), {"points": len(scene.xyz)}


def measure_multiview(setup: Setup):
    """Time the whole stage for each frame: decoding, ENet, projection and saving."""
    (scene, frames), enet = _create_frames(setup), ENet().fuse_for_inference(setup.device)
    compute_multiview_features(scene, islice(frames, 32), enet)

    def run_stage():
        write_multiview(
            compute_multiview_features(scene, frames, enet), scene, setup.directory / "z"
        )

    time = measure_seconds(run_stage, runs=1, warm_up=0) / setup.frames
    return time, {"frames/s": 1 / time, "points": len(scene.xyz)}


def measure_scoring(setup: Setup):
    """Time detection and both protocols on 9,508 references, including Java's start-up."""
    scenes = [replace(s, name=f"s{n}") for n, s in zip(range(141), cycle(setup.make_scenes()))]
    groups = iter(workload.make_sentences(scenes[:1], objects=2 * 2068).values())
    words = workload.VOCABULARY.decode
    references = {
        (scenes[n % 141].name, n // 141): [words(s).split() for s in next(groups)][: 4 + (n < 1236)]
        for n in range(2068)
    }
    predictions = {}
    for scene in scenes:
        captions = [words(next(groups)[0]) if n < 14 else "" for n in range(len(scene.boxes))]
        predictions[scene.name] = Proposals(
            scene.boxes + 0.02,
            np.eye(19)[scene.objects.classes],
            captions,
            scene.objects.class_names,
        )
    ground_truth = {scene.name: scene.objects for scene in scenes}

    def compute_scores():
        meteor = Meteor()
        return evaluate_protocols(
            predictions, ground_truth, references, meteor
        ), compute_detection_scores(predictions, ground_truth)

    return measure_seconds(compute_scores, runs=1, warm_up=0), {}


def measure_start_up(setup: Setup):
    """Time `vote2cap --help`."""
    command = [sys.executable, "-m", "vote2cap", "--help"]
    return measure_seconds(
        partial(subprocess.run, command, capture_output=True, check=True), runs=9
    ), {}


MEASURES = {
    measure.__name__.removeprefix("measure_"): measure
    for measure in (
        *(
            measure_matrix_product,
            measure_pretraining_step,
            measure_mle_step,
            measure_scst_step,
            measure_describing,
            measure_describing_a_hall,
        ),
        *(measure_validation, measure_sampling),
        *(
            measure_reward,
            measure_loading,
            measure_loading_multiview,
            measure_preparing,
            measure_projection,
            measure_multiview,
            measure_scoring,
            measure_start_up,
        ),
        *(measure_shared_cores, measure_fine_tuning_step, *INFERENCE_MEASURES),
    )
}
