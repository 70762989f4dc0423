"""Filtering of Snakemake's console output. Its log file is not filtered."""

import logging


def hide_routine_messages(logger: logging.Logger) -> None:
    """Filter INFO records from the console handlers of `logger`.

    User-defined jobs, shell commands and the log file's path are still shown.
    """

    def should_emit_record(record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        if event == "job_info":
            is_stage = "vote2cap stage" in str(getattr(record, "shellcmd", ""))
            return bool(getattr(record, "output", None)) and not is_stage
        is_routine = record.levelno == logging.INFO and event != "shellcmd"
        return not is_routine or str(record.msg).startswith("Complete log")

    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(should_emit_record)
