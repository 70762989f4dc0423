"""One optimisation step on an objective."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from vote2cap.train.config import MleConfig, StageConfig
from vote2cap.train.cuda_graphs import CudaGraphRunner
from vote2cap.train.muon import Muon, list_hidden_matrices
from vote2cap.train.objectives import REWARD, Objective
from vote2cap.train.optimisers import AdamW, ParamGroup
from vote2cap.utils.devices import has_fast_bfloat16
from vote2cap.utils.distributed import all_reduce_sum, average_gradients, broadcast_from_rank0


class TrainStep:
    def __init__(
        self, objective: Objective, config: StageConfig, pretrained_names: Collection[str] = ()
    ) -> None:
        """Create the optimisers, and broadcast the weights from rank 0.

        Parameters in `pretrained_names` get the constant `config.pretrained_learning_rate`.
        """
        self.objective, self.config = objective, config
        module = objective.trainable_module
        weights = dict(module.named_parameters())
        self._weights = list(weights.values())
        self._running_stats = [b for name, b in module.named_buffers() if "running_" in name]
        self.device = self._weights[0].device
        self._rate = torch.tensor(config.learning_rate, device=self.device)
        muon_weights = set(list_hidden_matrices(module) if config.optimiser == "muon" else ())
        pretrained_lr = config.pretrained_learning_rate if isinstance(config, MleConfig) else 0.0

        def build_param_groups(for_muon: bool) -> list[ParamGroup]:
            subset = {name: w for name, w in weights.items() if (w in muon_weights) == for_muon}
            new = [weight for name, weight in subset.items() if name not in pretrained_names]
            pretrained = [weight for name, weight in subset.items() if name in pretrained_names]
            return [ParamGroup(new, self._rate), ParamGroup(pretrained, pretrained_lr)]

        self.optimisers = (
            AdamW(build_param_groups(for_muon=False), config.weight_decay),
            Muon(build_param_groups(for_muon=True), config.weight_decay),
        )
        self._use_bfloat16 = config.precision == "mixed" and has_fast_bfloat16(self.device)
        update = self._update_weights
        self._run_update = CudaGraphRunner(update) if objective.capturable else update
        broadcast_from_rank0(weight.detach() for weight in self._weights)

    def __call__(self, inputs: tuple[Any, ...], progress: float) -> dict[str, Tensor]:
        """Run one step at `progress` (0..1) of the learning rate schedule, and return the losses.

        If a loss or a gradient is not finite, the update is skipped and "total" is NaN.
        """
        if self.objective.model.training != self.objective.training_mode:
            self.objective.model.train(self.objective.training_mode)
        self._rate.fill_(self.config.compute_learning_rate(progress))
        with self._create_autocast():
            prepared = self.objective.prepare_inputs(*inputs)
        return self._run_update(*prepared)

    def state_dict(self) -> dict[str, Any]:
        optimiser_states = [optimiser.state_dict() for optimiser in self.optimisers]
        return {"weights": self.objective.model.state_dict(), "moments": optimiser_states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.objective.model.load_state_dict(state_dict["weights"])
        for optimiser, optimiser_state in zip(self.optimisers, state_dict["moments"]):
            optimiser.load_state_dict(optimiser_state)

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(
            self.device.type, torch.bfloat16, self._use_bfloat16, cache_enabled=False
        )

    def _update_weights(self, *prepared: Any) -> dict[str, Tensor]:
        # The forward pass updates batch norm's running statistics, which a skipped step restores.
        running_stats = self._running_stats
        previous_stats = torch.cat(running_stats) if running_stats else None
        with self._create_autocast():
            losses = self.objective.compute_losses(*prepared)
        total = torch.stack([loss for name, loss in losses.items() if name != REWARD]).sum()
        total.backward()
        average_gradients(self._weights)
        max_norm = self.config.max_gradient_norm
        gradient_norm = nn.utils.clip_grad_norm_(self._weights, max_norm, foreach=True)
        # As with GradScaler, the flag stays on the device, which avoids a host synchronisation.
        skip = ~(gradient_norm + all_reduce_sum(total.detach())).isfinite()
        with self._create_autocast():
            for optimiser in self.optimisers:
                optimiser.step(skip)
        if previous_stats is not None:
            next_stats = previous_stats.where(skip, torch.cat(running_stats))
            torch._foreach_copy_(running_stats, next_stats.split(list(map(len, running_stats))))
        losses["total"] = total.masked_fill(skip, torch.nan)
        return {name: loss.detach() for name, loss in losses.items()}
