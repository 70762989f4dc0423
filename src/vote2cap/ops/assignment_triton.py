"""The Hungarian algorithm (shortest augmenting paths) in Triton, with one warp per problem."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def solve_assignment(cost: Tensor, row_mask: Tensor) -> Tensor:
    problem_count, row_count, column_count = cost.shape
    padded = torch.nn.functional.pad(cost, (0, max(row_count - column_count, 0))).contiguous()
    if row_count > column_count:  # surplus rows match dummy columns of the highest cost
        padded[..., column_count:] = cost.amax() + 1
    result = cost.new_full((problem_count, row_count), -1, dtype=torch.int64)
    _assignment_kernel[(problem_count,)](
        padded, row_mask.contiguous(), result, row_count, padded.shape[2],
        COLUMNS=triton.next_power_of_2(padded.shape[2]), num_warps=1,
    )  # fmt: skip
    return result.masked_fill(result >= column_count, -1)


@triton.jit
def _select_lane(values: tl.tensor, one_hot: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(one_hot, values, 0))


@triton.jit
def _assignment_kernel(
    cost: tl.tensor, row_mask: tl.tensor, result: tl.tensor, row_count: tl.tensor,
    column_count: tl.tensor, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(0).to(tl.int64)
    cost += problem * row_count * column_count
    column = tl.arange(0, COLUMNS)
    mask = column < column_count
    assigned_row = tl.full([COLUMNS], -1, tl.int32)
    potential = tl.zeros([COLUMNS], tl.float32)

    for row in range(row_count):
        if tl.load(row_mask + problem * row_count + row):
            # Run Dijkstra over the columns until it reaches an unassigned column.
            dist = tl.load(cost + row * column_count + column, mask, 0.0) - potential
            predecessor = tl.full([COLUMNS], -1, tl.int32)
            unvisited = mask
            min_dist = tl.min(tl.where(unvisited, dist, float("inf")))
            current = tl.min(tl.where(unvisited & (dist == min_dist), column, COLUMNS))
            current_row = _select_lane(assigned_row, column == current)
            while current_row >= 0:
                unvisited = unvisited & (column != current)
                reduced = tl.load(cost + current_row * column_count + column, mask, 0.0) - potential
                new_dist = min_dist + (reduced - _select_lane(reduced, column == current))
                is_shorter = unvisited & (new_dist < dist)
                dist = tl.where(is_shorter, new_dist, dist)
                predecessor = tl.where(is_shorter, current, predecessor)
                min_dist = tl.min(tl.where(unvisited, dist, float("inf")))
                current = tl.min(tl.where(unvisited & (dist == min_dist), column, COLUMNS))
                current_row = _select_lane(assigned_row, column == current)
            potential = tl.where(unvisited, potential, potential + dist - min_dist)
            # Augment: assign each column on the path to the row of its predecessor.
            while current >= 0:
                previous = _select_lane(predecessor, column == current)
                new_row = tl.where(
                    previous < 0, row, _select_lane(assigned_row, column == previous)
                )
                assigned_row = tl.where(column == current, new_row, assigned_row)
                current = previous
    tl.store(result + problem * row_count + assigned_row, column, assigned_row >= 0)
