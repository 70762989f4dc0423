"""Greedy IoU clustering of boxes that predict the same object."""

import numpy as np
import torch
from torch import Tensor

from vote2cap.ops.boxes import compute_box_bounds


def cluster_boxes(
    boxes: Tensor, scores: Tensor, batch_index: Tensor, max_clusters: int, min_score: float,
    min_iou: float,
) -> Tensor:  # fmt: skip
    """Return the cluster index of each of the `boxes` [V, 6] within its scene, or -1 for none.

    The highest-scoring remaining box seeds a cluster of all remaining boxes whose IoU with it
    exceeds `min_iou`, so cluster 0 has the highest score.
    """
    low, high, box_scores, box_scenes = (
        tensor.cpu().numpy() for tensor in (*compute_box_bounds(boxes), scores, batch_index)
    )
    order = np.lexsort((-box_scores, box_scenes))
    order = order[box_scores[order] > min_score]
    clusters = np.full(len(scores), -1)
    for indices in np.split(order, np.flatnonzero(np.diff(box_scenes[order])) + 1):
        clusters[indices] = _cluster_scene(low[indices], high[indices], max_clusters, min_iou)
    return torch.from_numpy(clusters).to(boxes.device)


def _cluster_scene(
    low: np.ndarray, high: np.ndarray, max_clusters: int, min_iou: float
) -> np.ndarray:
    """Cluster the boxes of one scene, given their corners [V, 3] in descending order of score."""
    clusters, indices = np.full(len(low), -1), np.arange(len(low))
    remaining = np.vstack([low.T, high.T, (high - low).prod(1)], dtype=float)  # [7, V]
    for cluster in range(max_clusters):
        if not len(indices):
            break
        seed = remaining[:, :1]
        overlap = np.minimum(remaining[3:6], seed[3:6]) - np.maximum(remaining[:3], seed[:3])
        x, y, z = overlap.clip(0)
        intersection = x * y * z
        is_member = intersection > min_iou * (seed[6] + remaining[6] - intersection)
        is_member[0] = True
        clusters[indices[is_member]] = cluster
        remaining, indices = remaining.compress(~is_member, 1), indices[~is_member]
    return clusters
