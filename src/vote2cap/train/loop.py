"""The training loop shared by all stages.

It writes the checkpoint `last.pt` and the metrics in `curves/` to the run's directory.
"""

import logging
import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vote2cap.errors import InputError
from vote2cap.migrations.stamps import migrate_history
from vote2cap.train.checkpoints import CheckpointManager, StateDict, seed_step
from vote2cap.train.metrics_log import MetricsLogger
from vote2cap.train.objectives import REWARD
from vote2cap.train.step import TrainStep
from vote2cap.utils.distributed import all_reduce_sum, broadcast_from_rank0, get_world_size
from vote2cap.utils.progress import console, console_log, track_progress

log = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 5
_TARGET_LOG_COUNT, _MAX_LOG_INTERVAL = 50, 100


class BatchSource(NamedTuple):
    """The training inputs, which must be a deterministic function of the step index."""

    step_count: int
    iterate_inputs: Callable[[int], Generator[tuple[Any, ...], None, None]]  # from a first step
    get_scene_names: Callable[[int], list[str]]  # of one step, for error messages


@dataclass
class History:
    step: int = 0  # the number of completed steps
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    curves: dict[int, dict[str, float]] = field(default_factory=dict)  # logged metrics, by step
    recent_losses: list[dict[str, float]] = field(default_factory=list)  # not yet logged
    skipped: list[int] = field(default_factory=list)  # steps whose loss was not finite
    validated: int = -1  # the step of the last validation
    decoders: dict[str, float] = field(default_factory=dict)  # their scores at `best_step`


@dataclass
class TrainingRun:
    name: str
    train_step: TrainStep
    batch_source: BatchSource
    validate: Callable[[], dict[str, float]]  # its first score selects the best weights
    directory: Path
    seed: int
    checkpoint_minutes: float

    def train(self) -> History:
        """Train from the last checkpoint to the last step, then load the best weights."""
        checkpoints = CheckpointManager(self.directory / "last.pt", self.checkpoint_minutes)
        self._logger = MetricsLogger(self.directory)
        self._history = history = self._restore_state(checkpoints.load_state())
        # Losses stay on the device until needed, as copying them to the host synchronises.
        self._pending_losses: list[dict[str, Tensor]] = []
        step_count, start_time = self.batch_source.step_count, time.monotonic()
        validate_every = self.train_step.config.validate_every
        inputs = self.batch_source.iterate_inputs(history.step)
        with closing(self._logger), closing(inputs):
            tracked_inputs = track_progress(inputs, self.name, step_count, history.step)
            while history.validated < step_count:
                if history.validated < 0:
                    validation_step = 0  # the initial weights are a candidate for selection
                else:
                    validation_step = min(history.validated + validate_every, step_count)
                with checkpoints.defer_sigterm(self._get_state) as on_step_end:
                    for step_inputs in islice(tracked_inputs, validation_step - history.step):
                        self._run_step(step_inputs, validation_step)
                        on_step_end()
                self._run_validation(time.monotonic() - start_time)
                checkpoints.save_state(self._get_state())
        self.train_step.objective.model.load_state_dict(history.best_weights)
        return history

    def _run_step(self, inputs: tuple[Any, ...], validation_step: int) -> None:
        history, step_count = self._history, self.batch_source.step_count
        seed_step(self.seed, history.step, self.train_step.device)
        self._pending_losses.append(self.train_step(inputs, history.step / step_count))
        history.step += 1
        log_interval = min(max(step_count // _TARGET_LOG_COUNT, 1), _MAX_LOG_INTERVAL)
        if history.step == validation_step or history.step % log_interval == 0:
            self._flush_losses()
            recent, history.recent_losses = history.recent_losses, []
            names = recent[0] if recent else ()
            means = {name: fmean(losses[name] for losses in recent) for name in names}
            self._log_metrics({_get_metric_name(name): mean for name, mean in means.items()})

    def _flush_losses(self) -> None:
        """Average the pending losses over the ranks, and move them to `History.recent_losses`."""
        history = self._history
        pending, self._pending_losses = self._pending_losses, []
        if not pending:
            return
        stacked = torch.stack([torch.stack(list(losses.values())) for losses in pending])
        means = (all_reduce_sum(stacked) / get_world_size()).tolist()
        for step, values in enumerate(means, history.step - len(pending)):
            if all(map(math.isfinite, values)):
                history.recent_losses.append(dict(zip(pending[0], values)))
            else:
                self._report_skipped_step(step)

    def _report_skipped_step(self, step: int) -> None:
        skipped, scenes = self._history.skipped, ", ".join(self.batch_source.get_scene_names(step))
        skipped.append(step)
        log.warning("%s skipped step %d: non-finite loss on %s", self.name, step + 1, scenes)
        if all(step - offset in skipped for offset in range(MAX_CONSECUTIVE_SKIPS)):
            raise InputError(
                f"{self.name}: non-finite loss in {MAX_CONSECUTIVE_SKIPS} consecutive steps, last "
                f"on {scenes}; lower its learning_rate, or list corrupted scenes in raw.exclude"
            )

    def _run_validation(self, elapsed_seconds: float) -> None:
        history, model = self._history, self.train_step.objective.model
        broadcast_from_rank0(model.buffers())
        scores = self.validate()
        history.validated = history.step
        self._log_metrics({f"validation/{name}": score for name, score in scores.items()})
        selection_score = next(iter(scores.values()))
        if selection_score >= history.best_score:
            weights = model.state_dict()
            history.best_weights = {name: w.to("cpu", copy=True) for name, w in weights.items()}
            history.best_score, history.best_step = selection_score, history.step
        metrics = history.curves[history.step]
        summary = [f"{name} {score:.1f}" for name, score in scores.items()]
        if REWARD in metrics:
            summary.insert(0, f"reward {metrics[REWARD]:.1f}")
        elif "loss/total" in metrics:
            summary.insert(0, f"loss {metrics['loss/total']:.2f}")
        console.print(
            f"{self.name}: step {history.step}/{self.batch_source.step_count}  "
            f"{'  '.join(summary)}  ({elapsed_seconds:.0f} s)"
        )

    def _get_state(self) -> StateDict:
        self._flush_losses()
        return {"history": vars(self._history), **self.train_step.state_dict()}

    def _restore_state(self, state: StateDict | None) -> History:
        if state is None:
            return History()
        history = History(**migrate_history(state["history"]))
        self.train_step.load_state_dict(state)
        for step, metrics in history.curves.items():
            self._logger.write(step, metrics)
        console.print(f"{self.name}: resuming after step {history.step}")
        return history

    def _log_metrics(self, metrics: dict[str, float]) -> None:
        self._history.curves.setdefault(self._history.step, {}).update(metrics)
        self._logger.write(self._history.step, metrics)
        if not console.quiet:
            line = "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
            console_log.info("  %d/%d  %s", self._history.step, self.batch_source.step_count, line)


def _get_metric_name(loss_name: str) -> str:
    return loss_name if loss_name == REWARD else f"loss/{loss_name}"
