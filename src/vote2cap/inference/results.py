"""The result types of the `Model` API."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from vote2cap.data.mesh import Mesh
from vote2cap.data.proposals import NO_OBJECT, Proposals
from vote2cap.geometry.boxes import find_points_in_box
from vote2cap.ops.boxes import compute_box_corners
from vote2cap.scans.alignment import CanonicalTransform

_JSON_FIELDS = ("center", "size", "label", "score", "caption", "heading", "corners", "match")


@dataclass(frozen=True)
class DescribedObject:
    """A detected object with its oriented box, label and caption."""

    center: tuple[float, ...]
    size: tuple[float, ...]  # along x, y and z, before the rotation by `heading`
    label: str
    score: float  # the probability that this is an object
    caption: str  # empty if the model has no captioner
    heading: float  # radians, anticlockwise about the up axis
    corners: tuple[tuple[float, ...], ...]  # the top face, then the bottom face, in cyclic order
    match: float | None = None  # from `find`: the probability that the text refers to this object
    # By class name; they sum to `score`.
    probabilities: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    features: np.ndarray | None = field(default=None, repr=False, compare=False)  # [W]
    _find_points: Callable[[], np.ndarray] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def points(self) -> np.ndarray:
        """The scan's points [K, 3] inside the box, in the same frame as the box."""
        return self._find_points() if self._find_points else np.empty((0, 3))

    def to_json(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _JSON_FIELDS}
        return {name: value for name, value in values.items() if value is not None}


class Description(NamedTuple):
    """The objects of one scan, with the mesh that the viewer displays."""

    objects: list[DescribedObject]  # in the file's frame
    aligned_objects: list[DescribedObject]  # the same objects in the canonical frame, like `scan`
    scan: Mesh


def build_described_objects(
    proposals: Proposals, xyz: np.ndarray, transform: CanonicalTransform
) -> list[DescribedObject]:
    """Convert `proposals` and `xyz` [N, 3] from the canonical frame to file-frame objects."""
    objects, matches = [], [None] * len(proposals.boxes)
    if proposals.grounding_logits is not None and len(proposals.grounding_logits):
        matches = softmax(proposals.grounding_logits[:, 0]).tolist()
    for index, (box, label) in enumerate(zip(proposals.boxes, proposals.labels)):
        size, heading = transform.to_file_size_and_heading(box[3:])
        probabilities = proposals.probabilities[index, :NO_OBJECT]
        probabilities = probabilities * (proposals.objectness[index] / probabilities.sum())
        described = DescribedObject(
            center=tuple(transform.to_file_frame(box[:3]).tolist()),
            size=tuple(size.tolist()),
            label=label,
            score=float(proposals.objectness[index]),
            caption=proposals.captions[index],
            heading=heading,
            corners=tuple(map(tuple, transform.to_file_frame(compute_box_corners(box)).tolist())),
            match=matches[index],
            probabilities=dict(zip(proposals.class_names, probabilities.tolist())),
            features=None if proposals.features is None else proposals.features[index],
            _find_points=partial(_crop_points, box, xyz, transform),
        )
        objects.append(described)
    return objects


def _crop_points(box: np.ndarray, xyz: np.ndarray, transform: CanonicalTransform) -> np.ndarray:
    return transform.to_file_frame(xyz[find_points_in_box(xyz.T, box)])
