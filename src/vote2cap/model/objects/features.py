"""Geometric features of detected objects: their attributes, and their relations to neighbours.

Captions use "left" and "behind" relative to a viewer who faces the object. Each object therefore
has its own reference frame, facing its nearest wall, and almost every feature is invariant to
rotations of the room by 90 degrees.
"""

from typing import NamedTuple

import numpy as np

from vote2cap.data.proposals import Proposals
from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.model.deduplication import find_distinct_indices
from vote2cap.ops.boxes import compute_box_corners, compute_box_gap, compute_iou

ATTRIBUTE_COUNT, RELATION_COUNT = 41, 32
_MIN_ANCHOR_SCORE = 0.5  # an object with a lower score is captioned, but is never a neighbour
_SAME_OBJECT_IOU = 0.5
_WALL_DIRECTIONS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)  # anticlockwise


class GeometryFeatures(NamedTuple):
    attributes: np.ndarray  # [P, ATTRIBUTE_COUNT]
    neighbours: np.ndarray  # [P, K]: the object's own index, then nearest first; padded with -1
    relations: np.ndarray  # [P, K, RELATION_COUNT]


class _Frames(NamedTuple):
    """The reference frames of P objects in a room."""

    forward: np.ndarray  # [P, 2], towards the nearest wall
    outward: np.ndarray  # [P, 2], away from the room's centre
    wall_gaps: np.ndarray  # [P, 4]: forward, left, backward and right
    room: np.ndarray  # [6]


def compute_geometry_features(proposals: Proposals, token_count: int) -> GeometryFeatures:
    """Return the features of the non-empty `proposals`, each with `token_count - 1` neighbours."""
    boxes, classes = proposals.boxes.astype(np.float32), proposals.classes
    anchors, scores = find_distinct_indices(proposals), proposals.objectness
    anchors = anchors[scores[anchors] >= min(_MIN_ANCHOR_SCORE, scores.max())]
    room = proposals.room_box
    if room is None:
        room = compute_bounding_box(compute_box_corners(boxes[anchors]).reshape(-1, 3))
    frames = _compute_frames(boxes, room)

    is_other = compute_iou(boxes[:, None], boxes[anchors]) <= _SAME_OBJECT_IOU  # [P, anchors]
    is_other &= anchors != np.arange(len(boxes))[:, None]
    is_peer = is_other & (classes[:, None] == classes[anchors])

    distance = np.where(is_other, _compute_distance(boxes[:, None], boxes[anchors]), np.inf)
    nearest = distance.argsort(1, kind="stable")[:, : token_count - 1]
    neighbours = np.full((len(boxes), token_count), -1)
    neighbours[:, 0] = np.arange(len(boxes))
    is_valid = np.take_along_axis(is_other, nearest, 1)
    neighbours[:, 1 : nearest.shape[1] + 1] = np.where(is_valid, anchors[nearest], -1)

    spatial = _compute_spatial_relations(boxes, neighbours, frames)
    relations = np.concatenate([spatial, _compute_rank_relations(boxes, classes, neighbours)], -1)
    relations = relations * (neighbours >= 0)[..., None]
    peer_counts = _count_same_class_objects(proposals, anchors, is_peer, frames)
    attributes = np.c_[_compute_attributes(proposals, frames), peer_counts]
    return GeometryFeatures(attributes.astype(np.float32), neighbours, relations.astype(np.float32))


def _compute_frames(boxes: np.ndarray, room: np.ndarray) -> _Frames:
    offsets, margins = boxes[:, :2] - room[:2], (room[3:5] - boxes[:, 3:5]) / 2
    gaps = np.c_[margins - offsets, margins + offsets].clip(0)  # in the order of _WALL_DIRECTIONS
    # Adding the box size assigns a flat object in a corner to the wall that it is parallel to.
    wall = (gaps + np.tile(boxes[:, 3:5], 2)).argmin(1)
    gaps = np.take_along_axis(gaps, (wall[:, None] + np.arange(4)) % 4, 1)
    outward = offsets / (_compute_norm(offsets)[:, None] + 0.2)
    return _Frames(_WALL_DIRECTIONS[wall], outward, gaps, room)


def _compute_attributes(proposals: Proposals, frames: _Frames) -> np.ndarray:
    """Return each object's colour, size and position in the room, as [P, 26]."""
    boxes, room = proposals.boxes, frames.room
    colour = _normalise_colours(proposals)
    red, green, blue = np.nan_to_num(colour).T
    bottom = boxes[:, 2] - boxes[:, 5] / 2 - (room[2] - room[5] / 2)
    side_gaps = (room[3:5] - boxes[:, 3:5]) / 2 - abs(boxes[:, :2] - room[:2])
    local_size = np.c_[abs(_to_local_frame(boxes[:, 3:5], frames.forward)), boxes[:, 5]]
    # Format 1 of the answering model used only the first four groups, so they must stay first.
    return np.c_[
        np.nan_to_num(colour),
        boxes[:, 3:],
        (boxes[:, :3] - room[:3]) / 2,
        4 * side_gaps.clip(0, 1),
        np.arcsinh(3 * np.c_[red - green, green - blue]),
        np.isnan(colour[:, 0]),
        np.log(local_size + 0.05) + 0.5,
        _compress_range(np.c_[bottom, bottom + boxes[:, 5]]),
        _compress_range(frames.wall_gaps),
        np.log(room[3:5].prod() + 1).repeat(len(boxes)) - 3,
        2 * _to_local_frame(frames.outward, frames.forward),
    ]


