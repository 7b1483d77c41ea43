"""The periodic listing, which makes the ledger agree with the two buckets.

Events get lost and Redis can be wiped; only a listing finds everything. It deletes nothing and
reads no image. Whatever looks wrong goes to a worker, which asks about that one key.
"""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.ingest.intake import covered_pages
from pixmill.results.config import Config
from pixmill.runtime.hashed_set import HashedSet
from pixmill.runtime.loops import wait_out
from pixmill.state.entries import (
    NO_RECORD,
    UNKNOWN,
    Absence,
    Entry,
    Mode,
    ObjectChange,
    Priority,
    State,
    record_mark,
)
from pixmill.state.ledger import OutdatedConfig
from pixmill.storage import Version
from pixmill.storage.keys import image_key, record_key

log = logging.getLogger(__name__)
T = TypeVar("T")

# A listing that makes no progress for this long is taken over by another dispatcher.
LEASE_SECONDS = 60
# At most this share of the time goes on listing, however large the bucket.
MOST_OF_THE_TIME = 0.1
# Deletions that only a listing found are held back if they are at least so many, and are over this
# share of the records.
FEWEST_HELD_BACK, HELD_BACK_SHARE = 20, 0.2


def list_if_due(app: App) -> None:
    token = uuid.uuid4().hex
    if not app.ledger.models_digest() or not app.ledger.begin_listing(token, LEASE_SECONDS):
        return
    started = time.monotonic()
    try:
        # Read after taking the lease: any later change of the config calls this listing off.
        config = app.ledger.config()
        if config is None:
            raise OutdatedConfig
        unscanned = Listing(app, config, token).run()
    except OutdatedConfig:
        return
    except Exception:
        app.ledger.keep_listing(token, 1)
        raise
    wait = max(app.settings.listing_interval, (time.monotonic() - started) / MOST_OF_THE_TIME)
    app.ledger.keep_listing(token, wait, listed=1, unscanned=unscanned)


