"""The inputs that a benchmarked model receives, and the methods that it must implement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from vote2cap.data.scene import Scene, SplatShapes, build_unannotated_scene, create_scene_rng
from vote2cap.errors import InputError
from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.vlm.questions import Question

SQA3D_FORWARD = (-1, 0, 0)  # the facing direction of an unrotated agent in SQA3D's viewer


@dataclass(frozen=True)
class Points:
    """A seeded sample of a scene's points, in metres with z up, without annotations."""

    name: str
    xyz: np.ndarray  # float32 [N, 3]
    rgb: np.ndarray  # uint8 [N, 3]
    normal: np.ndarray  # float32 [N, 3]
    splats: SplatShapes | None  # opacity, scale and rotation, if the points are Gaussians

    def to_scene(self) -> Scene:
        """Return a `Scene` of the distinct points.

        The sample of a small scene has duplicates, but the detector is trained on distinct points.
        """
        keep = np.sort(np.unique(self.xyz.view("V12")[:, 0], return_index=True)[1])
        normal = self.normal[keep]
        return build_unannotated_scene(self.name, self.xyz[keep], self.rgb[keep], normal, normal)


@dataclass(frozen=True)
class Prompt:
    """A question, with its spatial references in the frame of the points."""

    text: str
    task: str = "scanqa"
    situation: str = ""
    box: np.ndarray | None = None  # [6], centre and size of the object to describe
    position: np.ndarray | None = None  # [3], the agent's position
    heading: float | None = None  # the agent's facing direction, in radians from x towards y


class AnsweringModel(Protocol):
    def answer(self, scene: Points, prompts: Sequence[Prompt]) -> Sequence[str]:
        """Return one answer for each prompt."""


class GroundingModel(Protocol):
    def ground(self, scene: Points, prompts: Sequence[Prompt]) -> Sequence[ArrayLike | None]:
        """Return the box of the object that each prompt refers to, in the frame of the points."""


def parse_box(value: Any, name: str) -> np.ndarray:
    """Return `value` as centre and size [6]; it may have that format or be corners [8, 3].

    `name` identifies the value in error messages.
    """
    try:
        array = np.array(value.tolist() if hasattr(value, "tolist") else value, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape not in ((6,), (8, 3)):
        raise InputError(f"{name} must be 6 numbers (centre and size) or 8 x 3 (corners)")
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains a null, NaN or infinite value")
    box = array if array.ndim == 1 else compute_bounding_box(array).astype(float)
    if (box[3:] < 0).any():
        raise InputError(f"{name} has a negative size {box[3:].tolist()}; expected centre and size")
    return box


def sample_scene_points(scene: Scene, count: int, seed: int) -> Points:
    """Sample exactly `count` points, with repeats only if the scene has fewer."""
    permutation = create_scene_rng("vlm", seed, scene.name).permutation(len(scene.xyz))
    indices = np.resize(permutation, count)
    splats = scene.splats and SplatShapes(*(array[indices] for array in scene.splats))
    return Points(scene.name, scene.xyz[indices], scene.rgb[indices], scene.normal[indices], splats)


def build_prompts(questions: Sequence[Question], scene: Scene) -> list[Prompt]:
    """Return `questions` as prompts in the frame of `scene`; `box` is None if it is missing."""
    rotation, translation = scene.alignment[:3, :3], scene.alignment[:3, 3]
    raw_xyz = (scene.xyz - translation) @ np.linalg.inv(rotation).T
    raw_centre = (raw_xyz.min(0) + raw_xyz.max(0)) / 2
    prompts = []
    for question in questions:
        box = position = heading = None
        if question.object_id is not None:
            index = scene.objects.get_box_index(question.object_id)
            box = None if index is None else scene.boxes[index]
        if question.position:
            raw_position = raw_centre + question.position
            position = (rotation @ raw_position + translation).astype(np.float32)
        if question.rotation and any(question.rotation):
            x, y, _ = rotation @ Rotation.from_quat(question.rotation).apply(SQA3D_FORWARD)
            heading = float(np.arctan2(y, x))
        prompts.append(
            Prompt(question.text, question.task, question.situation, box, position, heading)
        )
    return prompts
