"""Operations on axis-aligned boxes `[..., 6]`: centre, then size, in metres.

They accept NumPy arrays as well as tensors, so that scoring does not have to import torch.
"""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
_MIN_VOLUME = 1e-12
_CORNERS = np.array([(x, y, z) for z in (1, -1) for x, y in ((1, 1), (1, -1), (-1, -1), (-1, 1))])


def compute_box_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the corners [..., 8, 3]: the top face, then the bottom face, each in cyclic order."""
    return boxes[..., None, :3] + _CORNERS * boxes[..., None, 3:] / 2


def compute_box_bounds(boxes: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum corners, each [..., 3]."""
    centre, half_size = boxes[..., :3], boxes[..., 3:] / 2
    return centre - half_size, centre + half_size


def compute_box_gap(a: Array, b: Array) -> Array:
    """Return the gap [..., 3] between `a` and `b` along each axis; negative where they overlap."""
    return abs(a[..., :3] - b[..., :3]) - (a[..., 3:] + b[..., 3:]) / 2


def _get_array_module(values: Array) -> Any:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def _compute_volume(size: Array) -> Array:
    # Not `prod`, whose backward pass makes a GPU wait for the host.
    x, y, z = _get_array_module(size).moveaxis(size.clip(min=0), -1, 0)
    return x * y * z


def _compute_iou_and_union(a: Array, b: Array) -> tuple[Array, Array]:
    (a_min, a_max), (b_min, b_max) = compute_box_bounds(a), compute_box_bounds(b)
    xp = _get_array_module(a)
    intersection = _compute_volume(xp.minimum(a_max, b_max) - xp.maximum(a_min, b_min))
    volume_sum = _compute_volume(a_max - a_min) + _compute_volume(b_max - b_min)
    union = (volume_sum - intersection).clip(min=_MIN_VOLUME)
    return intersection / union, union


def compute_iou(a: Array, b: Array) -> Array:
    """Return the intersection over union of `a` and `b`, with broadcasting."""
    return _compute_iou_and_union(a, b)[0]


def compute_giou(a: Array, b: Array) -> Array:
    """Return the generalised IoU: IoU minus the empty fraction of the smallest enclosing box.

    It is in [-1, 1] and, unlike IoU, has a non-zero gradient for disjoint boxes.
    """
    (a_min, a_max), (b_min, b_max) = compute_box_bounds(a), compute_box_bounds(b)
    xp = _get_array_module(a)
    enclosing_volume = _compute_volume(xp.maximum(a_max, b_max) - xp.minimum(a_min, b_min))
    iou, union = _compute_iou_and_union(a, b)
    return iou - 1 + union / enclosing_volume.clip(min=_MIN_VOLUME)
