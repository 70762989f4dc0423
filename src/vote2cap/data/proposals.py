"""Object proposals: the common input of captioning, grounding, question answering and scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vote2cap.geometry.boxes import compute_bounding_box, find_points_in_box

NO_OBJECT = -1  # the index of the "no object" probability, after those of the classes
MISSING_PROBABILITY = -1.0  # sentinel for a class that a prediction has no probability for
_FLOOR_THICKNESS = 0.1  # metres
_PER_PROPOSAL_FIELDS = ("boxes", "probabilities", "features", "colours", "grounding_logits")
Colours = Sequence[Sequence[float] | None]


@dataclass(frozen=True)
class Proposals:
    """The object proposals of one scene, in descending order of objectness."""

    boxes: np.ndarray  # [P, 6]
    probabilities: np.ndarray  # [P, classes + 1]; the last column is "no object"
    captions: list[str]  # "" where "no object" is most probable, or without a captioner
    class_names: tuple[str, ...]
    features: np.ndarray | None = None  # [P, W], only from vote2cap's detector
    colours: np.ndarray | None = None  # [P, 3], from 0 to 255; NaN where unknown
    room_box: np.ndarray | None = None  # [6], the bounding box of the scene's points, if any
    grounding_logits: np.ndarray | None = None  # [P, S], logits over proposals for S sentences

    @classmethod
    def from_labels(
        cls, boxes: ArrayLike, labels: Sequence[str], scores: ArrayLike, colours: Colours
    ) -> "Proposals":
        """Build one-hot proposals from `labels`; `is_object` is True regardless of `scores`."""
        class_names = tuple(dict.fromkeys(labels)) or ("",)
        one_hot = np.eye(len(class_names))[[class_names.index(label) for label in labels]]
        return cls(
            np.array(boxes, np.float32).reshape(-1, 6),
            np.c_[one_hot, 1 - np.array(scores, float)],
            [""] * len(labels),
            class_names,
            colours=to_colour_array(colours),
        )

    @property
    def objectness(self) -> np.ndarray:
        return 1 - self.probabilities[:, NO_OBJECT]

    @property
    def is_object(self) -> np.ndarray:
        """Return a mask [P] of the proposals whose most probable class is not "no object"."""
        return is_object(self.probabilities)

    @property
    def classes(self) -> np.ndarray:
        return self.probabilities[:, :NO_OBJECT].argmax(1)

    @property
    def labels(self) -> list[str]:
        return [self.class_names[index] for index in self.classes.tolist()]

    def get_class_probabilities(self, names: Sequence[str]) -> np.ndarray:
        """Return probabilities [P, len(names)], with MISSING_PROBABILITY for unknown `names`."""
        class_indices = {name: index for index, name in enumerate(self.class_names)}
        padded = np.c_[self.probabilities, np.full(len(self.boxes), MISSING_PROBABILITY)]
        return padded[:, [class_indices.get(name, -1) for name in names]]

    def add_point_statistics(self, xyz: np.ndarray, rgb: np.ndarray | None) -> "Proposals":
        """Return a copy with `room_box` and any missing colours computed from the points [N, 3].

        A colour is the median of the points in the box, without the floor if other points exist.
        """
        if not len(xyz):
            return self
        columns = np.ascontiguousarray(xyz.T)
        room_box = compute_bounding_box(np.stack([columns.min(1), columns.max(1)]))
        if rgb is None:
            return replace(self, room_box=room_box)
        colours = (
            np.full((len(self.boxes), 3), np.nan) if self.colours is None else self.colours.copy()
        )
        floor_top = room_box[2] - room_box[5] / 2 + _FLOOR_THICKNESS
        for index in np.flatnonzero(np.isnan(colours[:, 0])):
            in_box = find_points_in_box(columns, self.boxes[index])
            above_floor = in_box[columns[2, in_box] > floor_top]
            if len(in_box):
                colours[index] = np.median(rgb[above_floor if len(above_floor) else in_box], 0)
        return replace(self, colours=colours, room_box=room_box)

    def select(self, indices: np.ndarray | slice) -> "Proposals":
        """Return the proposals at `indices`: an index array, a boolean mask or a slice."""
        captions = [self.captions[index] for index in np.arange(len(self.boxes))[indices]]
        arrays = {name: values[indices] for name, values in self._get_arrays().items()}
        return replace(self, captions=captions, **arrays)

    def concatenate(self, other: "Proposals") -> "Proposals":
        """Return these proposals followed by `other`, with `room_box` reset to None."""
        first, second = self._get_arrays(), other._get_arrays()
        arrays = {name: np.r_[first[name], second[name]] for name in first}
        return replace(self, captions=self.captions + other.captions, room_box=None, **arrays)

    def _get_arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _PER_PROPOSAL_FIELDS}
        return {name: array for name, array in arrays.items() if array is not None}


def to_colour_array(colours: Colours) -> np.ndarray:
    """Convert `colours` to a float array [P, 3], with NaN in place of None."""
    return np.reshape([colour or [np.nan] * 3 for colour in colours], (-1, 3)).astype(float)


def is_object(probabilities: Any) -> Any:
    """Return a mask of the `probabilities` [..., classes + 1] whose argmax is not "no object"."""
    return probabilities.argmax(-1) != probabilities.shape[-1] - 1
