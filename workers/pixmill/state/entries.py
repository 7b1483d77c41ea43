"""What the ledger says of one image."""

import zlib
from dataclasses import dataclass
from enum import StrEnum

from pixmill.stages import Stage

UNKNOWN = "-"
# In place of a record's mark: the image is new, so there is no record to read.
NO_RECORD = "none"


class Absence(StrEnum):
    """In place of an entry's ETag: what is to become of the record, if the image is gone."""

    # An event or a person says that it was deleted.
    DELETED = "-deleted"
    # A listing lacked it and few others. The record is deleted, unless it is held back already.
    UNLISTED = "-unlisted"
    # A listing lacked it and many others. The record is marked as missing, and stays.
    HELD_BACK = "-held"


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    DONE = "done"
    FAILED = "failed"
    # Not an image.
    SKIPPED = "skipped"
    # Unfinished, and waiting for a `scan`.
    CANCELLED = "cancelled"
    # Gone from the image bucket, but its record stays until a listing or a person decides.
    MISSING = "missing"
    # Deleted from the image bucket. An entry in this state is removed.
    GONE = "gone"


class Priority(StrEnum):
    """In the order of service."""

    # Was in a batch whose worker died, so it is tried alone.
    SUSPECT = "suspect"
    LIVE = "live"
    BACKFILL = "backfill"


class Mode(StrEnum):
    # Do what the record lacks.
    WORK = "work"
    # Compare the record with the image. Run no model, unless the image is new or was scanned.
    VERIFY = "look"
    # Like WORK, and try again what failed.
    RETRY = "retry"
    REDO = "redo"
    REDO_ANALYZE = "redo-analyze"
    REDO_CAPTION = "redo-caption"

    def redoes(self, stage: Stage) -> bool:
        return self in (Mode.REDO, f"redo-{stage}")

    def retries(self, stage: Stage) -> bool:
        return self is Mode.RETRY or self.redoes(stage)


class Outcome(StrEnum):
    """How a stage's work on an image ended, as Prometheus counts it."""

    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"
    DELETED = "deleted"
    # The image is gone, and its record was marked as missing.
    MISSING = "missing"
    # A result that was kept came back into use, so no model ran.
    RESTORED = "restored"
    # A vector that is out of use was dropped from the record, and no model ran.
    TRIMMED = "trimmed"
    # There was nothing to do, so no model ran.
    UNCHANGED = "unchanged"


@dataclass(kw_only=True, slots=True)
class Entry:
    key: str
    state: State
    stage: Stage
    priority: Priority
    mode: Mode
    # How often it was tried alone and the try never ended.
    tries: int
    # How often in a row storage has failed for it.
    stalls: int
    # The digest of the models that it was worked on under.
    models_digest: str
    # When it arrived or, once it is no longer pending, when it ended. Redis's clock, in seconds.
    time: float
    # The mark of its record as the last worker left it, or UNKNOWN, or NO_RECORD.
    record: str
    # The version last heard of, which may not be the current one. Or UNKNOWN, or an `Absence`.
    etag: str

    @classmethod
    def parse(cls, key: str, text: str) -> "Entry":
        state, stage, priority, mode, tries, stalls, _, models_digest, time, record, etag = (
            text.split(" ", 10)
        )
        return cls(
            key=key,
            state=State(state),
            stage=Stage(stage),
            priority=Priority(priority),
            mode=Mode(mode),
            tries=int(tries),
            stalls=int(stalls),
            models_digest=models_digest,
            time=float(time) / 1000,
            record=record,
            etag=etag,
        )

    @property
    def is_pending(self) -> bool:
        return self.state in (State.WAITING, State.HELD)


@dataclass(frozen=True, kw_only=True)
class ObjectChange:
    """A version of an object, as an event or a listing reports it."""

    key: str
    # None if it may have been deleted.
    etag: str | None
    # When it was written, in seconds since the epoch. None means now.
    time: float | None = None


def record_mark(etag: str | None) -> str:
    """Enough of a record's ETag for a listing to tell that the record has changed."""
    return f"{zlib.crc32(etag.encode()):08x}" if etag else UNKNOWN
