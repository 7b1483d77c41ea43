"""Running one network on the images of a batch that need it."""

from collections.abc import Sequence

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.network import Network
from pixmill.results.vectors import decode_vector
from pixmill_models.roles import Input
from pixmill_models.runtime.memory import is_out_of_memory


def infer(batch: Batch, network: Network, items: Sequence[Item]) -> None:
    """If a sound network raises, each image is run by itself to find those at fault."""
    items = [item for item in items if _has_input(network, item)]
    if not items or batch.is_lost:
        return None
    try:
        return _run(batch, network, items)
    except Exception as error:
        if is_out_of_memory(error):
            raise
    network.try_out()
    for item in items:
        try:
            _run(batch, network, [item])
        except Exception as error:
            item.error = error
    return None


def _run(batch: Batch, network: Network, items: Sequence[Item]) -> None:
    inputs = [_input(network, item) for item in items]
    outputs = network.run(inputs, timing=batch.metrics.steps[network.step].time)
    for item, results in zip(items, outputs, strict=True):
        item.results |= {result.model: result for result in results}


def _has_input(network: Network, item: Item) -> bool:
    """An image lacks it if an earlier step left it untried."""
    if network.square:
        return item.squares is not None
    return not item.lacks(network.backbone)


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
