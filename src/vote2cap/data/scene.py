"""Prepared scenes and their objects. Coordinates are in the aligned frame, in metres, z up."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vote2cap.data.classes import NYU40, OTHERS, SCANNET_CLASSES, get_class_index
from vote2cap.data.proposals import Proposals

GREY = np.uint8(160)  # placeholder for scans without colours


@dataclass(frozen=True)
class Objects:
    """The annotated objects of a scene, excluding walls, floor and ceiling."""

    boxes: np.ndarray  # float32 [G, 6], centre and size
    ids: np.ndarray  # int64 [G], the annotation's object ids
    classes: np.ndarray  # int64 [G], indices into `class_names`
    class_names: tuple[str, ...]  # of the entire data set
    labels: tuple[str, ...]  # the annotation's raw labels
    nyu40: np.ndarray  # int64 [G]
    aliases: dict[int, int] = field(default_factory=dict)  # a duplicate group's id -> canonical id
    unboxed: tuple[str, ...] = ()  # labels that the label map excludes
    colours: np.ndarray | None = None  # [G, 3], if any are annotated; NaN for the others

    @classmethod
    def of(
        cls,
        boxes: ArrayLike,
        labels: Sequence[str],
        class_names: Sequence[str],
        ids: ArrayLike | None = None,
    ) -> "Objects":
        """Build objects whose `labels` are all in `class_names`. `ids` defaults to 0, 1, ..."""
        nyu40 = [NYU40.index(label if label in NYU40 else OTHERS) for label in labels]
        return cls(
            np.array(boxes, np.float32).reshape(-1, 6),
            np.array(range(len(labels)) if ids is None else ids, np.int64),
            np.array([class_names.index(label) for label in labels], np.int64),
            tuple(class_names),
            tuple(labels),
            np.array(nyu40, np.int64),
        )

    @classmethod
    def from_nyu40(
        cls, boxes: ArrayLike, ids: ArrayLike, nyu40: ArrayLike, labels: Sequence[str] = ()
    ) -> "Objects":
        """Build objects with ScanNet's 18 classes. `labels` defaults to the NYU40 names."""
        nyu40 = np.array(nyu40, np.int64)
        names = [SCANNET_CLASSES[get_class_index(nyu40_id)] for nyu40_id in nyu40.tolist()]
        labels = tuple(labels or (NYU40[nyu40_id] for nyu40_id in nyu40.tolist()))
        return replace(cls.of(boxes, names, SCANNET_CLASSES, ids), labels=labels, nyu40=nyu40)

    def to_proposals(self) -> Proposals:
        """Return the ground truth as proposals, with one-hot probabilities over `class_names`."""
        probabilities = np.zeros((len(self.boxes), len(self.class_names) + 1), np.float32)
        probabilities[np.arange(len(self.boxes)), self.classes] = 1
        colours = np.full((len(self.boxes), 3), np.nan) if self.colours is None else self.colours
        captions = [""] * len(self.boxes)
        return Proposals(self.boxes, probabilities, captions, self.class_names, colours=colours)

    def get_canonical_id(self, object_id: int) -> int:
        """Return the id of the first group that `object_id` duplicates, or `object_id` itself."""
        return self.aliases.get(object_id, object_id)

    def get_box_index(self, object_id: int) -> int | None:
        """Return the index of `object_id` in `boxes`, or None if the object has no box."""
        indices = np.flatnonzero(self.ids == self.get_canonical_id(object_id))
        return int(indices[0]) if len(indices) else None


class SplatShapes(NamedTuple):
    opacity: np.ndarray  # float32 [N], 0..1
    scale: np.ndarray  # float32 [N, 3], standard deviations along the splat's local axes
    rotation: np.ndarray  # float32 [N, 4], unit quaternions w, x, y, z


@dataclass(frozen=True)
class Scene:
    name: str
    xyz: np.ndarray  # float32 [N, 3]
    rgb: np.ndarray  # uint8 [N, 3]
    normal: np.ndarray  # float32 [N, 3]
    normal_authors: np.ndarray  # float32 [N, 3], in the unaligned frame
    vertex_index: np.ndarray  # int32 [N], each point's index in the raw mesh
    point_box: np.ndarray  # int32 [N], each point's index in `boxes`, or -1
    alignment: np.ndarray  # float64 [4, 4], from the raw mesh's frame to this one
    objects: Objects
    multiview: np.ndarray | None = None  # float16 [N, 128]
    splats: SplatShapes | None = None  # if the points are the centres of Gaussians
    coloured: bool = True  # False: the scan had no colours, and `rgb` is grey
    alignment_known: bool = True  # False: the points were pre-aligned with an unknown matrix
    proposals: Proposals | None = None  # from an external detector

    @property
    def has_points(self) -> bool:
        """Whether the scene has a point cloud, and not only boxes."""
        return len(self.xyz) > 0

    @property
    def boxes(self) -> np.ndarray:
        return self.objects.boxes

    @property
    def object_ids(self) -> np.ndarray:
        return self.objects.ids

    def add_point_statistics(self, proposals: Proposals) -> Proposals:
        """Return `proposals` with the room box and missing colours from this scene's points."""
        return proposals.add_point_statistics(self.xyz, self.rgb if self.coloured else None)

    @cached_property
    def floor_height(self) -> float:
        return float(np.percentile(self.xyz[:, 2], 0.99))


def build_unannotated_scene(
    name: str, xyz: np.ndarray, rgb: np.ndarray, normal: np.ndarray, normal_authors: np.ndarray
) -> Scene:
    """Build a scene with no objects and the identity alignment."""
    indices = np.arange(len(xyz), dtype=np.int32)
    point_box, objects = np.full_like(indices, -1), Objects.of([], [], [])
    return Scene(name, xyz, rgb, normal, normal_authors, indices, point_box, np.eye(4), objects)


def build_scene_without_points(name: str, objects: Objects, alignment: np.ndarray) -> Scene:
    empty = np.empty((0, 3), np.float32)
    scene = build_unannotated_scene(name, empty, empty.astype(np.uint8), empty, empty)
    return replace(scene, objects=objects, alignment=alignment)


def create_scene_rng(purpose: str, seed: int, scene: str, epoch: int = 0) -> np.random.Generator:
    """Return a random generator whose seed depends only on the four arguments."""
    return np.random.default_rng(
        [zlib.crc32(purpose.encode()), zlib.crc32(scene.encode()), seed, epoch]
    )


def compute_boxes_by_label(xyz: np.ndarray, label: np.ndarray, count: int) -> np.ndarray:
    """Return the bounding boxes [count, 6] of `xyz` grouped by `label`; NaN for unused labels."""
    low, high = np.full((2, 3, count + 1), np.nan, xyz.dtype)  # label -1 indexes the extra column
    for axis in range(3):
        values = np.ascontiguousarray(xyz[:, axis])
        low[axis, label] = high[axis, label] = values
        np.minimum.at(low[axis], label, values)
        np.maximum.at(high[axis], label, values)
    return np.concatenate([(low + high) / 2, high - low]).T[:count]
