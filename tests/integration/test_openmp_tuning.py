"""The monitor that limits OpenMP spin-waiting under contention. Benchmarks measure its speedup."""

import os
from pathlib import Path
from time import monotonic, sleep

import pytest
import torch
from threadpoolctl import threadpool_info

from vote2cap.utils import openmp_tuning

IS_SUPPORTED = Path("/proc/self/schedstat").exists() and any(
    library["prefix"] == "libgomp" for library in threadpool_info()
)


def wait_until(condition, timeout=30):
    deadline = monotonic() + timeout
    while not condition() and monotonic() < deadline:
        sleep(0.01)
    return condition()


def count_threads():
    return len([*Path("/proc/self/task").iterdir()])


def simulate_contention(_):
    torch.set_num_threads(2)
    matrix, contention_end = torch.randn(256, 256), float("inf")
    expected_product, initial_thread_count = matrix @ matrix, count_threads()
    openmp_tuning._read_run_queue_seconds = lambda: min(monotonic(), contention_end)
    openmp_tuning.start_contention_monitor()
    assert wait_until(lambda: count_threads() > initial_thread_count + len(os.sched_getaffinity(0)))
    assert (matrix @ matrix).equal(expected_product)
    contention_end = monotonic()
    assert wait_until(lambda: count_threads() == initial_thread_count + 1)  # the monitor thread


@pytest.mark.skipif(not IS_SUPPORTED, reason="requires GNU OpenMP on Linux")
def test_idle_threads_exist_only_during_contention():
    torch.multiprocessing.spawn(simulate_contention)
