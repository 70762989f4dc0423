"""Selection of the objective and the training data for a model's detector and captioner family."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vote2cap.data.sampler import CaptionTokenIds
from vote2cap.data.scene import Scene
from vote2cap.metrics.cider import CiderD
from vote2cap.model.network import Vote2Cap
from vote2cap.model.objects.captioner import ObjectCaptioner
from vote2cap.model.voxel.detector import VoxelDetector
from vote2cap.train.batch_sources import build_object_batch_source, build_point_batch_source
from vote2cap.train.config import (
    CAPTION_WEIGHT,
    ComputeConfig,
    MleConfig,
    ScstConfig,
    StageConfig,
    SupervisedConfig,
)
from vote2cap.train.loop import BatchSource
from vote2cap.train.objectives import Objective, SupervisedObjective
from vote2cap.train.objects.objectives import ObjectLikelihoodObjective, ObjectSelfCriticalObjective
from vote2cap.train.objects.scenes import ObjectScenes
from vote2cap.train.self_critical import SelfCriticalObjective
from vote2cap.train.validation import Split
from vote2cap.train.voxel_objective import VoxelDetectionObjective


def build_supervised_objective(
    model: Vote2Cap, config: SupervisedConfig, code_directory: Path | None
) -> Objective:
    """Return the pretraining objective, or the MLE objective if `model` has a captioner."""
    if isinstance(model.captioner, ObjectCaptioner):
        return ObjectLikelihoodObjective(model)
    if isinstance(model.detector, VoxelDetector):
        return VoxelDetectionObjective(model)
    caption_weight = config.caption_weight if isinstance(config, MleConfig) else CAPTION_WEIGHT
    loss_spec = config.added_loss
    added_loss = loss_spec.instantiate(code_directory or Path()) if loss_spec else None
    return SupervisedObjective(
        model, caption_weight, config.colour_weight, config.matches_per_box, added_loss
    )


def build_scst_objective(model: Vote2Cap, reward: CiderD, config: ScstConfig) -> Objective:
    if isinstance(model.captioner, ObjectCaptioner):
        return ObjectSelfCriticalObjective(model, reward, config.beams, config.samples)
    return SelfCriticalObjective(model, reward, config.beams, config.samples)


def fit_corpus_statistics(
    model: Vote2Cap, scenes: Iterable[tuple[Sequence[str], Sequence[Sequence[str]]]]
) -> None:
    """Set the captioner's buffers that depend on each training scene's (labels, captions)."""
    if isinstance(model.captioner, ObjectCaptioner):
        model.captioner.fit_category_mask(scenes)


def build_training_data(
    model: Vote2Cap,
    scenes: Sequence[Scene],
    val_split: Split,
    captions: CaptionTokenIds,
    config: StageConfig,
    compute: ComputeConfig,
    seed: int,
) -> tuple[BatchSource, Split]:
    """Return the batch source for `scenes`, and `val_split` in the form that `model` takes."""
    if not isinstance(model.captioner, ObjectCaptioner):
        worker_count = compute.loader_workers
        source = build_point_batch_source(model, scenes, captions, config, seed, worker_count)
        return source, val_split
    objects = ObjectScenes.from_scenes(model, scenes, seed, compute.evaluation_batch_size)
    val_scenes = [objects.prepare_validation_scene(model, scene) for scene in val_split.scenes]
    source = build_object_batch_source(model.captioner, objects, scenes, captions, config, seed)
    return source, val_split._replace(scenes=val_scenes)
