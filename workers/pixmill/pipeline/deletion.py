"""What becomes of the records of images that are gone, or are no longer images."""

import asyncio

from pixmill.pipeline.batch import NOT_STORED, Batch, Item
from pixmill.pipeline.failures import NotAnImage
from pixmill.pipeline.plan import Destination, Needs
from pixmill.state.entries import Absence, Outcome, State
from pixmill.storage import Missing, Unlisted


def drop_records(batch: Batch, needs: Needs, until: float) -> None:
    items = [item for item in batch.items if isinstance(item.error, Missing | NotAnImage)]
    held = batch.ledger.held(batch.name) if any(item.stored.etag for item in items) else set()

    async def drop(item: Item) -> None:
        is_gone = isinstance(item.error, Missing)
        state, outcome = (State.GONE, Outcome.UNCHANGED)
        if not is_gone:
            state, outcome = State.SKIPPED, Outcome.SKIPPED
        if is_gone and _is_kept(item):
            state = State.MISSING
            if item.key in held and await _hold_back(batch, item):
                outcome = Outcome.MISSING
        elif item.stored.etag and item.key in held:
            await asyncio.to_thread(batch.records.delete, item.key)
            item.stored, outcome = NOT_STORED, Outcome.DELETED if is_gone else outcome
        item.destination, item.outcome = Destination(state, needs.stage), outcome

    batch.request(drop, items, until=until)


def _is_kept(item: Item) -> bool:
    """Whether the record of an image that is gone stays."""
    record, absence = item.stored.record, item.entry.etag
    if record is None or absence == Absence.DELETED:
        return False
    # Storage would not answer for the image itself, so it may still be there.
    is_unsure = isinstance(item.error, Unlisted)
    return absence != Absence.UNLISTED or bool(record.missing) or is_unsure


async def _hold_back(batch: Batch, item: Item) -> bool:
    """Mark the record as missing, if a listing has decided so. Returns whether it was written."""
    record, is_decided = (
        item.stored.record,
        item.entry.etag in (Absence.UNLISTED, Absence.HELD_BACK),
    )
    if record is None or record.missing or not is_decided:
        return False
    marked = record.model_copy(update={"missing": True})
    item.stored = await batch.records.replace(marked, over=item.stored)
    return True
