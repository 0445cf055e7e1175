"""A worker's log on standard error: a JSON object a line for machines, or text for people."""

import json
import logging
import sys
from datetime import UTC, datetime

from fyke.core import jit
from fyke.core.terminal import harmless
from fyke.settings.http import LogSettings

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class JsonFormatter(logging.Formatter):
    """Writes `time`, `level`, `logger` and `message`, then whatever came as `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        entry = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        extra = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry | extra, default=str)


class TextFormatter(logging.Formatter):
    """Writes the time, the level and the message, whose control characters are spelled out."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%H:%M:%S")
        return f"{time} {record.levelname.lower():7} {harmless(record.message)}"


def configure(settings: LogSettings) -> None:
    """Send the whole process's log, warnings included, to standard error."""
    as_text = settings.format == "text" or (settings.format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    jit.report = logging.getLogger("fyke.compile").info
    logging.getLogger("fyke").setLevel(settings.level.upper())
    # aiokafka logs each retry as an error, many times a second, and the worker reports what comes
    # of them. Its debug level is never used: there it prints requests, credentials and all.
    verbose = settings.level == "debug"
    logging.getLogger("aiokafka").setLevel(logging.INFO if verbose else logging.CRITICAL + 1)
