"""Launching of distributed training with torchrun, on one node or in a Slurm allocation."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from vote2cap.errors import InputError

_PR_SET_PDEATHSIG = 1


def launch_workers(
    name: str, settings: str, out: Path, log: Path | None, nodes: int, processes: int
) -> None:
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    cpus = int(os.environ.get("OMP_NUM_THREADS", processes))
    if nodes == 1:
        command.append("--standalone")
    elif "SLURM_JOB_ID" in os.environ:
        endpoint = f"{socket.gethostname()}:{_find_free_port()}"
        # Snakemake's Slurm plugin removes SLURM_CPUS_PER_TASK, so srun must be told.
        allocation = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={cpus}"]
        command = ["srun", *allocation, "--kill-on-bad-exit", *command]
        command += [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}"]
    else:
        raise InputError(f"compute.nodes={nodes} requires Slurm: add --profile profiles/slurm")
    # Without "--", torchrun takes --log for an abbreviation of its own options.
    command += ["-m", "--", "vote2cap", "stage", name, "--settings", settings]
    command += ["--rank-writes-to", str(out), *(["--log", str(log)] if log else [])]
    threads = max(cpus // processes, 1)
    # If we are sent SIGTERM, so is torchrun, and its ranks save a checkpoint first.
    result = subprocess.run(
        command, env=os.environ | get_thread_limits(threads), preexec_fn=terminate_with_parent
    )
    if result.returncode:
        raise InputError(
            f"{name}: a rank failed (torchrun exit code {result.returncode}); see above"
        )


def get_thread_limits(cpus: int) -> dict[str, str]:
    return {f"{name}_NUM_THREADS": str(cpus) for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}


def terminate_with_parent() -> None:
    """Request SIGTERM when the parent exits, as ranks do not share the job's process group."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]
