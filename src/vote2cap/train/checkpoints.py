"""Checkpointing of the training state, at a time interval and on SIGTERM."""

import io
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from vote2cap.files import atomic_write
from vote2cap.utils.distributed import all_reduce_sum, get_rank, get_world_size
from vote2cap.utils.progress import console
from vote2cap.utils.torch_files import read_torch_file

StateDict = dict[str, Any]


class CheckpointManager:
    def __init__(self, path: Path, interval_minutes: float) -> None:
        self.path, self._interval_seconds = path, 60 * interval_minutes
        self._saved_at = time.monotonic()

    def load_state(self) -> StateDict | None:
        """Return the saved state, or None if there is no checkpoint."""
        return read_torch_file(self.path) if self.path.exists() else None

    def save_state(self, state: StateDict) -> None:
        """On rank 0, write and fsync `state`, then atomically replace the previous checkpoint."""
        self._saved_at = time.monotonic()
        if get_rank():
            return
        buffer = io.BytesIO()
        torch.save(state, buffer)
        try:
            with atomic_write(self.path) as temporary_path, temporary_path.open("wb") as stream:
                stream.write(buffer.getbuffer())
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            hint = "the previous checkpoint is intact. Fix the cause and rerun the command"
            raise OSError(f"{self.path}: {error.strerror}; {hint}") from None

    @contextmanager
    def defer_sigterm(self, get_state: Callable[[], StateDict]) -> Iterator[Callable[[], None]]:
        """Defer SIGTERM to a step boundary, and save `get_state()` on context exit.

        Yields an end-of-step callback, which saves a checkpoint if the interval has elapsed or any
        rank has received SIGTERM, and in the latter case terminates the process.
        """
        received_signals: list[int] = []

        def on_step_end() -> None:
            is_due = time.monotonic() - self._saved_at >= self._interval_seconds
            flags = torch.tensor([is_due, bool(received_signals)]).int()
            is_due, is_terminated = map(bool, all_reduce_sum(flags))
            if is_due or is_terminated:
                self.save_state(get_state())
            if is_terminated:
                self._terminate_process()

        previous_handler = signal.signal(
            signal.SIGTERM, lambda signal_number, _: received_signals.append(signal_number)
        )
        try:
            yield on_step_end
            self.save_state(get_state())
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
        if received_signals:
            self._terminate_process()

    def _terminate_process(self) -> None:
        console.print(f"Stopped by SIGTERM. Rerun the command to resume from {self.path}")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def seed_step(seed: int, step: int, device: torch.device) -> None:
    """Seed torch from `seed`, `step` and the rank, so that resuming needs no stored RNG state."""
    step_seed = (seed * 1_000_003 + step) * get_world_size() + get_rank()
    torch.default_generator.manual_seed(step_seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(step_seed)
