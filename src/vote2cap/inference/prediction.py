"""Detection, NMS and caption decoding, shared by evaluation and the `Model` API."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vote2cap.data.batches import build_evaluation_cloud
from vote2cap.data.point_sampling import MEAN_COLOUR
from vote2cap.data.proposals import NO_OBJECT, Proposals
from vote2cap.data.scene import Scene
from vote2cap.errors import InputError
from vote2cap.model.captioner import Clues
from vote2cap.model.config import Decoding
from vote2cap.model.deduplication import MAX_IOU, pool_duplicate_labels
from vote2cap.model.generation.consensus import decode_consensus
from vote2cap.model.generation.search import beam_search, greedy_search
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.nms import apply_nms, has_min_points

MIN_POINTS = 5
_CPU_POINTS_PER_CHUNK = 80_000  # larger forward passes take longer per point


def select_detections(
    boxes: Tensor, probabilities: Tensor, xyz: Tensor, max_iou: float = MAX_IOU
) -> Tensor:
    """Return the indices of boxes that contain MIN_POINTS points and pass per-class NMS."""
    non_empty = has_min_points(boxes, xyz, MIN_POINTS).nonzero()[:, 0]
    objectness = 1 - probabilities[non_empty, NO_OBJECT]
    classes = probabilities[non_empty, :NO_OBJECT].argmax(-1)
    return non_empty[apply_nms(boxes[non_empty], objectness, classes, max_iou)]


class SceneDetections(NamedTuple):
    """A scene's proposals and the captioner's conditioning on them, before decoding."""

    proposals: Proposals
    clues: Clues | None  # for `proposals.is_object`; None without such proposals or a captioner


@torch.no_grad()
def predict_objects(
    model: Vote2Cap, scenes: Sequence[Scene], seed: int, use_nms: bool = True
) -> list[SceneDetections]:
    """Return each scene's detections. `model` must be in evaluation mode.

    With the object captioner, a scene that has precomputed proposals skips the detector.
    """
    precomputed = [s.proposals if model.config.has_object_captioner else None for s in scenes]
    to_detect = [scene for scene, proposals in zip(scenes, precomputed) if proposals is None]
    if to_detect and not model.config.detector:
        raise InputError(
            f"{to_detect[0].name}: has no proposals, and this model has no detector, so it can "
            "only caption precomputed proposals"
        )
    clouds = [build_evaluation_cloud(s, model.config.input, seed, model.device) for s in to_detect]
    detected = iter(
        detect_objects(model, torch.stack(clouds), use_nms, to_detect) if clouds else ()
    )
    results = []
    for scene, proposals in zip(scenes, precomputed):
        if proposals is None:
            results.append(next(detected))
        else:
            pooled = scene.add_point_statistics(pool_duplicate_labels(proposals))
            results += _attach_clues(model, [pooled])
    return results


@torch.no_grad()
def detect_objects(
    model: Vote2Cap, clouds: Tensor, use_nms: bool = True, scenes: Sequence[Scene] = ()
) -> list[SceneDetections]:
    """Run the detector on `clouds` [B, N, 3 + F].

    If `scenes` are passed, object colours come from their full points, which is more accurate.
    """
    size = max(_CPU_POINTS_PER_CHUNK // clouds.shape[1], 1) if clouds.is_cpu else len(clouds)
    results = []
    for start in range(0, len(clouds), size):
        chunk = slice(start, start + size)
        results += _detect_chunk(model, clouds[chunk], use_nms, scenes[chunk])
    return results


def _detect_chunk(
    model: Vote2Cap, clouds: Tensor, use_nms: bool, scenes: Sequence[Scene]
) -> list[SceneDetections]:
    outputs = model.detector(clouds)
    boxes, probabilities = outputs.boxes[-1], outputs.logits[-1].softmax(-1)
    max_iou = MAX_IOU if use_nms else torch.inf
    object_queries, results = [], []
    for index, cloud in enumerate(clouds):
        keep = select_detections(boxes[index], probabilities[index], cloud[:, :3], max_iou)
        tensors = boxes, probabilities, outputs.caption_features.float()
        scene_boxes, scene_probs, features = (x[index, keep].cpu().numpy() for x in tensors)
        captions = [""] * len(keep)
        proposals = Proposals(scene_boxes, scene_probs, captions, model.config.classes, features)
        if model.config.has_object_captioner:
            if scenes:
                proposals = scenes[index].add_point_statistics(proposals)
            else:
                proposals = proposals.add_point_statistics(*_extract_xyz_and_rgb(model, cloud))
        object_queries.append(keep[torch.from_numpy(proposals.is_object).to(keep.device)])
        results.append(proposals)
    return _attach_clues(model, results, outputs, object_queries)


def _attach_clues(
    model: Vote2Cap,
    scenes: Sequence[Proposals],
    outputs: Any = None,
    queries: Sequence[Tensor] = (),
) -> list[SceneDetections]:
    """Pair each scene's proposals with the captioner's conditioning, if `model` has a captioner."""
    if model.captioner is None:
        return [SceneDetections(proposals, None) for proposals in scenes]
    return list(
        map(SceneDetections, scenes, model.captioner.encode_proposals(scenes, outputs, queries))
    )


def _extract_xyz_and_rgb(model: Vote2Cap, cloud: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the coordinates of `cloud`, and its denormalized colours if it has any."""
    values = cloud.cpu().numpy()
    has_colours = "colour" in model.config.input.features and values[:, 3:6].any()
    return values[:, :3], 256 * values[:, 3:6] + MEAN_COLOUR if has_colours else None


def generate_captions(
    model: Vote2Cap, scenes: Sequence[SceneDetections], decoding: Decoding, seed: int = 0
) -> list[Proposals]:
    """Return each scene's proposals with captions, decoding all scenes' objects in one batch."""
    texts: Iterator[str] = iter(())
    if scene_clues := [clues for _, clues in scenes if clues is not None]:
        assert model.vocabulary is not None
        token_ids = _decode_token_ids(model, Clues.concatenate(scene_clues), decoding, seed)
        texts = map(model.vocabulary.decode, token_ids.tolist())
    results = []
    for proposals, clues in scenes:
        captions = [next(texts) if clues and is_object else "" for is_object in proposals.is_object]
        results.append(replace(proposals, captions=captions))
    return results


def _decode_token_ids(model: Vote2Cap, clues: Clues, decoding: Decoding, seed: int) -> Tensor:
    captioner = model.captioner
    assert captioner is not None and model.vocabulary is not None
    if decoding.samples:
        full_stop_id = model.vocabulary.encode(["."])[0]
        return decode_consensus(captioner, clues, decoding, model.ngram_weights, seed, full_stop_id)
    if decoding.beams == 1:
        return greedy_search(captioner, clues)
    return beam_search(captioner, clues, decoding.beams, keep=1).token_ids[:, 0]
