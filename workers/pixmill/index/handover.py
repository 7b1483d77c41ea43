"""Switching searches to a new model's vectors, once every image has one."""

import logging

from pixmill.index.reading import scan
from pixmill.index.rows import has_vector, vector_column
from pixmill.index.store import Table
from pixmill.results.config import Config, Configure
from pixmill.state.entries import State
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger

log = logging.getLogger(__name__)


def is_complete(
    ledger: Ledger,
    index_queue: IndexQueue,
    table: Table,
    config: Config,
    *,
    model: str,
    replacing: str,
) -> bool:
    """Whether every image with the old vector has the new one, or is not going to get it."""
    old, new = (has_vector(vector_column(name)) for name in (replacing, model))
    # Only a listing under these models tells the ledger which images are stale.
    is_listed = ledger.last_listing()[0] and ledger.models_digest() == config.models.models_digest
    for page in scan(table, "key", where=f"{old} AND NOT {new}"):
        keys = [row["key"] for row in page if config.intake.covers(row["key"])]
        entries = filter(None, ledger.entries(keys))
        is_unfinished = any(entry.is_pending or entry.state is State.CANCELLED for entry in entries)
        # Check the ledger first: a finished image moves from there to the index queue.
        if is_unfinished or index_queue.has_any(keys) or (keys and not is_listed):
            return False
    return True


def finish_backbone_change(
    ledger: Ledger, index_queue: IndexQueue, configure: Configure, table: Table
) -> None:
    config = ledger.config()
    if not config or not (outgoing := config.models.outgoing) or not index_queue.is_through(0):
        return
    backbone = config.models.backbone
    table.checkout_latest()
    if not is_complete(
        ledger, index_queue, table, config, model=backbone.name, replacing=outgoing.name
    ):
        return

    configure(lambda now: now.with_models(outgoing=None) if now.models == config.models else now)
    log.info("Searches now use %s.", backbone.name)
