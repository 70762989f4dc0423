"""Device selection, and performance tuning of the process."""

import ctypes
import platform

import torch

from vote2cap.errors import InputError
from vote2cap.utils.openmp_tuning import start_contention_monitor

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune_process() -> None:
    """Tune malloc and OpenMP. Call it only in a compute-bound process that vote2cap owns."""
    _disable_malloc_trim()
    start_contention_monitor()


def _disable_malloc_trim() -> None:
    """Make glibc reuse large freed blocks; page faults otherwise take half a CPU training step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def resolve_device(name: str | torch.device) -> torch.device:
    """Validate and return the device `name`. `auto` is CUDA if available, otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} not found: GPU count is {torch.cuda.device_count()}")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()