class Listing:
    def __init__(self, app: App, config: Config, token: str) -> None:
        self._app = app
        self._ledger = app.ledger
        self._config = config
        self._token = token
        self._bucket = app.images.name
        self._started = app.ledger.now()
        self._knew_every_record = app.ledger.knows_every_record()
        self._images = HashedSet()
        self._records = HashedSet()
        # How many records are of covered images, and whether any was not as the ledger expected.
        self._record_count = 0
        self._has_surprises = False

    def run(self) -> int:
        """Returns how many older images wait for a `scan`."""
        # Records first: from then on, an image that the ledger does not know has no record.
        self._adopt_records()
        self._renew_lease(adopted=1)
        older = self._admit_images()
        if absent := self._revisit_suspicious():
            is_many = absent >= FEWEST_HELD_BACK and absent > HELD_BACK_SHARE * self._record_count
            self._report_absent(Absence.HELD_BACK if is_many else Absence.UNLISTED)
        if self._has_surprises:
            # No worker wrote those records, so none has told the index.
            self._app.index_queue.mark_unverified()
        return older

    def _admit_images(self) -> int:
        intake = self._config.intake
        # One that was called for, after a wipe, a scan or a switch, is bound to find images.
        is_routine = self._ledger.last_listing()[0]
        found = older = 0
        for page in self._renewing(
            covered_pages(self._app.images, intake, wait_out=self._wait_out)
        ):
            self._images.add(version.key for version in page)
            wanted = [one for one in page if intake.wants(one.key, one.modified)]
            others = [one for one in page if not intake.wants(one.key, one.modified)]
            found += self._admit(wanted, known_only=False)[0]
            older += self._admit(others, known_only=True)[1]
        if found:
            log.info("The listing found %d images to check.", found)
        if is_routine:
            self._ledger.tally_missed(found)
        return older

    def _admit(self, versions: Sequence[Version], *, known_only: bool) -> tuple[int, int]:
        changes = [ObjectChange(key=version.key, etag=version.etag) for version in versions]
        return self._ledger.admit(changes, self._config, Priority.BACKFILL, known_only=known_only)

    def _adopt_records(self) -> None:
        """Have a worker verify each record that the ledger does not expect."""
        expected = HashedSet()
        for entries in self._renewing(self._ledger.pages()):
            expected.add(record_key(self._bucket, one.key) for one in entries if _expects(one))

        for page in self._renewing(self._app.records.pages(wait_out=self._wait_out)):
            self._records.add((one.key, record_mark(one.etag)) for one in page)
            names = [one.key for one in page if one.key not in expected]
            strays = self._keys_of(names)
            self._record_count += len(page) - len(names) + len(strays)
            pairs = zip(strays, self._ledger.entries(strays), strict=True)
            self._verify(
                [key for key, one in pairs if not one or _is_new(one) or self._is_at_rest(one)]
            )

    def _verify(self, keys: list[str]) -> None:
        self._has_surprises |= bool(keys)
        self._ledger.revisit(keys, Mode.VERIFY)

    def _keys_of(self, names: list[str]) -> list[str]:
        keys = (image_key(self._bucket, name) or self._key_inside(name) for name in names)
        return [key for key in keys if key and self._config.intake.covers(key)]

    def _key_inside(self, name: str) -> str | None:
        self._renew_lease()
        return self._app.records.key_of(name)

    def _revisit_suspicious(self) -> int:
        """Returns how many images that have records were not listed."""
        absent, covers, stages = 0, self._config.intake.covers, self._config.models.stages
        for page in self._renewing(self._ledger.pages()):
            self._ledger.forget([one.key for one in page if not covers(one.key)])
            entries = [one for one in page if covers(one.key)]
            gone = {one.key for one in entries if self._is_absent(one)}
            absent += sum(one.key in gone and one.state is not State.SKIPPED for one in entries)
            self._verify([one.key for one in entries if self._has_other_record(one)])
            self._ledger.report_absent(
                [one.key for one in entries if one.key in gone and one.state is State.SKIPPED],
                Absence.UNLISTED,
            )
            # No worker will come for an image that waits for a stage which is off.
            waiting = (one for one in entries if one.state is State.WAITING)
            self._ledger.revisit(
                [one.key for one in waiting if one.stage not in stages], Mode.VERIFY
            )
        return absent

    def _report_absent(self, absence: Absence) -> None:
        # A few records that someone has just put there may be the start of a restore.
        spares_new = absence is Absence.UNLISTED and self._knew_every_record
        covers = self._config.intake.covers
        for page in self._renewing(self._ledger.pages()):
            undecided = (one for one in page if one.etag != Absence.HELD_BACK and covers(one.key))
            absent = (one for one in undecided if self._is_absent(one))
            self._ledger.report_absent(
                [one.key for one in absent if not spares_new or one.time < self._started], absence
            )

    def _is_absent(self, entry: Entry) -> bool:
        """Whether its image was not listed, and has not been heard of since the listing began."""
        is_unseen = entry.etag in (UNKNOWN, Absence.UNLISTED, Absence.HELD_BACK)
        is_quiet = is_unseen or entry.state is State.MISSING or self._is_at_rest(entry)
        return is_quiet and entry.key not in self._images

    def _has_other_record(self, entry: Entry) -> bool:
        """Whether its record is not as the last worker left it."""
        if not self._is_at_rest(entry) or entry.record == UNKNOWN:
            return False
        return (record_key(self._bucket, entry.key), entry.record) not in self._records

    def _is_at_rest(self, entry: Entry) -> bool:
        """Whether no worker can have touched its record since this listing began."""
        return not entry.is_pending and entry.time < self._started

    def _renewing(self, pages: Iterable[T]) -> Iterator[T]:
        for page in pages:
            self._renew_lease()
            yield page

    def _wait_out(self, error: Unavailable, failures: int) -> None:
        wait_out(error, failures)
        self._renew_lease()

    def _renew_lease(self, **findings: int) -> None:
        if not self._ledger.keep_listing(self._token, LEASE_SECONDS, **findings):
            raise OutdatedConfig


def _is_new(entry: Entry) -> bool:
    """Whether the next worker would take it for an image with no record."""
    return entry.state is State.WAITING and entry.record == NO_RECORD


def _expects(entry: Entry) -> bool:
    """Whether the ledger knows of its record, or a worker is going to find out."""
    return (entry.is_pending or entry.record != UNKNOWN) and not _is_new(entry)