def _count_same_class_objects(
    proposals: Proposals, anchors: np.ndarray, is_peer: np.ndarray, frames: _Frames
) -> np.ndarray:
    """Return log counts [P, 15] of same-class objects by direction, volume and brightness.

    `is_peer` [P, anchors] marks the other objects of each object's class.
    """
    boxes, brightness = proposals.boxes, np.nan_to_num(_normalise_colours(proposals)).mean(1)
    offsets = boxes[anchors, :3] - boxes[:, None, :3]
    log_volume = np.log(boxes[:, 3:] + 0.05).sum(1)
    differences = np.dstack([
        _to_local_frame(offsets[..., :2], frames.forward[:, None]),
        _to_local_frame(offsets[..., :2], frames.outward[:, None]),
        2 * offsets[..., 2],
        log_volume[anchors] - log_volume[:, None],
        brightness[anchors] - brightness[:, None],
    ])  # fmt: skip
    above, below = (((sign * differences > 0.25) & is_peer[..., None]).sum(1) for sign in (1, -1))
    return np.log1p(np.c_[above, below, is_peer.sum(1)])


def _compute_spatial_relations(
    boxes: np.ndarray, neighbours: np.ndarray, frames: _Frames
) -> np.ndarray:
    """Return the position and size of each neighbour relative to its object, as [P, K, 27]."""
    box, other, forward = boxes[:, None], boxes[neighbours], frames.forward[:, None]
    offset, gaps = other[..., :3] - box[..., :3], compute_box_gap(box, other)
    offset_xy, offset_z, gap = offset[..., :2], offset[..., 2], _compute_norm(gaps.clip(0))
    direction = offset_xy / (_compute_norm(offset_xy)[..., None] + 0.1)
    overlap_area = (-gaps).clip(0, np.minimum(box[..., 3:], other[..., 3:]))[..., :2].prod(-1)
    axes = forward, frames.outward[:, None], frames.forward[neighbours], frames.outward[neighbours]
    return np.dstack([
        _compress_range(_to_local_frame(offset_xy, forward)),
        *(2 * _to_local_frame(direction, axis) for axis in axes),
        _to_local_frame(frames.forward[neighbours], forward),
        _compress_range(gaps[..., :2] * abs(forward)).sum(-1),
        _compress_range(gaps[..., :2] * abs(forward[..., ::-1])).sum(-1),
        _compress_range(gaps[..., 2]),
        _compress_range(offset_z),
        *(_compress_range(offset_z + sign * (other[..., 5] + box[..., 5]) / 2) for sign in (1, -1)),
        _compress_range(gap) - 1,
        2 * np.exp(-5 * gap),
        _compress_range(_compute_norm(offset_xy)) - 1,
        *(2 * overlap_area / (x[..., 3:5].prod(-1) + 1e-3) for x in (box, other)),
        np.log(other[..., 3:] + 0.05).sum(-1) / 3 - np.log(box[..., 3:] + 0.05).sum(-1) / 3,
        np.broadcast_to(np.log1p(np.arange(neighbours.shape[1])) - 2, neighbours.shape),
        3 * (neighbours == neighbours[:, :1]),
        np.ones(neighbours.shape),
    ])  # fmt: skip


def _compute_rank_relations(
    boxes: np.ndarray, classes: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    """Return features [P, K, 5] that rank same-class `neighbours` by distance.

    They support phrases such as "the chair nearest to the door" and "the nearer of two doors".
    """
    boxes, classes, is_valid = boxes[neighbours], classes[neighbours], neighbours >= 0
    distance = _compute_distance(boxes[:, :, None], boxes[:, None])  # [P, K peers, K anchors]
    is_peer = (classes == classes[:, :1]) & is_valid
    is_distractor = is_peer[:, :, None] & ~np.eye(neighbours.shape[1], dtype=bool)
    is_distractor[:, 0] = False
    margin = distance - distance[:, :1]  # positive if the distractor is farther from the anchor
    is_same_class = (classes[:, :, None] == classes[:, None]) & is_valid[:, None]
    return np.dstack([
        2 * is_peer,
        _compress_range(margin.min(1, where=is_distractor, initial=2)),
        np.log1p((is_distractor & (margin < 0)).sum(1)),
        np.log1p((is_distractor & (margin > 0)).sum(1)),
        np.log1p(np.tril(is_same_class, -1)[:, :, 1:].sum(2)),  # nearer neighbours of its class
    ])  # fmt: skip


def _compute_distance(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the gap between `boxes` and `others` plus 0.25 times their centre distance."""
    gap = _compute_norm(compute_box_gap(boxes, others).clip(0))
    return gap + 0.25 * _compute_norm((boxes - others)[..., :3])


def _normalise_colours(proposals: Proposals) -> np.ndarray:
    """Return colours [P, 3] scaled to [-4, 4], or NaN if the proposals have none."""
    if proposals.colours is None:
        return np.full((len(proposals.boxes), 3), np.nan)
    return proposals.colours / 32 - 4


def _to_local_frame(vectors: np.ndarray, forward: np.ndarray) -> np.ndarray:
    """Return the components of vectors [..., 2] along `forward` and to its left."""
    (x, y), (cos, sin) = np.moveaxis(vectors, -1, 0), np.moveaxis(forward, -1, 0)
    return np.stack([x * cos + y * sin, y * cos - x * sin], -1)


def _compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _compress_range(metres: np.ndarray) -> np.ndarray:
    """Return a scaled arcsinh of `metres`: linear near zero and logarithmic for large values."""
    return np.arcsinh(3 * metres) * 0.7
