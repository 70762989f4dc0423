"""The report's qualitative examples: the best and worst captions, and their 3D views."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vote2cap.data.mesh import scene_to_point_cloud
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects, Scene
from vote2cap.metrics.detection import compute_pairwise_iou
from vote2cap.report.error_analysis import Row, classify_errors
from vote2cap.report.viewer import Gallery, ViewerBox

_EXAMPLE_COUNT, _FALLBACK_SCENE_COUNT, _MAX_POINTS_PER_SCENE = 5, 3, 30_000


class ReportExamples:
    """Selects example captions, and collects the views of their scenes in `gallery`."""

    def __init__(
        self, ground_truth: Mapping[str, Objects], read_scene: Callable[[str], Scene]
    ) -> None:
        self.ground_truth, self.read_scene = ground_truth, read_scene
        self.gallery = Gallery(_MAX_POINTS_PER_SCENE)

    def add_predictions(
        self, title: str, predictions: Mapping[str, Proposals], rows: Sequence[Row] = ()
    ) -> dict[str, list[dict[str, Any]]]:
        """Add views of one model's `predictions`, and return its best and worst `rows` by CIDEr.

        Each returned row also has its cause, label, view index and box index. If no row reaches
        IoU 0.5, the views show evenly spaced scenes instead.
        """
        causes = classify_errors(rows, self.ground_truth)
        ranked = [{**row, "cause": cause} for row, cause in zip(rows, causes) if row["iou"] >= 0.5]
        ranked.sort(key=lambda row: -row["C@0.5"])
        best, worst = ranked[:_EXAMPLE_COUNT], ranked[_EXAMPLE_COUNT:][::-1][:_EXAMPLE_COUNT]
        stride = max(len(predictions) // _FALLBACK_SCENE_COUNT, 1)
        fallback_scenes = sorted(predictions)[::stride][:_FALLBACK_SCENE_COUNT]
        for name in sorted({row["scene"] for row in best + worst} or fallback_scenes):
            scene, proposals = self.read_scene(name), predictions[name]
            references = {r["object_id"]: r["references"] for r in rows if r["scene"] == name}
            boxes = _build_viewer_boxes(scene.objects, proposals, references)
            view = self.gallery.add_view(
                f"{name}, {title}", name, scene_to_point_cloud(scene), boxes, proposals.class_names
            )
            for row in (row for row in best + worst if row["scene"] == name):
                index = scene.objects.get_box_index(row["object_id"])
                assert index is not None
                box_index = len(boxes) - len(scene.boxes) + index
                row |= {"view": view, "box": box_index, "label": scene.objects.labels[index]}
        return {"best": best, "worst": worst}


def _build_viewer_boxes(
    objects: Objects, proposals: Proposals, references: Mapping[int, list[str]]
) -> list[ViewerBox]:
    """Return the predicted boxes, then the ground-truth boxes, each paired by highest IoU."""
    detections = proposals.select(proposals.is_object)
    ious, boxes = compute_pairwise_iou(detections.boxes, objects.boxes), []
    scores = detections.objectness.tolist()
    for i, fields in enumerate(zip(detections.boxes, detections.labels, detections.captions)):
        boxes.append(ViewerBox(*fields, scores[i], paired=_find_best_match(ious[i], len(scores))))
    for i, (extent, label) in enumerate(zip(objects.boxes, objects.labels)):
        texts, paired = references.get(int(objects.ids[i]), []), _find_best_match(ious[:, i], 0)
        boxes.append(ViewerBox(extent, label, texts[0] if texts else "", None, texts, paired))
    return boxes


def _find_best_match(ious: np.ndarray, offset: int) -> int | None:
    """Return `offset` plus the argmax of `ious`, or None if no IoU reaches 0.25."""
    return offset + int(ious.argmax()) if ious.max(initial=0) >= 0.25 else None
