"""Locks in Redis. Each is renewed while it is held, and expires when its holder dies."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis import Redis, RedisError
from redis.exceptions import LockError

SHARED_RENEWAL_SECONDS = 2


class RedisLock:
    """For work that only one process in the fleet may do at a time."""

    def __init__(self, redis: Redis, key: str, *, seconds: float) -> None:
        self._redis = redis
        self._key = key
        self._seconds = seconds

    def is_held(self) -> bool:
        return bool(self._redis.exists(self._key))

    @contextmanager
    def held(self, *, wait: bool = True) -> Iterator[threading.Event | None]:
        """Yield an event that is set if the lock is lost, or None if another process holds it."""
        lock = self._redis.lock(self._key, self._seconds, sleep=0.02, thread_local=False)
        if not lock.acquire(blocking=wait):
            yield None
            return
        done, lost = threading.Event(), threading.Event()

        def renew() -> None:
            try:
                while not done.wait(self._seconds / 5):
                    lock.reacquire()
            except (LockError, RedisError):
                lost.set()

        threading.Thread(target=renew, name="Renewing", daemon=True).start()
        try:
            yield lost
        finally:
            done.set()
            with suppress(LockError, RedisError):
                lock.release()


class SharedLock:
    """Any number of processes may hold it. It is taken again after an outage or a wipe."""

    def __init__(self, redis: Redis, key: str, *, seconds: float) -> None:
        self._redis: Any = redis
        self._key = key
        self._seconds = seconds

    def is_held(self) -> bool:
        self._redis.zremrangebyscore(self._key, 0, self._now_ms())
        return bool(self._redis.exists(self._key))

    @contextmanager
    def held(self) -> Iterator[None]:
        name, done = uuid.uuid4().hex, threading.Event()

        def take() -> None:
            self._redis.zadd(self._key, {name: self._now_ms() + 1000 * self._seconds})

        def renew() -> None:
            while not done.wait(SHARED_RENEWAL_SECONDS):
                with suppress(RedisError):
                    take()

        take()
        renewing = threading.Thread(target=renew, name="Renewing", daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            with suppress(RedisError):
                self._redis.zrem(self._key, name)

    def _now_ms(self) -> int:
        return int(self._redis.time()[0] * 1000)
