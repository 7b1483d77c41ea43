"""What Redis knows of the index. `index_queue.lua` maps the queue's keys. There are also:

index:error         string  why the last update failed
index:readers       zset    a shared lock: long readers of the table, for whom old versions stay
index:rebuilds      zset    a shared lock: rebuilds, whose tables stay
index:writing       string  the lock on changing the table
index:maintenance   string  the lock on its maintenance
index:verification  string  the lock on comparing it with the records

Times are milliseconds by Redis's clock.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pydantic_core import from_json
from redis import Redis
from redis.client import NEVER_DECODE

from pixmill.state.lock import RedisLock, SharedLock
from pixmill.state.script import Script

# A reader or a rebuild that was killed keeps old files for this long.
READER_SECONDS = 180
ERROR_SECONDS = 30


class IndexQueue:
    def __init__(self, redis: Redis, namespace: str, *, lease: float) -> None:
        self._redis: Any = redis
        self._call = Script(redis, namespace)
        self._priorities = [f"{namespace}unindexed:{priority}" for priority in ("live", "backfill")]
        self._state = f"{namespace}index"
        self.writing = RedisLock(redis, f"{self._state}:writing", seconds=lease)
        self.maintenance = RedisLock(redis, f"{self._state}:maintenance", seconds=lease)
        self.verification = RedisLock(redis, f"{self._state}:verification", seconds=lease)
        self.readers = SharedLock(redis, f"{self._state}:readers", seconds=READER_SECONDS)
        self.rebuilds = SharedLock(redis, f"{self._state}:rebuilds", seconds=READER_SECONDS)

    def now_ms(self) -> int:
        seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def add(self, keys: Sequence[str]) -> None:
        """Have the records of these images read again."""
        if keys:
            self._call("index_add", list(set(keys)))

    def take(self, token: str, most: int) -> dict[str, str]:
        """The most urgent keys, each with the id of its last change."""
        return dict(from_json(self._call("index_take", token, most)))

    def rows(self, changes: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """The rows that workers handed over with these changes, where Redis still has them."""
        ids = list(changes)
        names = [f"{self._state}:rows:{one}" for one in ids]
        found = self._redis.execute_command("MGET", *names, **{NEVER_DECODE: True})
        return ((one, rows) for one, rows in zip(ids, found, strict=True) if rows)

    def done(self, token: str, taken: Mapping[str, str]) -> None:
        self._call("index_done", token, list(taken), list(taken.values()))
        self._redis.delete(f"{self._state}:error")

    def has_any(self, keys: Sequence[str]) -> bool:
        return bool(keys) and any(
            any(self._redis.zmscore(priority, keys)) for priority in self._priorities
        )

    def size(self) -> tuple[int, float]:
        """How many keys wait, and the seconds that the oldest has."""
        counts, ages = zip(*self.priorities(), strict=True)
        return sum(counts), max(ages)

    def priorities(self) -> list[tuple[int, float]]:
        """The same for new uploads, and for the rest."""
        pipeline = self._redis.pipeline(transaction=False).time()
        for priority in self._priorities:
            pipeline.zcard(priority).zrange(priority, 0, 0, withscores=True)
        (seconds, microseconds), *replies = pipeline.execute()
        now = seconds + microseconds / 1e6
        return [
            (count, max(0, now - first[0][1] / 1000) if first else 0)
            for count, first in zip(replies[::2], replies[1::2], strict=True)
        ]

    def is_through(self, moment: int) -> bool:
        """Whether the index has every change to the records up to `moment`."""
        compared = self.compared()
        return compared is not None and not any(
            self._redis.zcount(priority, 0, max(moment, compared)) for priority in self._priorities
        )

    def updates(self) -> int:
        return int(self._redis.hget(self._state, "updates") or 0)

    def compared(self) -> int | None:
        """None while the index may lack records that the queue does not name."""
        moment = self._redis.hget(self._state, "compared")
        return None if moment is None else int(moment)

    @contextmanager
    def comparing(self) -> Iterator[None]:
        """The block adds every key whose row is not its record's."""
        self._redis.hsetnx(self._state, "epoch", uuid.uuid4().hex)
        epoch = self._redis.hget(self._state, "epoch")
        yield
        self._call("index_compared", epoch or "")

    def mark_unverified(self) -> None:
        self._call("index_unverified")

    def note_erasure(self) -> None:
        """Call with the write lock, before removing the row of a deleted or overwritten image."""
        self._redis.hset(self._state, mapping={"erasure": uuid.uuid4().hex, "needs_purge": 1})

    def last_erasure(self) -> str:
        """A token that changes with each erasure, and with a wipe of Redis."""
        self._redis.hsetnx(self._state, "erasure", uuid.uuid4().hex)
        return str(self._redis.hget(self._state, "erasure"))

    def needs_purge(self) -> bool:
        return bool(self._redis.hget(self._state, "needs_purge") == "1")

    def set_needs_purge(self, needs_purge: bool) -> None:
        self._redis.hset(self._state, "needs_purge", int(needs_purge))

    def error(self) -> str | None:
        error: str | None = self._redis.get(f"{self._state}:error")
        return error

    def set_error(self, error: str) -> None:
        self._redis.set(f"{self._state}:error", error, ex=ERROR_SECONDS)

    def reading(self) -> AbstractContextManager[None]:
        """Keep old versions of the table."""
        return self.readers.held()
