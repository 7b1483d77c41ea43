"""The steps of a batch, for any stage.

A step works on the images that have not failed. An image that fails keeps its error, which `write`
turns into a record or a deletion, and `complete` reports to the ledger.
"""

from pixmill.pipeline.batch import Batch
from pixmill.pipeline.complete import complete
from pixmill.pipeline.decode import decode
from pixmill.pipeline.fetch import fetch
from pixmill.pipeline.infer import infer
from pixmill.pipeline.look_up import look_up
from pixmill.pipeline.plan import plan
from pixmill.pipeline.stage import LoadedStage
from pixmill.pipeline.write import write


def run_batch(batch: Batch, stage: LoadedStage) -> int:
    """Take a claimed batch to its completion. Returns how many of its images were completed."""
    for item in look_up(batch, stage.needs):
        item.follow(plan(stage.needs, item.record, item.mode))

    # A few megabytes of files are held at a time. Only their squares are kept.
    for files in fetch(batch, [item for item in batch.to_run() if stage.squares_for(item)]):
        decode(batch, stage, files)

    for network in stage.networks:
        infer(batch, network, [item for item in batch.to_run() if item.lacks(network.name)])

    write(batch, stage.needs)
    return complete(batch)
