"""The daemon's log on standard error: for a terminal, for journald, or as JSON."""

import datetime
import json
import logging
import os
import sys
import threading
from enum import StrEnum

from controller.text import printable

TEXT_LINE = "%(asctime)s %(levelname)s %(message)s"
_FIELDS = ("cluster", "node", "action", "reason")  # given as a record's `extra`
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6, logging.DEBUG: 7}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """A traceback keeps its lines, but may quote what a user wrote."""
        return "\n".join(map(printable, super().format(record).split("\n")))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        return json.dumps(
            {
                "time": moment.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "message": record.getMessage(),
                **{field: getattr(record, field, None) or None for field in _FIELDS},
                "traceback": self.formatException(record.exc_info) if record.exc_info else None,
            }
        )


class _JournalHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """journald makes an entry of each line, and takes its priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _SYSLOG_PRIORITIES.get(record.levelno, 6)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).split("\n"))


def goes_to_journal() -> bool:
    """The variable is inherited, so it counts only if it names our own standard error."""
    try:
        stream = os.fstat(sys.stderr.fileno())
    except (OSError, AttributeError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def start_logging(line_format: str = TEXT_LINE, log_format: LogFormat = LogFormat.TEXT) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if goes_to_journal():
        handler, line_format = _JournalHandler(), "%(message)s"
    handler.setFormatter(_JsonFormatter() if log_format is LogFormat.JSON else _TextFormatter(line_format))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("controller").setLevel(logging.INFO)
    logging.captureWarnings(True)
    threading.excepthook = _log_end_of_thread


def _log_end_of_thread(ending: threading.ExceptHookArgs) -> None:
    name = ending.thread.name if ending.thread else ""
    logging.getLogger(__name__).error("a bug ended the thread %s", name, exc_info=ending.exc_value)
