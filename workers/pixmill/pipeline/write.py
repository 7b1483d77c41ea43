"""Storing what a batch found: results, failures, and the deletion of records."""

import asyncio
import time
from typing import Any

from pixmill.pipeline.batch import NOT_STORED, Batch, Item
from pixmill.pipeline.failures import NotAnImage, failure_of, log_failure
from pixmill.pipeline.plan import Destination, Needs, destination
from pixmill.results.records import Failure, Record, Source
from pixmill.state.entries import Outcome, State
from pixmill.storage import Missing, Unlisted


def write(batch: Batch, needs: Needs) -> None:
    """Gives a destination to each image whose record is now as it should be."""
    if batch.is_lost:
        return
    failures = {item: one for item in batch.items if (one := failure_of(batch, needs, item))}

    async def store(item: Item) -> None:
        if failure := failures.get(item):
            await _write_failure(batch, needs, item, failure)
        elif item.plan:
            record = await _write(batch, needs, item, item.facts | needs.parts(item.results))
            item.destination, item.outcome = (
                destination(needs, record, item.mode),
                item.plan.outcome,
            )

    until = time.monotonic() + batch.settings.time_limit / 4
    computed = [item for item in batch.items if item.plan and not (item.error or item.destination)]
    batch.request(store, [*computed, *failures], until=until)
    _drop_records(batch, needs, until)


async def _write_failure(batch: Batch, needs: Needs, item: Item, failure: Failure) -> None:
    log_failure(batch, item, failure)
    await _write(batch, needs, item, {"error": failure})
    item.destination, item.outcome = Destination(State.FAILED, needs.stage, failure), Outcome.FAILED


async def _write(batch: Batch, needs: Needs, item: Item, parts: dict[str, Any]) -> Record:
    started = time.perf_counter()
    version = item.version = item.version or await batch.images.version_async(item.key)
    source = Source(
        bucket=batch.images.name,
        key=item.key,
        etag=version.etag,
        bytes=version.size,
        sha256=item.sha256,
        modified=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(version.modified)),
    )
    item.stored = await batch.records.write(
        source,
        needs.stage,
        parts,
        over=item.stored,
        still_ours=lambda: item.key in batch.ledger.held(batch.name),
    )
    batch.metrics.steps["write"].observe(time.perf_counter() - started)
    assert item.stored.record
    return item.stored.record


def _drop_records(batch: Batch, needs: Needs, until: float) -> None:
    """Those of images that are gone, or are no longer images."""
    items = [item for item in batch.items if isinstance(item.error, Missing | NotAnImage)]
    held = batch.ledger.held(batch.name) if any(item.stored.etag for item in items) else set()

    async def drop(item: Item) -> None:
        record, is_gone = item.stored.record, isinstance(item.error, Missing)
        # Only a listing reported it missing, so keep the results.
        is_kept = isinstance(item.error, Unlisted) and record and record.embeddings
        outcome = Outcome.UNCHANGED if is_gone else Outcome.SKIPPED
        if item.stored.etag and item.key in held and not is_kept:
            await asyncio.to_thread(batch.records.delete, item.key)
            item.stored, outcome = NOT_STORED, Outcome.DELETED if is_gone else outcome
        item.destination = Destination(State.GONE if is_gone else State.SKIPPED, needs.stage)
        item.outcome = outcome

    batch.request(drop, items, until=until)
