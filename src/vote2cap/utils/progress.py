"""Progress reporting and logging, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from operator import length_hint
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from rich import progress
from rich.console import Console

from vote2cap.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
_LOG_INTERVAL_SECONDS = 60


class _LoggingConsole(Console):
    """A console that also logs printed lines to `vote2cap.console`, which jobs write to a file."""

    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*objects, **options)
        if not self.quiet and objects and isinstance(objects[0], str):  # not a bar's control codes
            console_log.info(objects[0])


console = _LoggingConsole(stderr=True, markup=False, highlight=False, soft_wrap=True)
console_log = logging.getLogger("vote2cap.console")
console_log.setLevel(logging.INFO)
console_log.propagate = False


@contextmanager
def log_to_file(path: Path | None) -> Iterator[None]:
    """Append printed lines, `console_log`, warnings and any exception to `path`, unless None."""
    if path is None:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    handler, loggers = logging.FileHandler(path, encoding="utf-8"), (logging.root, console_log)
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        exc_info = None if isinstance(error, InputError) else sys.exc_info()
        handler.handle(logging.makeLogRecord({"msg": f"Error: {error}", "exc_info": exc_info}))
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


def track_progress(
    items: Iterable[T], label: str, total: int | None = None, completed: int = 0
) -> Iterator[T]:
    """Yield `items` with a transient progress bar, or one line a minute if not on a terminal."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False,
        disable=not console.is_terminal,
    )  # fmt: skip
    if bar.disable:
        yield from _log_progress(items, label, total or completed + length_hint(items), completed)
        return
    with bar:
        yield from bar.track(items, total, completed=completed, description=label)


def _log_progress(items: Iterable[T], label: str, total: int, completed: int) -> Iterator[T]:
    start_time = last_log_time = monotonic()
    for count, item in enumerate(items, 1):
        yield item
        now = monotonic()
        if now - last_log_time >= _LOG_INTERVAL_SECONDS and completed + count < total:
            seconds = (now - start_time) / count * (total - completed - count)
            remaining = timedelta(seconds=round(seconds))
            console.print(f"{label}: {completed + count:,} of {total:,}, {remaining} left")
            last_log_time = now


def run_for_each(items: Sequence[T], function: Callable[[T], object], label: str) -> None:
    """Call `function` on every item, then raise one InputError that lists all failures."""
    errors: list[InputError] = []
    list(map_collecting_errors(items, function, label, errors))
    raise_collected_errors(errors, len(items))


def map_collecting_errors(
    items: Sequence[T], function: Callable[[T], R], label: str, errors: list[InputError]
) -> Iterator[R]:
    """Yield `function(item)` for each item that succeeds; append each InputError to `errors`."""
    for item in track_progress(items, label):
        try:
            result = function(item)
        except InputError as error:
            errors.append(error.with_traceback(None))  # a traceback keeps the scene in memory
        else:
            yield result


def raise_collected_errors(errors: Sequence[InputError], item_count: int) -> None:
    if errors:
        header = f"{len(errors)} of {item_count} scenes failed:" if item_count > 1 else ""
        raise InputError((header + "".join(f"\n  {error}" for error in errors)).strip())


def format_truncated_list(names: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` names with commas, followed by the count of omitted names."""
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + suffix
