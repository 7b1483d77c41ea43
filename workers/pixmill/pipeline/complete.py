"""The last step: one call tells the ledger what became of each image, and hands over their rows."""

from pixmill.errors import Unavailable
from pixmill.index.rows import encode_rows, rows_of
from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.failures import EXPECTED
from pixmill.pipeline.plan import Destination, wait_for
from pixmill.results.records import Superseded
from pixmill.stages import Stage
from pixmill.state.entries import UNKNOWN, Absence, Outcome, Priority, State, record_mark
from pixmill.state.ledger import Completion

POSTPONE_SECONDS = 2
LONGEST_POSTPONEMENT = 30


def complete(batch: Batch) -> int:
    """Returns how many images were completed. The others will be claimed again."""
    completed, postponed, suspects = {}, {}, []
    for item in batch.items:
        if isinstance(item.error, Superseded):
            item.destination = wait_for(Stage.ANALYZE, item.mode)
        if item.destination:
            completed[item.key] = _completion(item, item.destination)
        elif isinstance(item.error, Unavailable):
            batch.log(item, f"is postponed: {item.error}")
            batch.metrics.storage_errors.inc()
            seconds = POSTPONE_SECONDS * 2.0 ** min(item.entry.stalls, 10)
            postponed[item.key] = min(seconds, LONGEST_POSTPONEMENT)
        elif item.error and not isinstance(item.error, EXPECTED):
            batch.log(item, "raised an error.", error=item.error)
            suspects.append(item.key)

    changed = [item for item in batch.items if item.outcome is not Outcome.UNCHANGED]
    written = [
        item.stored for item in changed if item.stored.record and not item.stored.record.missing
    ]
    rows = encode_rows(rows_of(written)) if written else b""
    now, late = batch.ledger.complete(
        batch.name, completed, postponed=postponed, suspects=suspects, rows=rows
    )
    for item in changed:
        is_new_upload = item.entry.priority is Priority.LIVE and item.key not in late
        if is_new_upload and item.outcome is Outcome.DONE:
            batch.metrics.upload_to_record.observe(now - item.entry.time)
    return len(completed)


def _completion(item: Item, to: Destination) -> Completion:
    return Completion(
        state=to.state,
        stage=to.stage,
        outcome=item.outcome,
        etag=_etag(item, to),
        record=record_mark(item.stored.etag),
        failure=to.failure,
    )


def _etag(item: Item, to: Destination) -> str:
    if to.state is State.MISSING:
        is_held_back = item.stored.record and item.stored.record.missing
        return Absence.HELD_BACK if is_held_back else UNKNOWN
    return item.version.etag if item.version else item.entry.etag
