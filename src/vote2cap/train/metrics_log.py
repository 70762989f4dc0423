"""Logging of training metrics, as TSV files for DVC and, if it is installed, to TensorBoard."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from vote2cap.files import remove_path
from vote2cap.utils.distributed import get_rank


class MetricsLogger:
    """A TSV and TensorBoard metrics writer that is active only on rank 0.

    The constructor deletes existing logs, which may contain steps after the last checkpoint.
    """

    def __init__(self, run_directory: Path) -> None:
        self.directory, self._summary_writer = run_directory / "curves", None
        if get_rank():
            return
        remove_path(self.directory)
        remove_path(run_directory / "tensorboard")
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._summary_writer = SummaryWriter(run_directory / "tensorboard", flush_secs=20)

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        if get_rank():
            return
        for name, value in metrics.items():
            path = self.directory / f"{name}.tsv"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as stream:
                header = "" if stream.tell() else f"step\t{path.name.removesuffix('.tsv')}\n"
                stream.write(f"{header}{step}\t{value}\n")
            if self._summary_writer:
                self._summary_writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._summary_writer:
            self._summary_writer.close()
