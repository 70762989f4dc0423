"""Device set-up and batched prediction over scenes."""

from collections.abc import Mapping, Sequence

import torch

from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Scene
from vote2cap.inference.grounding import add_grounding_logits
from vote2cap.inference.prediction import generate_captions, predict_objects
from vote2cap.model.config import Decoding
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.points import select_point_ops
from vote2cap.train.config import ComputeConfig
from vote2cap.utils.devices import resolve_device, tune_process


def set_up_device(compute: ComputeConfig) -> torch.device:
    """Configure the point-ops backend and process tuning, and return `compute.device` resolved."""
    device = resolve_device(compute.device)
    select_point_ops(compute.point_ops, device)
    tune_process()
    return device


def predict_in_batches(
    model: Vote2Cap,
    scenes: Sequence[Scene],
    seed: int,
    decoding: Decoding | None,
    batch_size: int,
    suppress: bool = True,
    sentences: Mapping[str, Sequence[Sequence[str]]] | None = None,
) -> dict[str, Proposals]:
    """Return the predictions by scene name, computed in float32.

    The sampled points depend only on `seed` and the scene. If `decoding` is None, no captions are
    generated. `sentences` maps a scene name to the tokenised sentences to ground in that scene.
    """
    predictions: dict[str, Proposals] = {}
    for start in range(0, len(scenes), batch_size):
        batch = scenes[start : start + batch_size]
        detections = predict_objects(model.eval(), batch, seed, suppress)
        if sentences is not None:
            for index, scene in enumerate(batch):
                queries = sentences.get(scene.name, ())
                grounded = add_grounding_logits(model, detections[index], queries)
                detections[index] = detections[index]._replace(proposals=grounded)
        if decoding:
            proposals = generate_captions(model, detections, decoding, seed)
        else:
            proposals = [scene_detections.proposals for scene_detections in detections]
        predictions.update(zip((scene.name for scene in batch), proposals))
    return predictions
