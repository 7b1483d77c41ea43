"""Running one network on the images of a batch that need it."""

import time
from collections.abc import Sequence

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.network import Network
from pixmill.results.vectors import decode_vector
from pixmill_models.roles import Input
from pixmill_models.runtime.memory import is_out_of_memory


def infer(batch: Batch, network: Network, items: Sequence[Item]) -> None:
    """Images that an earlier step left untried, or that there is no time for, are handed back."""
    ready = [item for item in items if item.squares or not network.square]
    if ready and not batch.is_lost:
        _run_or_blame(batch, network, ready)
    for item in items:
        if item.lacks(network.name) and not item.error:
            item.plan = None


def _run_or_blame(batch: Batch, network: Network, items: Sequence[Item]) -> None:
    """If a sound network raises, each image is run by itself to find those at fault."""
    try:
        return _run(batch, network, items)
    except Exception as error:
        if is_out_of_memory(error):
            raise
    network.try_out()
    until = batch.deadline()
    for item in items:
        try:
            _run(batch, network, [item])
        except Exception as error:
            item.fail(error)
        if time.monotonic() > until:
            break
    return None


def _run(batch: Batch, network: Network, items: Sequence[Item]) -> None:
    inputs = [_input(network, item) for item in items]
    outputs = network.run(
        inputs, timing=batch.metrics.steps[network.step].time, until=batch.deadline()
    )
    for item, results in zip(items, outputs, strict=False):
        item.results |= {result.model: result for result in results}


def _input(network: Network, item: Item) -> Input:
    if network.square and item.squares:
        pixels: Input = item.squares[network.square]
        return pixels
    # The vector as it is stored, so that running a model on it later gives the same result.
    embedding = item.results.get(network.backbone)
    if embedding is None and item.record:
        embedding = item.record.embedding_by(network.backbone)
    assert embedding
    return decode_vector(embedding.vector)
