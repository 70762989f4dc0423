"""Farthest point sampling and ball query from the optional pointnet2-ops extension.

Its sampling breaks ties in a different order and skips points within 3 cm of the origin, so its
indices can differ from those of the other backends.
"""

import math

from pointnet2_ops import pointnet2_utils
from torch import Tensor


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    return pointnet2_utils.furthest_point_sample(xyz, count).long()


def ball_query(xyz: Tensor, centres: Tensor, squared_radius: float, count: int) -> Tensor:
    return pointnet2_utils.ball_query(math.sqrt(squared_radius), count, xyz, centres).long()
