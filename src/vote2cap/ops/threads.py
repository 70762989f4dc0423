"""A decorator for Numba kernels that accept tensors and use torch's thread count."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch


def cpu_kernel(reorder_sums: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that compiles a function with parallel `prange` loops.

    The function must write its results into its arguments. `reorder_sums` enables the fast-math
    flags that let reductions vectorise.
    """

    def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
        fastmath = {"reassoc", "contract", "nsz", "arcp"} if reorder_sums else False
        kernel = numba.njit(parallel=True, cache=True, fastmath=fastmath, error_model="numpy")(
            function
        )

        def launch_kernel(*arguments: Any) -> None:
            thread_count = torch.get_num_threads()
            numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
            kernel(*(_to_numpy(arg) if torch.is_tensor(arg) else arg for arg in arguments))
            if torch.get_num_threads() != thread_count:  # Numba's start-up resets OpenMP's count
                torch.set_num_threads(thread_count)

        return launch_kernel

    return compile_kernel


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Return a NumPy view of `tensor`; bfloat16 is viewed as uint16 (see `floats_numba`)."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
