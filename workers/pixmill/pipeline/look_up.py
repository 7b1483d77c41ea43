"""The first step: each image's record and current version, unless the image is known to be new."""

import time

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.failures import Crashed, crash_failure, log_failure
from pixmill.pipeline.plan import Destination, Needs
from pixmill.results.records import Superseded
from pixmill.stages import Stage
from pixmill.state.entries import NO_RECORD, Absence, Mode, Outcome, Priority, State, record_mark
from pixmill.storage import Version

# If recording that an image crashed goes wrong this often too, only the ledger says so.
FAILURE_WRITES = 5


def look_up(batch: Batch, needs: Needs) -> list[Item]:
    """Returns the images that can be planned for."""
    settings, ready, to_read = batch.settings, [], []
    if batch.items[0].entry.priority is Priority.SUSPECT:
        batch.ledger.attempt(batch.name)
    for item in batch.items:
        if not batch.intake.covers(item.key):
            if item.entry.etag == Absence.DELETED:
                to_read.append(item)
            else:
                item.destination = Destination(State.GONE, needs.stage)
        elif item.entry.tries >= settings.attempts + FAILURE_WRITES:
            failure = crash_failure(needs.stage, Crashed(settings))
            log_failure(batch, item, failure)
            item.destination = Destination(State.FAILED, needs.stage, failure)
            item.outcome = Outcome.FAILED
        elif item.entry.record == NO_RECORD and not item.entry.tries:
            ready.append(item)
        else:
            to_read.append(item)

    async def read(item: Item) -> None:
        started = time.perf_counter()
        if not batch.intake.covers(item.key):
            return await _check_deletion(batch, item)
        await _read(batch, item)
        batch.metrics.steps["check"].observe(time.perf_counter() - started)
        return ready.append(item)

    batch.request(read, to_read, until=batch.deadline())
    return ready


async def _check_deletion(batch: Batch, item: Item) -> None:
    """Of an excluded image, which is asked about only if it has a record. No byte of it is read."""
    item.stored = await batch.records.read_async(item.key)
    if item.stored.etag:
        await batch.images.version_async(item.key)
    item.destination = Destination(State.GONE, item.entry.stage)


async def _read(batch: Batch, item: Item) -> None:
    entry, has_no_tries_left = item.entry, item.entry.tries >= batch.settings.attempts
    item.stored = await batch.records.read_async(item.key)
    record = item.stored.record
    if record and _is_just_written(item) and not has_no_tries_left:
        # No HEAD is needed. If the image has changed since, its download or a listing shows it.
        source = record.source
        item.version = Version(key=item.key, etag=source.etag, size=source.bytes, modified=0)
    elif record or item.mode is Mode.VERIFY or has_no_tries_left:
        item.version = await batch.images.version_async(item.key)
    if not item.version:
        return
    item.record = record if record and record.source.etag == item.version.etag else None
    if has_no_tries_left:
        is_tried = item.version.etag == entry.etag
        raise Crashed(batch.settings) if is_tried else Superseded(f"{item.key} has new bytes.")
    if item.mode is Mode.VERIFY and batch.intake.wants(item.key, item.version.modified):
        item.mode = Mode.WORK


def _is_just_written(item: Item) -> bool:
    """Whether the record is as the stage before left it."""
    is_passed_on = item.entry.stage is not Stage.ANALYZE and item.mode is not Mode.VERIFY
    return is_passed_on and item.entry.record == record_mark(item.stored.etag)
