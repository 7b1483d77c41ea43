"""A distributed lock, for work that only one process in the fleet may do at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError
from redis.exceptions import LockError


class RedisLock:
    """A lock in Redis. It is renewed while it is held, and expires when its holder dies."""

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
