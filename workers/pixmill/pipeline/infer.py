"""Running one network on the images of a batch that need it."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.network import Network
from pixmill.pipeline.special_images import embedding_of, poor_detail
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
    run, until = (
        partial(network.run, timing=batch.metrics.steps[network.step].time),
        batch.deadline(),
    )
    ordinary = []
    for item in items:
        if results := network.special and network.special(network, item, run):
            _keep(item, results)
            if time.monotonic() > until:
                break
        else:
            ordinary.append(item)
    outputs = run([_input(network, item) for item in ordinary], until=until)
    for item, results in zip(ordinary, outputs, strict=False):
        # A backbone that also chooses tags knows nothing of blur, so the tagger chooses again.
        _keep(item, results[:1] if len(results) > 1 and poor_detail(item) else results)


def _keep(item: Item, results: Sequence[Any]) -> None:
    item.results |= {result.model: result for result in results}


def _input(network: Network, item: Item) -> Input:
    if network.square and item.squares:
        pixels: Input = item.squares[network.square]
        return pixels
    return decode_vector(embedding_of(item, network.backbone).vector)
