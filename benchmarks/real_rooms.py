"""Evaluate `describe` on annotated rooms: F1, score calibration, and caption correctness.

python benchmarks/real_rooms.py MODEL SCENE.zarr...
"""

import re
import statistics
import sys
import time
from itertools import pairwise

import numpy as np

import vote2cap
from vote2cap.data.classes import OTHERS, SCANNET_CLASSES
from vote2cap.metrics.detection import compute_pairwise_iou
from vote2cap.ops.boxes import compute_box_gap
from vote2cap.synthetic.furnished.item_types import NYU40_IDS

NAMED = set(SCANNET_CLASSES) - {OTHERS}
MIN_IOU, MAX_NEIGHBOUR_GAP = 0.25, 1.0  # the latter in metres, between two true boxes
LABEL_PATTERN = re.compile(
    rf"\b({'|'.join(sorted(NYU40_IDS.keys() - {'wall'}, key=len, reverse=True))})\b"
)


def evaluate_objects(objects, ground_truth):
    """Yield each named-class object's score, and whether its box, class and neighbour are correct.

    The last is None if the caption names no neighbour. ScanNet's arrays know an object only by its
    NYU40 class, so a neighbour is true if one of that class is near.
    """
    boxes = np.array([item.center + item.size for item in objects]).reshape(-1, 6)
    table, labels = (
        compute_pairwise_iou(boxes, ground_truth.boxes),
        np.array(ground_truth.to_proposals().labels),
    )
    for item, overlap in zip(objects, table):
        if item.label not in NAMED:
            continue
        row = (overlap * (labels == item.label)).argmax()
        is_correct = labels[row] == item.label and overlap[row] > MIN_IOU
        named_label, *others = LABEL_PATTERN.findall(item.caption) or [""]
        near = (
            np.linalg.norm(
                compute_box_gap(ground_truth.boxes[row], ground_truth.boxes).clip(0), axis=1
            )
            < MAX_NEIGHBOUR_GAP
        )
        near[row] = False
        is_neighbour_correct = (
            all(NYU40_IDS[other] in ground_truth.nyu40[near] for other in others)
            if others
            else None
        )
        table[:, row] *= not is_correct  # a true box is found once
        yield item.score, is_correct, named_label == item.label, is_neighbour_correct


model, rows, object_count, seconds = vote2cap.load(sys.argv[1]), [], 0, []
for scene in map(vote2cap.read_scene, sys.argv[2:]):
    rows += evaluate_objects(model.describe(scene), scene.objects)
    object_count += sum(label in NAMED for label in scene.objects.to_proposals().labels)
    started = time.perf_counter()
    model.describe(np.c_[scene.xyz, scene.rgb], up="z", units="m")
    seconds.append(time.perf_counter() - started)

hits = [row for row in rows if row[1]]
print(f"{len(rows)} shown, {object_count} true, {len(hits)} right")
print(f"precision {len(hits) / len(rows):.1%}, recall {len(hits) / object_count:.1%}")
print(f"F1 {2 * len(hits) / (len(rows) + object_count):.1%}")
for low, high in pairwise((0, 0.7, 0.8, 0.9, 1.001)):
    outcomes = [is_correct for score, is_correct, *_ in rows if low <= score < high]
    print(f"scores from {low}: {sum(outcomes)} of {len(outcomes)} right")
print(f"right boxes whose caption has the right kind: {sum(row[2] for row in hits)}")
print(f"... and names a neighbour: {sum(row[2] and row[3] is not None for row in hits)}")
print(f"... and that is true: {sum(row[2] and bool(row[3]) for row in hits)}")
print(f"seconds a room: median {statistics.median(seconds):.2f}, most {max(seconds):.2f}")
