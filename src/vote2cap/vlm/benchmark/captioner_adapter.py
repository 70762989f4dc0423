"""An adapter that runs a captioning model on the grounding tasks."""

from collections.abc import Sequence

import numpy as np

from vote2cap.data.annotations import tokenise_unicode
from vote2cap.errors import InputError
from vote2cap.inference.api import Model
from vote2cap.inference.grounding import add_grounding_logits, select_grounded_boxes
from vote2cap.inference.prediction import predict_objects
from vote2cap.vlm.interface import Points, Prompt


class CaptionerAdapter:
    """Implements the `GroundingModel` protocol for a `Model`."""

    def __init__(self, model: Model) -> None:
        if not (model.config.detector and model.config.captioner):
            raise InputError("grounding tasks require both config.detector and config.captioner")
        self.network = model.network

    def ground(self, scene: Points, prompts: Sequence[Prompt]) -> list[np.ndarray | None]:
        (detections,) = predict_objects(self.network, [scene.to_scene()], seed=0)
        sentences = [tokenise_unicode(prompt.text) for prompt in prompts]
        return select_grounded_boxes(add_grounding_logits(self.network, detections, sentences))
