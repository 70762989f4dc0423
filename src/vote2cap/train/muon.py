"""Muon (Jordan et al., 2024): momentum with approximately orthogonalised matrix updates.

`torch.optim.Muon` processes one matrix at a time, always computes in bfloat16, which most CPUs
lack, and cannot skip a step without a host synchronisation.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

from vote2cap.model.layers import OutputHead
from vote2cap.train.optimisers import Optimiser

_MOMENTUM = 0.95
# This quintic iteration drives the singular values to about 1.
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
_UPDATE_RMS = 0.6  # relative to the learning rate. AdamW's is about 0.2; the demo diverges at 1.0
_MIN_DIMENSION = 20  # smaller matrices take raw inputs or output coordinates


def list_hidden_matrices(module: nn.Module) -> list[Tensor]:
    """Return the hidden linear weights of `module`, which use Muon instead of AdamW."""
    linears = (child for child in module.modules() if isinstance(child, nn.Linear))
    weights = (linear.weight for linear in linears if not isinstance(linear, OutputHead))
    return [weight for weight in weights if min(weight.shape) >= _MIN_DIMENSION]


class Muon(Optimiser):
    def _update_weights(
        self, weights: list[Tensor], gradients: list[Tensor], lr: Tensor | float, skip: Tensor
    ) -> None:
        """Apply a Muon update to `weights`, batching matrices of equal shape.

        Each batch's momentum is stored in `state` under its first matrix.
        """
        pairs_by_shape = defaultdict(list)
        for weight, gradient in zip(weights, gradients):
            pairs_by_shape[weight.shape].append((weight, gradient))
        for shape, pairs in pairs_by_shape.items():
            matrices, gradient = [w for w, _ in pairs], torch.stack([g for _, g in pairs])
            if matrices[0] not in self.state:
                self.state[matrices[0]] = {"momentum": torch.zeros_like(gradient)}
            momentum = self.state[matrices[0]]["momentum"]
            momentum.lerp_(momentum.where(skip, gradient), 1 - _MOMENTUM)
            update = orthogonalise_matrices(gradient.lerp(momentum, _MOMENTUM)).float()
            update *= _UPDATE_RMS * max(shape) ** 0.5
            update.add_(torch.stack(matrices), alpha=self.weight_decay)
            torch._foreach_sub_(matrices, (lr * update).masked_fill(skip, 0).unbind())


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Approximately orthogonalise `matrices` [B, rows, columns] by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
