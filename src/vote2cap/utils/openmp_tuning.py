"""Reduction of OpenMP spin-waiting under CPU contention.

OpenMP threads spin at barriers, which is fastest on idle cores. On shared cores they spin for a
descheduled thread, and a step takes many times as long. GNU OpenMP reads its wait policy only at
start-up, but it barely spins while it has more threads than there are cores. So a monitor thread
keeps a team of idle threads while this process waits in the run queue. Results are unaffected.
"""

import ctypes
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

from threadpoolctl import threadpool_info

_POLL_INTERVAL_SECONDS = 0.25
_CONTENTION_THRESHOLD = 0.08  # run-queue wait as a fraction of wall time
_OMP_PAUSE_SOFT = 1


@cache
def start_contention_monitor() -> None:
    """Start the monitor thread for the lifetime of this process. Import torch first."""
    for library in threadpool_info():
        is_gnu_on_linux = library["prefix"] == "libgomp" and Path("/proc/self/schedstat").exists()
        if is_gnu_on_linux and library["num_threads"] > 1:
            openmp = ctypes.CDLL(library["filepath"])
            Thread(target=_monitor_contention, args=[openmp], daemon=True).start()


def _monitor_contention(openmp: ctypes.CDLL) -> None:
    no_op, core_count = ctypes.CDLL(None).getpid, len(os.sched_getaffinity(0))
    wait_time, was_contended = _read_run_queue_seconds(), False
    while True:
        time.sleep(_POLL_INTERVAL_SECONDS)
        previous, wait_time = wait_time, _read_run_queue_seconds()
        is_contended = wait_time - previous > _CONTENTION_THRESHOLD * _POLL_INTERVAL_SECONDS
        if is_contended and not was_contended:
            openmp.GOMP_parallel(no_op, None, core_count + 1, 0)  # the team persists, sleeping
        elif was_contended and not is_contended:
            openmp.omp_pause_resource_all(_OMP_PAUSE_SOFT)  # ends only this thread's team
        was_contended = is_contended


def _read_run_queue_seconds() -> float:
    """Return the total time that this process's threads have waited for a core."""
    nanoseconds = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError, IndexError):  # the thread has exited
            nanoseconds += int((thread / "schedstat").read_text().split()[1])
    return nanoseconds / 1e9
