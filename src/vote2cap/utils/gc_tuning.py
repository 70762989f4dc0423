"""Tuning of Python's cyclic garbage collector, for processes that vote2cap owns."""

import atexit
import gc
import sys


def tune_garbage_collector() -> None:
    """Raise the collection threshold, and skip the collection at exit.

    Importing torch creates a million long-lived objects. Traversing them during the import and
    again at exit would take a fifth of a short command's run time.
    """
    gc.set_threshold(10_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Triton would report its uncollected objects as leaks
        gc.freeze()
