"""Optimisers that skip a step on the device, without a host synchronisation.

They do not subclass `torch.optim.Optimizer`, whose constructor takes seconds to import the
compiler.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

ParamState = dict[str, Tensor]


class ParamGroup(NamedTuple):
    weights: Sequence[Tensor]
    lr: Tensor | float


class Optimiser(ABC):
    def __init__(self, param_groups: Sequence[ParamGroup], weight_decay: float) -> None:
        self.param_groups, self.weight_decay = param_groups, weight_decay
        self._weights = [*chain(*(group.weights for group in param_groups))]
        self.state: dict[Tensor, ParamState] = {}

    @torch.no_grad()
    def step(self, skip: Tensor) -> None:
        """Update the weights and the state unless `skip` is true, then clear the gradients."""
        for group in self.param_groups:
            weights = [weight for weight in group.weights if weight.grad is not None]
            if weights:
                self._update_weights(weights, [weight.grad for weight in weights], group.lr, skip)  # type: ignore[misc]
        for weight in self._weights:
            weight.grad = None

    @abstractmethod
    def _update_weights(
        self, weights: list[Tensor], gradients: list[Tensor], lr: Tensor | float, skip: Tensor
    ) -> None: ...

    def state_dict(self) -> dict[int, ParamState]:
        """Return the state keyed by each weight's index in the concatenated parameter groups."""
        return {index: self.state[w] for index, w in enumerate(self._weights) if w in self.state}

    def load_state_dict(self, state_dict: Mapping[int, ParamState]) -> None:
        for index, state in state_dict.items():
            weight = self._weights[index]
            self.state[weight] = {name: value.to(weight.device) for name, value in state.items()}


class AdamW(Optimiser):
    def _update_weights(
        self, weights: list[Tensor], gradients: list[Tensor], lr: Tensor | float, skip: Tensor
    ) -> None:
        for weight in weights:
            if weight not in self.state:
                zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.state[weight] = {"step": weight.new_zeros(()), **zeros}
        exp_avgs, exp_avg_sqs, steps = (
            [self.state[weight][name] for weight in weights]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            weights, gradients, exp_avgs, exp_avg_sqs, [], steps, fused=True,
            found_inf=skip.float(), capturable=skip.is_cuda, lr=lr, weight_decay=self.weight_decay,
            beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
