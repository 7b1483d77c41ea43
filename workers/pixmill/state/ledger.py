"""The ledger in Redis. `ledger.lua` maps its keys."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import from_json
from redis import Redis

from pixmill.results.config import Config
from pixmill.results.records import Failure
from pixmill.stages import Stage
from pixmill.state.entries import (
    UNKNOWN,
    Absence,
    Entry,
    Mode,
    ObjectChange,
    Outcome,
    Priority,
    State,
)
from pixmill.state.script import Script

PAGE = 1000


class OutdatedConfig(Exception):
    """A cancel, or a wipe of Redis, came after the caller read its config."""


@dataclass(frozen=True, kw_only=True)
class ClaimLimits:
    """Which images a process will take."""

    most: int
    # A short backlog is shared among this many processes, but in batches of at least `fewest`.
    processes: int = 1
    fewest: int = 1
    # Fewer than `most` are claimed only once the oldest has waited this long, in seconds.
    wait: float = 0
    # Only a process with no other batch is given a suspect.
    is_idle: bool = True
    live_only: bool = False


@dataclass(kw_only=True, slots=True)
class Completion:
    """Where an image goes when a stage has finished with it."""

    state: State
    stage: Stage
    outcome: Outcome
    # The version that the worker saw, and the mark of the record that it left.
    etag: str = UNKNOWN
    record: str = UNKNOWN
    failure: Failure | None = None

    def as_list(self) -> list[str]:
        failure = [self.failure.model_dump_json(), self.failure.code] if self.failure else []
        return [self.state, self.stage, self.outcome, self.etag, self.record, *failure]


class Ledger:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self._call = Script(redis, namespace)
        self.namespace = namespace

    # Taking images in

    def admit(
        self,
        changes: Sequence[ObjectChange],
        config: Config,
        priority: Priority,
        *,
        known_only: bool = False,
    ) -> tuple[int, int]:
        """Returns how many now need work, and how many new ones `known_only` left out."""
        keys = [one.key for one in changes]
        etags = [one.etag or Absence.DELETED for one in changes]
        times = [str(_ms(one.time)) if one.time else "" for one in changes]
        since = config.intake.since
        counts = self._call("admit", since, priority, int(known_only), keys, etags, times)
        if counts is None:
            raise OutdatedConfig
        return counts[0], counts[1]

    def revisit(self, keys: Sequence[str], mode: Mode) -> None:
        if keys:
            self._call("revisit", mode, list(keys))

    def report_absent(self, keys: Sequence[str], absence: Absence) -> None:
        if keys:
            self._call("report_absent", absence, list(keys))

    def forget(self, keys: Sequence[str]) -> None:
        if keys:
            self._call("forget", list(keys))

    def tally_events(self, count: int) -> None:
        if count:
            key = f"{self.namespace}tallies"
            self._redis.pipeline().hincrby(key, "events", count).hdel(key, "unheard").execute()

    def tally_missed(self, count: int) -> None:
        """The writes that one listing found, although no event had told of them."""
        if count:
            key = f"{self.namespace}tallies"
            self._redis.pipeline().hincrby(key, "missed", count).hincrby(key, "unheard").execute()

    def sweep(self) -> None:
        """Carry out the last cancel, unless that is done. Any number of callers may at once."""
        if token := self._redis.hget(f"{self.namespace}control", "sweep"):
            for page in self._scan("images", ""):
                self._call("cancel", token, list(page))
            self._call("end_sweep", token)

    def cancelled(self) -> int:
        """How many images the last cancel took work from."""
        return int(self._redis.hget(f"{self.namespace}control", "cancelled") or 0)

    def demote_waiting(self) -> None:
        """Let whatever is admitted next overtake everything that waits now."""
        for stage in Stage:
            while self._call("demote", stage):
                pass

    # Holding a batch

    def claim(
        self, batch: str, stage: Stage, limits: ClaimLimits, *, models_digest: str, lease: float
    ) -> list[Entry]:
        """The most urgent images that wait for `stage`, all of one priority."""
        flat = from_json(
            self._call("claim", batch, stage, models_digest, _ms(lease), limits) or "[]"
        )
        return [Entry.parse(key, text) for key, text in zip(flat[::2], flat[1::2], strict=True)]

    def renew(self, batch: str, lease: float) -> bool:
        return bool(self._call("renew", batch, _ms(lease)))

    def held(self, batch: str) -> set[str]:
        return set(self._redis.smembers(f"{self.namespace}batch:{batch}"))

    def attempt(self, batch: str) -> None:
        self._call("attempt", batch)

    def complete(
        self,
        batch: str,
        completed: Mapping[str, Completion],
        *,
        postponed: Mapping[str, float] = {},
        suspects: Collection[str] = (),
        rows: bytes = b"",
    ) -> tuple[float, set[str]]:
        """End a batch, hand back the images that are not named, and queue `rows` for the index.

        Returns the time, and those of `completed` that the batch no longer held.
        """
        now, late = self._call(
            "complete",
            batch,
            {key: one.as_list() for key, one in completed.items()},
            {key: _ms(seconds) for key, seconds in postponed.items()},
            dict.fromkeys(suspects, True),
            rows,
        )
        return now / 1000, set(late)

    def release(self, batch: str) -> None:
        self.complete(batch, {})

    def batches(self) -> list[str]:
        return list(self._redis.zrange(f"{self.namespace}leases", 0, -1))

    def recover(self, *, lapsed: bool) -> list[str]:
        return list(self._call("recover", int(lapsed)))

    # The copy of the config, and listings

    def mirror(self, config: Config) -> None:
        intake, digest = config.intake, config.models.models_digest
        scope = digest + intake.model_dump_json(exclude={"paused", "rate"})
        coverage = intake.model_dump_json(include={"include", "exclude"})
        fields = (digest, intake.since, int(intake.paused), intake.rate or "", scope, coverage)
        self._call("mirror", config.revision, config.model_dump_json(), *fields)

    def config(self) -> Config | None:
        text = self._redis.hget(f"{self.namespace}control", "config")
        return _parsed_config(text) if text else None

    def models_digest(self) -> str | None:
        models_digest: str | None = self._redis.hget(f"{self.namespace}control", "plan")
        return models_digest

    def call_for_listing(self, *, may_lack_entries: bool = False) -> None:
        """If Redis may have lost entries, no image counts as new until the records are listed."""
        self._call("call_for_listing", int(may_lack_entries))

    def begin_listing(self, token: str, seconds: float) -> bool:
        """Take the lease on listing, if a listing is due."""
        return bool(self._redis.set(f"{self.namespace}listing", token, nx=True, px=_ms(seconds)))

    def keep_listing(self, token: str, seconds: float, **findings: int) -> bool:
        """Renew that lease, and store `findings` unless it is lost."""
        fields = (value for pair in findings.items() for value in pair)
        return bool(self._call("keep_listing", token, _ms(seconds), *fields))

    def knows_every_record(self) -> bool:
        """Whether the records have been listed since Redis may have lost entries."""
        return bool(self._redis.hexists(f"{self.namespace}control", "adopted"))

    def last_listing(self) -> tuple[bool, int]:
        """Whether one has ended since it was last called for, and how many images it left out."""
        listed, unscanned = self._redis.hmget(f"{self.namespace}control", "listed", "unscanned")
        return listed is not None, int(unscanned or 0)

    # Reading

    def now(self) -> float:
        seconds, microseconds = self._redis.time()
        return float(seconds + microseconds / 1e6)

    def claimable(self, stage: Stage) -> tuple[int, float]:
        """How many images could be claimed now, and the seconds that the oldest has waited."""
        count, age = self._call("claimable", stage)
        return count, age / 1000

    def entries(self, keys: Sequence[str]) -> list[Entry | None]:
        texts = self._redis.hmget(f"{self.namespace}images", keys) if keys else []
        return [text and Entry.parse(key, text) for key, text in zip(keys, texts, strict=True)]

    def pages(self, prefix: str = "") -> Iterator[list[Entry]]:
        """Every entry under `prefix`. One may come twice, if the ledger shrinks meanwhile."""
        for page in self._scan("images", prefix):
            yield [Entry.parse(key, text) for key, text in page.items()]

    def counts(self, prefix: str = "") -> Counter[tuple[State, Stage]]:
        if prefix:
            entries = (entry for page in self.pages(prefix) for entry in page)
            return Counter({entry.key: (entry.state, entry.stage) for entry in entries}.values())
        return Counter({(State(a), Stage(b)): n for (a, b), n in self._pairs("counts")})

    def pending(self, *stages: Stage) -> int:
        """In these stages, or in any."""
        counts = self.counts()
        return sum(
            counts[state, one] for state in (State.WAITING, State.HELD) for one in stages or Stage
        )

    def missing(self) -> int:
        counts = self.counts()
        return sum(counts[State.MISSING, stage] for stage in Stage)

    def ask_waiting(self, pipeline: Any) -> Any:
        """Add to `pipeline` the question of how many images wait in each stage."""
        return pipeline.hmget(f"{self.namespace}counts", [f"waiting:{stage}" for stage in Stage])

    def outcomes(self) -> Counter[tuple[Stage, Outcome]]:
        return Counter({(Stage(a), Outcome(b)): n for (a, b), n in self._pairs("outcomes")})

    def tallies(self) -> Counter[str]:
        return Counter({":".join(name): count for name, count in self._pairs("tallies")})

    def failures(self, prefix: str = "") -> dict[str, Failure]:
        pairs = (pair for page in self._scan("failures", prefix) for pair in page.items())
        return {key: Failure.model_validate_json(text) for key, text in pairs}

    def _pairs(self, name: str) -> Iterator[tuple[list[str], int]]:
        for field, count in self._redis.hgetall(f"{self.namespace}{name}").items():
            yield field.split(":"), int(count)

    def _scan(self, name: str, prefix: str) -> Iterator[dict[str, str]]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        cursor = None
        while cursor != 0:
            cursor, page = self._redis.hscan(f"{self.namespace}{name}", cursor or 0, pattern, PAGE)
            yield page


@lru_cache(maxsize=1)
def _parsed_config(text: str) -> Config:
    return Config.model_validate_json(text)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
