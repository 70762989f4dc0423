"""Linear sum assignment: SciPy on CPU, and a Triton kernel on GPU to avoid host synchronisation."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def solve_assignment(cost: Tensor, row_mask: Tensor) -> Tensor:
    """Return the column assigned to each row in a minimum-cost one-to-one matching.

    cost [problems, rows, columns], row_mask [problems, rows] -> int64 [problems, rows]. The result
    is -1 for masked rows, and for the costliest rows if there are more rows than columns.
    """
    cost = cost.detach().float().nan_to_num(0, 0, 0)  # the loss reports a diverged model
    if cost.is_cuda:
        from vote2cap.ops import assignment_triton

        return assignment_triton.solve_assignment(cost, row_mask)
    columns = np.full(row_mask.shape, -1)
    for problem, (matrix, mask) in enumerate(zip(cost.cpu().numpy(), row_mask.cpu().numpy())):
        valid_rows = np.flatnonzero(mask)
        row_indices, column_indices = linear_sum_assignment(matrix[valid_rows])
        columns[problem, valid_rows[row_indices]] = column_indices
    return torch.from_numpy(columns).to(cost.device)
