"""Storing what a batch found: results and failures."""

import time
from typing import Any

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.deletion import drop_records
from pixmill.pipeline.failures import failure_of, log_failure
from pixmill.pipeline.plan import Destination, Needs, destination
from pixmill.results.records import Failure, Record, Source, restated
from pixmill.state.entries import Outcome, State


def write(batch: Batch, needs: Needs) -> None:
    """Gives a destination to each image whose record is now as it should be."""
    if batch.is_lost:
        return
    failures = {item: one for item in batch.items if (one := failure_of(batch, needs, item))}
    finished = {item: item.destination for item in batch.items if _is_outdated(batch, item)}

    async def store(item: Item) -> None:
        if failure := failures.get(item):
            await _write_failure(batch, needs, item, failure)
        elif item in finished and item.record:
            record = restated(item.record, await _source(batch, item))
            item.stored = await batch.records.replace(record, over=item.stored)
            item.destination, item.outcome = finished[item], Outcome.RESTORED
        elif item.plan:
            record = await _write(batch, needs, item, item.facts | needs.parts(item.results))
            item.destination, item.outcome = (
                destination(needs, record, item.mode),
                item.plan.outcome,
            )

    until = time.monotonic() + batch.settings.time_limit / 4
    computed = [item for item in batch.items if item.plan and not (item.error or item.destination)]
    for item in finished:
        item.destination = None
    batch.request(store, [*computed, *finished, *failures], until=until)
    drop_records(batch, needs, until)


def _is_outdated(batch: Batch, item: Item) -> bool:
    """Whether its record has all the results, but from before the image was restored."""
    if not (item.destination and item.record and item.version):
        return False
    source = item.record.source
    is_same = (source.bucket, source.etag) == (batch.images.name, item.version.etag)
    return bool(item.record.missing) or not is_same


async def _write_failure(batch: Batch, needs: Needs, item: Item, failure: Failure) -> None:
    log_failure(batch, item, failure)
    await _write(batch, needs, item, {"error": failure})
    item.destination, item.outcome = Destination(State.FAILED, needs.stage, failure), Outcome.FAILED


async def _write(batch: Batch, needs: Needs, item: Item, parts: dict[str, Any]) -> Record:
    started = time.perf_counter()
    item.stored = await batch.records.write(
        await _source(batch, item),
        needs.stage,
        parts,
        over=item.stored,
        still_ours=lambda: item.key in batch.ledger.held(batch.name),
    )
    batch.metrics.steps["write"].observe(time.perf_counter() - started)
    assert item.stored.record
    return item.stored.record


async def _source(batch: Batch, item: Item) -> Source:
    version = item.version = item.version or await batch.images.version_async(item.key)
    modified = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(version.modified))
    return Source(
        bucket=batch.images.name,
        key=item.key,
        etag=version.etag,
        bytes=version.size,
        sha256=item.sha256,
        # A version that was taken from the record has no time.
        modified=modified if version.modified else None,
    )
