"""Logs are one line for each event, and hold no secret."""

import json
import logging
import sys
import threading

import pytest

from pixmill.runtime.logs import start_logging

log = logging.getLogger("pixmill.test")


@pytest.fixture
def logged(monkeypatch, capsys):
    """Starts logging, and afterwards puts back all that that changes."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    for module in (sys, threading):
        monkeypatch.setattr(module, "excepthook", module.excepthook)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3/SECRET+key")
    monkeypatch.setenv("PIXMILL_REDIS_URL", "redis://me:SECRET%40pw@redis:6379")

    def start(format):
        start_logging(format)
        return lambda: capsys.readouterr().err

    return start


@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize(
    "text",
    [
        "the key s3/SECRET+key is wrong",
        "AUTH SECRET@pw",
        "at redis://me:SECRET%40pw@redis:6379",
        "through http://proxy-user:otherSECRET@proxy:3128/",
        "GET /a?X-Amz-Security-Token=roleSECRET&X-Amz-Signature=SECRET0f",
        "<Code>ExpiredToken</Code><Token-0>roleSECRET</Token-0>",
    ],
)
def test_a_secret_is_in_neither_a_message_nor_a_traceback(logged, format, text):
    read = logged(format)
    log.warning("Storage says: %s", text, exc_info=ValueError(text))
    sys.excepthook(ValueError, ValueError(text), None)
    written = read()
    assert "SECRET" not in written
    assert written.count("ValueError") == 2


def test_json_has_the_key_and_the_batch_as_fields(logged):
    read = logged("json")
    log.error("It failed.", exc_info=KeyError(1), extra={"key": 'a\n"b".jpg', "batch": "w:1"})
    (line,) = map(json.loads, read().splitlines())
    assert line.items() >= {"level": "error", "key": 'a\n"b".jpg', "batch": "w:1"}.items()
    assert line["traceback"] == "KeyError: 1"


def test_a_key_cannot_forge_a_line_or_drive_the_terminal(logged):
    read = logged("text")
    log.warning("Storage refuses %s.", "a\n2020-01-01 INFO \x1b[2J")
    (line,) = read().splitlines()
    assert line.endswith("WARNING Storage refuses a\\n2020-01-01 INFO \\x1b[2J.")
