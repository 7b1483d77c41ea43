"""Heartbeat files, by which a pool's processes report to the main process without Redis."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from pydantic import BaseModel, ConfigDict

from pixmill.runtime.loops import repeat
from pixmill.worker.layout import Pool
from pixmill_models.runtime.cache import replacing

BEAT_SECONDS = 1.0


class Heartbeat(BaseModel):
    """Times are by the machine's monotonic clock."""

    model_config = ConfigDict(frozen=True)

    time: float
    is_loading: bool
    is_busy: bool
    # When it started, or last began or ended a task.
    since: float


class HeartbeatWriter:
    def __init__(self, pool: Pool, is_loading: Callable[[], bool]) -> None:
        self._path = _folder(pool) / str(os.getpid())
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._is_loading = is_loading
        self._state = False, time.monotonic()
        repeat("Heartbeat", self._beat, every=BEAT_SECONDS)

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._state = True, time.monotonic()
        try:
            yield
        finally:
            self._state = False, time.monotonic()

    def _beat(self) -> None:
        (is_busy, since), now = self._state, time.monotonic()
        heartbeat = Heartbeat(time=now, is_loading=self._is_loading(), is_busy=is_busy, since=since)
        with replacing(self._path) as draft:
            draft.write_text(heartbeat.model_dump_json())


def read_heartbeats(pool: Pool) -> list[Heartbeat]:
    """The latest heartbeat of each process that still exists."""
    heartbeats = []
    for path in _folder(pool).glob("[0-9]*"):
        if _is_running(int(path.name)):
            heartbeats.append(Heartbeat.model_validate_json(path.read_bytes()))
        else:
            path.unlink()
    return heartbeats


def _is_running(pid: int) -> bool:
    """In a container with no init, a process whose parent has died stays as a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _folder(pool: Pool) -> Path:
    # The name of a MIG device may contain slashes, which only make the folder deeper.
    return pool.folder / "heartbeats" / pool.name
