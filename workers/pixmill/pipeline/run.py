"""The steps of a batch, for any stage.

A step works on the images that have not failed. An image that fails keeps its error, which `write`
turns into a record or a deletion, and `complete` reports to the ledger.
"""

from collections.abc import Iterable

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.complete import complete
from pixmill.pipeline.decode import decode
from pixmill.pipeline.fetch import fetch
from pixmill.pipeline.infer import infer
from pixmill.pipeline.look_up import look_up
from pixmill.pipeline.plan import Needs, plan
from pixmill.pipeline.stage import LoadedStage
from pixmill.pipeline.write import write


def run_batch(batch: Batch, stage: LoadedStage) -> int:
    """Take a claimed batch to its completion. Returns how many of its images were completed."""
    _plan(look_up(batch, stage.needs), stage.needs)

    # A few megabytes of files are held at a time. Only their squares are kept.
    for files in fetch(batch, [item for item in batch.to_run() if stage.squares_for(item)]):
        _plan([item for item in files if item.recognize_bytes()], stage.needs)
        decode(
            batch, stage, {item: data for item, data in files.items() if stage.squares_for(item)}
        )

    for network in stage.networks:
        infer(batch, network, [item for item in batch.to_run() if item.lacks(network.name)])

    write(batch, stage.needs)
    return complete(batch)


def _plan(items: Iterable[Item], needs: Needs) -> None:
    for item in items:
        item.follow(plan(needs, item.record, item.mode))
