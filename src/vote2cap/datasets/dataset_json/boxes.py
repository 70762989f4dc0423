"""Conversion of oriented boxes in any unit to axis-aligned boxes in metres."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from vote2cap.data.proposals import Proposals
from vote2cap.data.scan import transform_points
from vote2cap.datasets.dataset_json.schema import ObjectAnnotation
from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.scans.paths import parse_units

_MAX_OFFSET = 1000  # metres from the origin; beyond this, float32 is too coarse
_MAX_HEADING_CANDIDATES = 256


class AnnotationFrame(NamedTuple):
    """The transform from the frame of a scene's annotations to the aligned frame."""

    up_rotation: np.ndarray  # [3, 3]; maps the file's up axis to z
    alignment: np.ndarray  # [4, 4]

    @classmethod
    def from_objects(
        cls, objects: Sequence[ObjectAnnotation], up: str, units: str | float | None
    ) -> "AnnotationFrame":
        """Compute the frame in metres with z up in which most of `objects` are axis-aligned."""
        axis, sign = "xyz".index(up[-1]), -1 if up.startswith("-") else 1
        up_rotation = np.roll(np.eye(3), -(axis + 1), 0) * [[1], [sign], [sign]]
        # Multiplying by 4 makes headings that differ by 90 degrees equal.
        phasors = np.exp(4j * np.array([0.0, *(obj.heading for obj in objects)]))
        is_similar = abs(phasors[:_MAX_HEADING_CANDIDATES, None] - phasors[1:]) < 0.1
        mode = phasors[is_similar.sum(1).argmax()]
        rotation = build_z_rotation(-float(np.angle(mode)) / 4) @ up_rotation
        alignment = np.eye(4)
        alignment[:3, :3] = rotation * parse_units(units or "m")
        offset = alignment[:3, :3] @ objects[0].center if objects else np.zeros(3)
        if abs(offset).max() > _MAX_OFFSET:
            alignment[:3, 3] = -offset.round()
        return cls(up_rotation, alignment)

    def compute_boxes(self, objects: Sequence[ObjectAnnotation]) -> np.ndarray:
        """Return the axis-aligned boxes [G, 6] that enclose `objects` in the aligned frame."""
        unit_corners, corners = np.array(list(product((-0.5, 0.5), repeat=3))), []
        for obj in objects:
            rotation = self.up_rotation.T @ build_z_rotation(obj.heading) @ self.up_rotation
            corners.append(obj.center + unit_corners * obj.size @ rotation.T)
        aligned_corners = transform_points(np.reshape(corners, (-1, 8, 3)), self.alignment)
        return compute_bounding_box(aligned_corners)

    def to_proposals(self, objects: Sequence[ObjectAnnotation]) -> Proposals:
        """Convert `objects` to proposals in the aligned frame. The default score is 1."""
        labels, colours = [obj.label for obj in objects], [obj.colour for obj in objects]
        scores = [1 if obj.score is None else obj.score for obj in objects]
        return Proposals.from_labels(self.compute_boxes(objects), labels, scores, colours)
