"""Validation during training, and the selection of held-out scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vote2cap.data.annotations import References, group_references_by_scene
from vote2cap.data.scannet_paths import get_room_name
from vote2cap.data.scene import Scene, create_scene_rng
from vote2cap.inference.grounding import select_grounded_boxes
from vote2cap.metrics.detection import compute_detection_scores
from vote2cap.metrics.grounding import evaluate_reference_grounding
from vote2cap.metrics.protocols import evaluate_scan2cap
from vote2cap.model.config import Decoding
from vote2cap.model.network import Vote2Cap
from vote2cap.train.evaluation import predict_in_batches
from vote2cap.utils.distributed import all_gather_object, get_rank, get_world_size


class Split(NamedTuple):
    scenes: Sequence[Scene]
    references: References

    def select_scenes(self, names: set[str]) -> "Split":
        references = {key: group for key, group in self.references.items() if key[0] in names}
        return Split([scene for scene in self.scenes if scene.name in names], references)


def select_held_out_scenes(train_scenes: Sequence[str], fraction: float) -> set[str]:
    """Return all scenes of `fraction` of the rooms, independently of the seed and the stage."""
    rooms = sorted(
        {*map(get_room_name, train_scenes)},
        key=lambda room: (create_scene_rng("held out", 0, room).random(), room),
    )
    held_out_rooms = set(rooms[: max(round(fraction * len(rooms)), 1)])
    return {scene for scene in train_scenes if get_room_name(scene) in held_out_rooms}


@dataclass
class Validator:
    model: Vote2Cap
    split: Split
    seed: int
    batch_size: int

    def compute_joint_scores(self, decoding: Decoding) -> dict[str, float]:
        """Return the scores, led by C@0.5 + Acc@0.5 to select on captioning and grounding."""
        scores = self.compute_scores(decoding)
        return {"sum": scores["C@0.5"] + scores["Acc@0.5"]} | scores

    def compute_scores(self, decoding: Decoding, all_metrics: bool = True) -> dict[str, float]:
        """Return the scores, led by the one that selects the checkpoint.

        If `all_metrics` is false, only a captioner's C@0.5 is computed.
        """
        model, (scenes, references) = self.model, self.split
        # Grounding with the paper's captioner is too slow to run at every validation.
        with_grounding = model.config.has_object_captioner and all_metrics
        sentences = group_references_by_scene(references) if with_grounding else None
        local_scenes = scenes[get_rank() :: get_world_size()]
        local_predictions = predict_in_batches(
            model, local_scenes, self.seed, decoding, self.batch_size, True, sentences
        )
        predictions = {}
        for rank_predictions in all_gather_object(local_predictions):
            predictions.update(rank_predictions)
        ground_truth, scores = {scene.name: scene.objects for scene in scenes}, {}
        if model.captioner is not None:
            result = evaluate_scan2cap(predictions, ground_truth, references, None, ["C"], [0.5])
            scores["C@0.5"] = result.totals["C@0.5"] or 0.0
        if not all_metrics:
            return scores
        if with_grounding:
            boxes = {name: select_grounded_boxes(objects) for name, objects in predictions.items()}
            accuracy = evaluate_reference_grounding(boxes, ground_truth, references)["Acc@0.5"]
            return scores | {"Acc@0.5": accuracy.total if accuracy else 0.0}
        detection_scores = compute_detection_scores(predictions, ground_truth)
        return scores | {name: detection_scores[name] for name in ("mAP@0.5", "mAP@0.25")}
