"""Background loops that keep retrying through outages."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from redis import RedisError

from pixmill.errors import PixmillError, Unavailable

log = logging.getLogger(__name__)

MAX_BACKOFF = 5.0
# After this many failures of one page, a listing starts over.
PAGE_TRIES = 20


def stop_signal() -> threading.Event:
    """An event that Ctrl-C and SIGTERM set."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def backoff(failures: int) -> float:
    """Seconds to wait after this many failures in a row."""
    return min(MAX_BACKOFF, 0.25 * 2.0 ** min(failures, 10))


def wait_out(error: Unavailable, failures: int) -> None:
    """Back off before retrying a listing's page: among thousands of pages, some will fail."""
    if failures >= PAGE_TRIES:
        raise error
    log.warning("Listing: %s", error)
    time.sleep(backoff(failures))


@dataclass(kw_only=True)
class Loop:
    """The state of a background loop, for health checks."""

    name: str
    # When its last round ended, with or without an error.
    ended: float = field(default_factory=time.monotonic)
    # How many rounds in a row have failed.
    failures: int = 0


class PeriodicTask:
    """Work that is repeated, but never takes more than a `share` of the time."""

    def __init__(self, every: float, *, ago: float = 0, share: float = 0.02) -> None:
        """It was last done `ago` seconds before now."""
        self._every = every
        self._share = share
        self._due = time.monotonic() + every - ago

    def do_if_due(self, work: Callable[[], None]) -> None:
        if (started := time.monotonic()) >= self._due:
            try:
                work()
            finally:
                took = time.monotonic() - started
                self._due = started + took + max(self._every, took / self._share - took)


def repeat(name: str, step: Callable[[], object], *, every: float) -> Loop:
    """Call `step` in a thread for as long as the process lives. If it returns True, do not wait."""
    loop = Loop(name=name)

    def run() -> None:
        while True:
            try:
                wait, loop.failures = 0 if step() is True else every, 0
            except Exception as error:
                expected = isinstance(error, PixmillError | RedisError)
                log.warning("%s: %s", name, error, exc_info=not expected)
                wait, loop.failures = backoff(loop.failures), loop.failures + 1
            loop.ended = time.monotonic()
            time.sleep(wait)

    threading.Thread(target=run, name=name, daemon=True).start()
    return loop
