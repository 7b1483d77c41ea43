"""Whether the index holds every image that the ledger counts as finished."""

from collections.abc import Iterator

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.index.reading import scan
from pixmill.index.rebuilding import catch_up
from pixmill.index.store import Table, translating
from pixmill.runtime.hashed_set import HashedSet
from pixmill.stages import Stage
from pixmill.state.entries import UNKNOWN, Entry, State

FINISHED = (State.DONE, State.FAILED)


def require_complete(app: App) -> None:
    """Bring the index up to this moment. Raise if it is then still known to be incomplete."""
    moment = app.index_queue.now_ms() / 1000
    if lacking := _lacking(app, catch_up(app), moment):
        # The table may be an older one, from a backup.
        app.index_queue.mark_unverified()
        lacking = _lacking(app, catch_up(app), moment)
    if lacking:
        app.ledger.call_for_listing()
        raise PixmillError(
            f"The index is incomplete: the records of {len(lacking):,} finished images are gone or "
            f"damaged, such as that of '{lacking[0]}'. Restore the results bucket, or let the "
            "workers write them again, which `pixmill status --wait` waits for."
        )


def _lacking(app: App, table: Table, moment: float) -> list[str]:
    counts = app.ledger.counts()
    with translating():
        if table.count_rows() >= sum(counts[state, one] for state in FINISHED for one in Stage):
            return []
    rows, covers = HashedSet(), app.config().intake.covers
    for page in scan(table, "key"):
        rows.add(row["key"] for row in page)
    return [one.key for one in _finished(app, moment) if covers(one.key) and one.key not in rows]


def _finished(app: App, moment: float) -> Iterator[Entry]:
    entries = (entry for page in app.ledger.pages() for entry in page)
    return (
        one
        for one in entries
        if one.state in FINISHED and one.time < moment and one.record != UNKNOWN
    )
