"""The object captioner's input objects for training and validation scenes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vote2cap.data.detector_noise import DetectorNoise
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Scene, create_scene_rng
from vote2cap.model.network import Vote2Cap
from vote2cap.train.evaluation import predict_in_batches

_VIEW_COUNT = 4  # point samples per scene on which the frozen detector runs


class ObjectScenes(NamedTuple):
    ground_truth: dict[str, Proposals]
    detections: dict[str, list[Proposals]]  # a scene's provided proposals, or else the detector's
    noise: DetectorNoise

    @classmethod
    def from_scenes(
        cls, model: Vote2Cap, scenes: Sequence[Scene], seed: int, batch_size: int
    ) -> "ObjectScenes":
        """Precompute each scene's detections, and fit the noise model to the ground truth."""
        ground_truth = {scene.name: _build_ground_truth(scene) for scene in scenes}
        detections = {name: list[Proposals]() for name in ground_truth}
        captioner, model.captioner = model.captioner, None  # only the boxes are needed
        subset = [scene for scene in scenes if _has_detections(model, scene)]
        # Voxel downsampling gives the same points for every seed, and so needs one view.
        for view in range(1 if model.config.input.cell else _VIEW_COUNT):
            predictions = predict_in_batches(model, subset, seed + view, None, batch_size)
            for scene in subset:
                objects = predictions[scene.name].select(predictions[scene.name].is_object)
                detections[scene.name].append(scene.add_point_statistics(objects))
            subset = [scene for scene in subset if scene.proposals is None]
        model.captioner = captioner
        return cls(ground_truth, detections, DetectorNoise(ground_truth.values()))

    def prepare_validation_scene(self, model: Vote2Cap, scene: Scene) -> Scene:
        """Return `scene`, with noisy ground truth as its proposals if it has no detections."""
        if _has_detections(model, scene):
            return scene
        rng = create_scene_rng("noise", 0, scene.name)
        return replace(scene, proposals=self.noise(_build_ground_truth(scene), rng))


def _build_ground_truth(scene: Scene) -> Proposals:
    return scene.add_point_statistics(scene.objects.to_proposals())


def _has_detections(model: Vote2Cap, scene: Scene) -> bool:
    return scene.proposals is not None or (scene.has_points and bool(model.config.detector))
