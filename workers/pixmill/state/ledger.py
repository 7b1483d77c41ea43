"""The ledger in Redis. `ledger.lua` maps its keys, and `operations.lua` makes every change."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from redis import Redis

from pixmill.results.config import Config
from pixmill.results.records import Failure
from pixmill.stages import Stage
from pixmill.state.entries import UNKNOWN, Entry, Mode, ObjectChange, Outcome, Priority, State

SCRIPT = "".join(Path(__file__).with_name(n).read_text() for n in ("ledger.lua", "operations.lua"))
PAGE = 1000


class OutdatedConfig(Exception):
    """A cancel, or a wipe of Redis, came after the caller read its config."""


@dataclass(frozen=True, kw_only=True)
class Completion:
    """Where an image goes when a stage is through with it."""

    state: State
    stage: Stage
    outcome: Outcome
    # The version that the worker saw.
    etag: str = UNKNOWN
    record: str = UNKNOWN
    failure: Failure | None = None


class Ledger:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self._script = redis.register_script(SCRIPT)
        self.namespace = namespace

    def _call(self, operation: str, *arguments: str | float) -> Any:
        return self._script(keys=[self.namespace], args=[operation, *arguments])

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
        triples = (
            value
            for one in changes
            for value in (one.key, one.etag or UNKNOWN, _ms(one.time) if one.time else "")
        )
        counts = self._call("admit", config.intake.since, priority, int(known_only), *triples)
        if counts is None:
            raise OutdatedConfig
        return counts[0], counts[1]

    def revisit(self, keys: Sequence[str], mode: Mode) -> None:
        if keys:
            self._call("revisit", mode, *keys)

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
                self._call("cancel", token, *page)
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
        self,
        batch: str,
        stage: Stage,
        *,
        models_digest: str,
        most: int,
        processes: int,
        lease: float,
    ) -> list[Entry]:
        flat = self._call("claim", batch, stage, models_digest, most, processes, _ms(lease))
        return [Entry.parse(key, text) for key, text in zip(flat[::2], flat[1::2], strict=True)]

    def renew(self, batch: str, lease: float) -> bool:
        return bool(self._call("renew", batch, _ms(lease)))

    def holds(self, batch: str, key: str) -> bool:
        return bool(self._redis.sismember(f"{self.namespace}batch:{batch}", key))

    def attempt(self, batch: str, key: str) -> None:
        self._call("attempt", batch, key)

    def complete(self, batch: str, key: str, completion: Completion) -> float | None:
        """Returns the seconds since the image arrived, or None if the batch no longer held it."""
        failed = completion.failure
        failure = (failed.model_dump_json(), failed.code) if failed else ("", "")
        where = (completion.state, completion.stage, completion.outcome)
        age = self._call("settle", batch, key, *where, completion.etag, completion.record, *failure)
        return None if age is None else float(age) / 1000

    def postpone(self, batch: str, key: str, seconds: float, *, to_back: bool = False) -> None:
        self._call("postpone", batch, key, _ms(seconds), int(to_back))

    def suspect(self, batch: str, key: str) -> None:
        self._call("suspect", batch, key)

    def release(self, batch: str) -> None:
        self._call("release", batch)

    def batches(self) -> list[str]:
        return list(self._redis.zrange(f"{self.namespace}leases", 0, -1))

    def recover(self, *, lapsed: bool) -> list[str]:
        return list(self._call("recover", int(lapsed)))

    # The copy of the config, and listings

    def mirror(self, config: Config) -> None:
        intake, models_digest = config.intake, config.models.models_digest
        scope = models_digest + intake.model_dump_json(exclude={"paused", "rate"})
        limits = (int(intake.paused), intake.rate or "")
        self._call(
            "mirror",
            config.revision,
            config.model_dump_json(),
            models_digest,
            intake.since,
            *limits,
            scope,
        )

    def config(self) -> Config | None:
        text = self._redis.hget(f"{self.namespace}control", "config")
        return _parsed_config(text) if text else None

    def models_digest(self) -> str | None:
        models_digest: str | None = self._redis.hget(f"{self.namespace}control", "plan")
        return models_digest

    def call_for_listing(self) -> None:
        self._call("call_for_listing")

    def begin_listing(self, token: str, seconds: float) -> bool:
        """Take the turn to list, if a listing is due."""
        return bool(self._redis.set(f"{self.namespace}listing", token, nx=True, px=_ms(seconds)))

    def keep_listing(self, token: str, seconds: float) -> bool:
        return bool(self._call("keep_listing", token, _ms(seconds)))

    def end_listing(self, token: str, *, next_in: float, unscanned: int) -> None:
        self._call("keep_listing", token, _ms(next_in), unscanned)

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
