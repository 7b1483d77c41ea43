"""How much work there is for each queue, for whatever starts and stops workers."""

import math

from pixmill.stages import Queue, Stage
from pixmill.state.entries import State
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger

# Under a rate limit, only the images that may start within this time call for workers.
HORIZON_SECONDS = 300


def demand(ledger: Ledger, index_queue: IndexQueue) -> dict[Queue, int]:
    """In images. A queue's is zero only if its workers can all be stopped."""
    wanted = dict.fromkeys(Queue, 0)
    if (config := ledger.config()) is None:
        return wanted
    counts, intake = ledger.counts(), config.intake
    most = 0 if intake.paused else (intake.rate or math.inf) * HORIZON_SECONDS
    for stage in config.models.stages:
        waiting = math.ceil(min(counts[State.WAITING, stage], most))
        wanted[Queue(stage)] = waiting + counts[State.HELD, stage]
    # It also compares the index with the records, purges it, and ends a change of backbone.
    needs_check = index_queue.compared() is None or index_queue.needs_purge()
    has_maintenance = needs_check or config.models.outgoing is not None
    # So that it is there by the time the first new record is.
    is_coming = wanted[Queue(Stage.ANALYZE)] > 0
    wanted[Queue.INDEX] = index_queue.size()[0] or int(has_maintenance or is_coming)
    return wanted
