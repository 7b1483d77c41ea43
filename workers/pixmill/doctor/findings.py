"""The results of a check."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pixmill.errors import PixmillError
from pixmill.runtime.logs import redact
from pixmill_models.runtime.errors import ModelError


@dataclass(frozen=True, kw_only=True)
class Finding:
    # With a warning Pixmill still does its work.
    level: Literal["ok", "warning", "problem", "skipped"]
    message: str
    remedy: str | None = None


Findings = Iterator[Finding]


class Problem(Exception):
    """A problem that ends its check early."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.finding = problem(message, remedy)


def ok(message: str) -> Finding:
    return Finding(level="ok", message=message)


def warning(message: str, remedy: str) -> Finding:
    return Finding(level="warning", message=redact(message), remedy=remedy)


def problem(message: str, remedy: str) -> Finding:
    return Finding(level="problem", message=redact(message), remedy=remedy)


@contextmanager
def suggesting(remedy: str) -> Iterator[None]:
    """Turn an error in the block into a `Problem` with this remedy."""
    try:
        yield
    except (PixmillError, ModelError) as error:
        raise Problem(str(error), remedy) from error
