"""Generated rooms as unannotated scan files, and a stub detector that requires no training."""

import numpy as np
import tiny
import torch
from conftest import SEED
from raw_scans import write_ply
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import compute_boxes_by_label
from vote2cap.inference.api import Model
from vote2cap.model.network import Vote2Cap
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.scanning import scan_room


def make_room(seed=0):
    """Return the scanned surface of a generated room."""
    rng = np.random.default_rng(seed)
    return scan_room(generate_room(rng), rng)[0]


def write_room(path, surface, xyz=None, faces=True):
    """Write `surface` as a PLY file and return `path`. `xyz` replaces its coordinates."""
    xyz = surface.xyz.astype("f4") if xyz is None else xyz
    return write_ply(path, surface.triangles if faces else None, xyz, surface.rgb)


def make_tiny_model(room_side=9.0):
    """Return an untrained, seeded model on the CPU."""
    torch.manual_seed(SEED)
    return Model(Vote2Cap(tiny.CONFIG, tiny.VOCABULARY), torch.device("cpu"), room_side)


def detect_red_clusters(cloud):
    """Return one proposal per cluster of red points, as a stub for the network."""
    xyz = cloud[cloud[:, 3] > 0.5, :3].numpy()
    tree = KDTree(xyz)
    cluster_count, cluster_ids = connected_components(
        tree.sparse_distance_matrix(tree, 0.5, output_type="coo_matrix")
    )
    boxes = compute_boxes_by_label(xyz, cluster_ids, cluster_count)
    probabilities = np.zeros((cluster_count, 19), "f4")
    probabilities[:, 18] = 0.5 / (1 + boxes[:, 3:].prod(1))
    probabilities[:, 2] = 1 - probabilities[:, 18]
    return Proposals(boxes, probabilities, ["red"] * cluster_count, tiny.CONFIG.classes)
