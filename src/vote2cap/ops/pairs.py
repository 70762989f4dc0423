"""Neighbour lists flattened into (centre, point) index pairs.

Most entries of a list are padding that repeats its first entry. On CPU only the distinct pairs are
stored, with their multiplicities. On GPU all pairs are stored, because static shapes are faster.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class NeighbourPairs(NamedTuple):
    centre_index: Tensor  # [P], indices into the flattened [B * M] centres; ascending
    point_index: Tensor  # [P], indices into the flattened [B * N] points
    list_length: int
    entry_count: int  # B * M * K
    starts: Tensor | None = None  # [B * M + 1], each centre's first pair; None for all pairs
    repeats: Tensor | None = None  # [P], the multiplicity of each pair in its list


def build_all_pairs(neighbours: Tensor, points_per_scene: int) -> NeighbourPairs:
    """Return one pair per entry of `neighbours` [B, M, K], the output of `ball_query`."""
    batch_size, _, list_length = neighbours.shape
    scene_offset = torch.arange(batch_size, device=neighbours.device) * points_per_scene
    centre_index = torch.arange(neighbours.numel(), device=neighbours.device) // list_length
    point_index = (neighbours + scene_offset[:, None, None]).flatten()
    return NeighbourPairs(centre_index, point_index, list_length, len(centre_index))


def build_distinct_pairs(neighbours: Tensor, points_per_scene: int) -> NeighbourPairs:
    """Return the pairs of `neighbours` [B, M, K] without padding, which `repeats` counts."""
    centre_count, list_length = neighbours.shape[1:]
    lists = neighbours.flatten(0, 1)
    is_distinct = lists != lists[:, :1]
    is_distinct[:, 0] = True
    centre_index, slot = is_distinct.nonzero(as_tuple=True)
    starts = torch.cat([(slot == 0).nonzero()[:, 0], slot.new_tensor([len(slot)])])
    repeats = torch.ones(len(slot))
    repeats[starts[:-1]] += list_length - starts.diff()
    point_index = lists[centre_index, slot] + centre_index // centre_count * points_per_scene
    return NeighbourPairs(centre_index, point_index, list_length, lists.numel(), starts, repeats)


def build_pairs(neighbours: Tensor, points_per_scene: int) -> NeighbourPairs:
    build = build_distinct_pairs if neighbours.is_cpu else build_all_pairs
    return build(neighbours, points_per_scene)
