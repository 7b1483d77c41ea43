"""Logging for the dispatcher, workers and web server, as text or JSON, with secrets redacted."""

import json
import logging
import os
import re
import sys
import threading
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import unquote

# What a call may pass as `extra`, to become a field of its own in JSON.
FIELDS = ("key", "batch", "stage", "code")
SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN", "PIXMILL_WEB_TOKEN")
# An IAM role's credentials are in no variable, and storage quotes them in some of its errors.
SECRET_AFTER = (
    r"(://[^/\s:@]*:)[^/\s]+(?=@)",
    r"(x-amz-security-token[=:] ?|signature=|[?&]password=|<Token-\d>)[^\s&<]+",
)
HIDDEN = "***"


def start_logging(format: Literal["text", "json"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if format == "json" else TextLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log = logging.getLogger("pixmill")
    log.setLevel(logging.INFO)
    sys.excepthook = lambda *error: log.critical("The process failed.", exc_info=error)
    threading.excepthook = lambda one: log.error("A thread failed.", exc_info=one.exc_value)


def printable(text: str) -> str:
    """Escape control characters, so that a key cannot control a terminal or forge a log line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def redact(text: str) -> str:
    """Hide every password, access key and token."""
    passwords = re.findall(r"://[^:]*:(.+)@", os.environ.get("PIXMILL_REDIS_URL", ""))
    values = (os.environ.get(name, "") for name in SECRET_VARIABLES)
    for secret in sorted({*passwords, *map(unquote, passwords), *values} - {""}, key=len)[::-1]:
        text = text.replace(secret, HIDDEN)
    for pattern in SECRET_AFTER:
        text = re.sub(pattern, rf"\1{HIDDEN}", text, flags=re.IGNORECASE)
    return text


class _Redacting(logging.Formatter):
    def texts(self, record: logging.LogRecord) -> tuple[str, str]:
        """The message and the traceback, which may be empty."""
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        return redact(record.getMessage()), redact(traceback)


class TextLines(_Redacting):
    def format(self, record: logging.LogRecord) -> str:
        message, traceback = self.texts(record)
        lines = [f"{self.formatTime(record)} {record.levelname} {message}"]
        return "\n  ".join(map(printable, lines + traceback.splitlines()))


class JsonLines(_Redacting):
    def format(self, record: logging.LogRecord) -> str:
        message, traceback = self.texts(record)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": message,
            **{name: getattr(record, name) for name in FIELDS if hasattr(record, name)},
        }
        return json.dumps(line | ({"traceback": traceback} if traceback else {}))
