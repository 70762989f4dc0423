"""Point sampling and augmentation, as a deterministic function of seed, scene and epoch."""

from typing import NamedTuple

import numpy as np

from vote2cap.data.config import AugmentConfig, InputConfig
from vote2cap.data.scene import Scene, create_scene_rng
from vote2cap.data.transforms import is_reflection, sample_crop, sample_transform, transform_boxes
from vote2cap.errors import InputError
from vote2cap.geometry.voxel_grid import voxel_downsample

MEAN_COLOUR = np.array([109.8, 97.2, 83.8], np.float32)


class Sample(NamedTuple):
    cloud: np.ndarray  # float32 [N, 3 + F], without the multiview features
    boxes: np.ndarray  # float32 [G, 6]
    classes: np.ndarray  # int64 [G], -1 for a box outside the crop
    point_box: np.ndarray  # [N], an index into `boxes`, or -1
    point_indices: np.ndarray  # [N], each point's index in the scene
    mirrored: bool = False


def sample_points(
    scene: Scene,
    config: InputConfig,
    seed: int,
    epoch: int = 0,
    augment: AugmentConfig | None = None,
) -> Sample:
    """Sample `config.points` points of `scene` with their features, and apply `augment` if given.

    Raise InputError if the scene has no points, or lacks a required one of `config.features`.
    """
    if not scene.has_points:
        raise InputError(f"{scene.name}: no points, only boxes; the detector requires points")
    rng = create_scene_rng("points", seed, scene.name, epoch)
    candidates, classes = np.arange(len(scene.xyz)), scene.objects.classes
    if augment and augment.crop_min_points:
        candidates, box_mask = sample_crop(scene.xyz, scene.boxes, augment.crop_min_points, rng)
        classes = np.where(box_mask, classes, -1)
    if config.cell:
        candidates = rng.permutation(candidates)
        keep = voxel_downsample(scene.xyz.take(candidates, 0), config.cell)
        indices = np.resize(candidates[keep], config.points)
    else:
        indices = rng.choice(candidates, config.points, replace=len(candidates) < config.points)
    transform = sample_transform(augment, rng) if augment else np.eye(3, dtype=np.float32)

    channels = [scene.xyz.take(indices, 0) @ transform.T]
    for feature in config.features:
        match feature:
            case "colour" if _should_drop_colour(scene, config, augment is not None, rng):
                channels.append(np.zeros_like(channels[0]))
            case "colour" if scene.coloured:
                channels.append((scene.rgb.take(indices, 0) - MEAN_COLOUR) / 256)
            case "normal" if config.normals == "authors":
                channels.append(scene.normal_authors.take(indices, 0))
            case "normal":
                channels.append(scene.normal.take(indices, 0) @ transform.T)
            case "height":
                channels.append((scene.xyz[indices, 2:] - scene.floor_height) * transform[2, 2])
            case "multiview" if scene.multiview is not None or config.multiview_dropout:
                pass  # too large to send between processes; `gather_multiview` adds it later
            case _:
                raise InputError(f"{scene.name}: no {feature} data, but input.features requires it")
    cloud = np.concatenate(channels, 1, dtype=np.float32)
    boxes, mirrored = transform_boxes(scene.boxes, transform), is_reflection(transform)
    return Sample(cloud, boxes, classes, scene.point_box[indices], indices, mirrored)


def _should_drop_colour(
    scene: Scene, config: InputConfig, training: bool, rng: np.random.Generator
) -> bool:
    if not config.colour_dropout:
        return False
    return not scene.coloured or (training and rng.random() < config.colour_dropout)


def gather_multiview(scene: Scene, point_indices: np.ndarray, out: np.ndarray) -> None:
    """Write the multiview features of `point_indices` [N] to `out`, float16 [N, 128]."""
    if scene.multiview is None:  # zeros also represent points that are visible in no frame
        out.fill(0)
    else:
        scene.multiview.take(point_indices, 0, out, mode="clip")  # mode="raise" would copy twice
