"""ENet training for semantic segmentation, with labels projected from the annotated meshes."""

import math
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vote2cap.data.scan import Scan
from vote2cap.data.scene import create_scene_rng
from vote2cap.errors import InputError
from vote2cap.multiview.config import EnetConfig
from vote2cap.multiview.enet import LABEL_COUNT, Bottleneck, ENet
from vote2cap.multiview.features import project_to_pixels
from vote2cap.multiview.frames import Frame, FrameReader
from vote2cap.train.config import ComputeConfig, StageConfig
from vote2cap.train.evaluation import set_up_device
from vote2cap.train.loop import BatchSource, History, TrainingRun
from vote2cap.train.objectives import Objective
from vote2cap.train.step import TrainStep
from vote2cap.utils.progress import track_progress

_VALIDATE_EVERY, _MAX_GRADIENT_NORM = 5000, 10.0


class LabelledFrames(NamedTuple):
    images: Tensor  # uint8 [F, 256, 328, 3]
    labels: Tensor  # uint8 [F, 32, 41], NYU40 ids; 0 where no annotated vertex is visible


def project_labels(scan: Scan, frame: Frame) -> np.ndarray:
    """Return the most frequent NYU40 id among the vertices visible in each pixel of `frame`."""
    coordinates = torch.from_numpy(np.ascontiguousarray(scan.xyz.T))
    pixel_indices = project_to_pixels(coordinates, scan.alignment, [frame])[0].numpy()
    valid_mask = (pixel_indices >= 0) & (scan.vertex_nyu40 > 0)
    bins = pixel_indices[valid_mask] * LABEL_COUNT + scan.vertex_nyu40[valid_mask]
    counts = np.bincount(bins, minlength=frame.depth.size * LABEL_COUNT)
    return counts.reshape(*frame.depth.shape, LABEL_COUNT).argmax(-1).astype(np.uint8)


def sample_labelled_frames(
    scenes: Sequence[str],
    read_scene: Callable[[str], tuple[Scan, FrameReader]],
    frame_count: int,
    seed: int,
) -> LabelledFrames:
    """Sample and label up to `frame_count` frames, divided equally among the scenes."""
    rng = create_scene_rng("enet", seed, "")
    frames_per_scene = math.ceil(frame_count / len(scenes))
    selected_scenes = rng.permutation(scenes)[: math.ceil(frame_count / frames_per_scene)].tolist()
    images: list[np.ndarray] = []
    labels = []
    for name in track_progress(selected_scenes, "Labelling frames"):
        scan, frames = read_scene(name)
        reservoir: list[Frame] = []
        for index, frame in enumerate(filter(None, frames)):
            if index < frames_per_scene:
                reservoir.append(frame)
            elif (slot := rng.integers(index + 1)) < frames_per_scene:
                reservoir[slot] = frame
        for frame in islice(reservoir, frame_count - len(images)):
            frame_labels = project_labels(scan, frame)
            if frame_labels.any():
                images.append(frame.colour)
                labels.append(frame_labels)
    if not images:
        raise InputError(
            "no annotated vertex is visible in any sampled frame; "
            "check the camera poses and raw.intrinsics"
        )
    return LabelledFrames(torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(labels)))


class SegmentationObjective(Objective):
    def __init__(self, enet: ENet, labels: Tensor) -> None:
        self.enet = enet
        self.model = enet
        self.trainable_module = enet
        # The ENet paper's class weights, which keep wall and floor pixels from dominating the loss.
        counts = labels.flatten().bincount(minlength=LABEL_COUNT)
        self._class_weights = (1 / (1.02 + counts / counts[1:].sum()).log()).to(enet.mean.device)

    def prepare_inputs(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(tensor.to(self._class_weights.device) for tensor in inputs)

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        images, labels = prepared
        logits = self.enet.classifier(self.enet(images)).flatten(0, 2)
        targets = labels.flatten().long()
        return {"label": F.cross_entropy(logits, targets, self._class_weights, ignore_index=0)}


def train_enet(
    train_frames: LabelledFrames,
    val_frames: LabelledFrames,
    config: EnetConfig,
    directory: Path,
    compute: ComputeConfig,
) -> tuple[ENet, History]:
    """Train ENet on `train_frames`, resuming from `directory`; return the model and its history."""
    torch.manual_seed(config.seed)
    enet = ENet().to(set_up_device(compute), memory_format=torch.channels_last)  # type: ignore[call-overload]
    for block in enet.blocks:  # a small initial residual scale speeds up so deep a network
        assert isinstance(block, Bottleneck)
        nn.init.constant_(block.get_parameter(f"branch.{len(block.branch) - 1}.weight"), 0.1)

    def iterate_inputs(first_step: int) -> Generator[tuple[Tensor, ...], None, None]:
        for step in range(first_step, config.steps):
            rng = create_scene_rng("enet batch", config.seed, "", step)
            indices = rng.integers(len(train_frames.images), size=config.batch_size)
            images, labels = (tensor[torch.from_numpy(indices)] for tensor in train_frames)
            yield (images.flip(2), labels.flip(2)) if step % 2 else (images, labels)

    stage_config = StageConfig.from_step_schedule(
        config.batch_size, config.learning_rate, validate_every=min(config.steps, _VALIDATE_EVERY),
        weight_decay=0.01, max_gradient_norm=_MAX_GRADIENT_NORM, precision="float32",
    )  # fmt: skip
    run = TrainingRun(
        "enet",
        TrainStep(SegmentationObjective(enet, train_frames.labels), stage_config),
        BatchSource(config.steps, iterate_inputs, lambda _: ["the sampled frames"]),
        lambda: {"pixel accuracy": compute_pixel_accuracy(enet.eval(), val_frames)},
        directory,
        config.seed,
        compute.checkpoint_minutes,
    )
    return enet, run.train()


@torch.no_grad()
def compute_pixel_accuracy(enet: ENet, frames: LabelledFrames) -> float:
    """Return the accuracy over the labelled pixels, in percent."""
    chunks = (chunk.to(enet.mean.device) for chunk in frames.images.split(4))
    predictions = torch.cat([enet.classifier(enet(chunk)).argmax(-1).cpu() for chunk in chunks])
    return 100 * float((predictions == frames.labels)[frames.labels > 0].double().mean())
