"""Batch sources for the training loop: point clouds, or objects for the object captioner."""

from collections.abc import Generator, Sequence
from functools import partial

import torch

from vote2cap.data.batches import TrainingBatches
from vote2cap.data.loader import load_batches
from vote2cap.data.sampler import BatchSampler, CaptionTokenIds
from vote2cap.data.scene import Scene
from vote2cap.model.network import Vote2Cap
from vote2cap.model.objects.captioner import ObjectCaptioner
from vote2cap.train.config import MleConfig, ScstConfig, StageConfig
from vote2cap.train.loop import BatchSource
from vote2cap.train.objects.batches import ObjectBatch, ObjectBatches
from vote2cap.train.objects.scenes import ObjectScenes
from vote2cap.train.prefetch import prefetch_batches
from vote2cap.utils.distributed import get_rank, get_world_size


def build_point_batch_source(
    model: Vote2Cap,
    scenes: Sequence[Scene],
    captions: CaptionTokenIds,
    config: StageConfig,
    seed: int,
    worker_count: int,
) -> BatchSource:
    """Return a source of this rank's `(Batch, patches)` inputs, on the model's device."""
    device = model.device
    batches = TrainingBatches(
        scenes,
        model.config.input,
        config.augment,
        config.batch_size,
        config.epochs,
        seed,
        captions,
        max_words=model.config.captioner.max_words if model.config.captioner else 1,
        max_captions=config.max_objects if isinstance(config, ScstConfig) else None,
        one_sentence=isinstance(config, MleConfig | ScstConfig) and not config.set_to_set,
        fixed_shapes=device.type == "cuda",
        rank_slice=slice(get_rank(), None, get_world_size()),
    )
    worker_count = min(worker_count, torch.get_num_threads())  # at most this job's CPU count

    def iterate_inputs(first_step: int) -> Generator[tuple, None, None]:
        loaded = load_batches(batches, first_step, worker_count, device)
        return prefetch_batches(loaded, model, device)

    return BatchSource(len(batches), iterate_inputs, partial(_get_scene_names, batches))


def build_object_batch_source(
    captioner: ObjectCaptioner,
    object_scenes: ObjectScenes,
    scenes: Sequence[Scene],
    captions: CaptionTokenIds,
    config: StageConfig,
    seed: int,
) -> BatchSource:
    """Return a source of this rank's `(ObjectBatch,)` inputs, from the scenes with captions."""
    captioned_scenes = {scene for scene, _ in captions}
    batches = ObjectBatches(
        [scene for scene in scenes if scene.name in captioned_scenes],
        captioner,
        *object_scenes,
        config.augment,
        config.batch_size,
        config.epochs,
        seed,
        captions,
        max_objects=config.max_objects if isinstance(config, ScstConfig) else None,
        rank_slice=slice(get_rank(), None, get_world_size()),
    )

    def iterate_inputs(first_step: int) -> Generator[tuple[ObjectBatch], None, None]:
        yield from ((batches[step],) for step in range(first_step, len(batches)))

    return BatchSource(len(batches), iterate_inputs, partial(_get_scene_names, batches))


def _get_scene_names(sampler: BatchSampler, step: int) -> list[str]:
    return [scene.name for scene, _ in sampler.get_scene_epochs(step)]
