"""How much work there is for each queue, for an autoscaler."""

import math

from pixmill.stages import Queue, Stage
from pixmill.state.entries import State
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger

# Under a rate limit, only the images that may start within this time count.
HORIZON_SECONDS = 300


def demand(ledger: Ledger, index_queue: IndexQueue) -> dict[Queue, int]:
    """The number of images for each queue. Zero means that all its workers can be stopped."""
    wanted = dict.fromkeys(Queue, 0)
    if (config := ledger.config()) is None:
        return wanted
    counts, intake = ledger.counts(), config.intake
    limit = 0 if intake.paused else (intake.rate or math.inf) * HORIZON_SECONDS
    for stage in config.models.stages:
        waiting = math.ceil(min(counts[State.WAITING, stage], limit))
        wanted[Queue(stage)] = waiting + counts[State.HELD, stage]
    # The index worker also verifies and purges the index, and finishes a change of backbone.
    needs_check = index_queue.compared() is None or index_queue.needs_purge()
    has_maintenance = needs_check or config.models.outgoing is not None
    # Start it early, so that it is running when the first new record is written.
    is_coming = wanted[Queue(Stage.ANALYZE)] > 0
    wanted[Queue.INDEX] = index_queue.size()[0] or int(has_maintenance or is_coming)
    return wanted
