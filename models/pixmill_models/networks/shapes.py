"""An image network run in a few fixed batch sizes, so that each can be a CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from pixmill_models.networks.cuda import Graphs
from pixmill_models.networks.tensors import to_device
from pixmill_models.pixels import Pixels
from pixmill_models.runtime.devices import Device

# (side, side, 3) bytes. A tensor is on the network's device, with no work on it still queued.
Row = Pixels | Tensor
# (n, side, side, 3) bytes to tensors of n rows each. No row may depend on another.
Network = Callable[[Tensor], Sequence[Tensor]]


def size_for(count: int, sizes: Sequence[int]) -> int:
    """The smallest batch that holds `count` rows."""
    return min(size for size in sizes if size >= count)


class FixedShapes:
    """All calls share one input buffer, so the caller keeps them apart."""

    def __init__(
        self, network: Network, *, side: int, sizes: Sequence[int], device: Device
    ) -> None:
        self._sizes, self._device = sorted(sizes, reverse=True), device
        self._input = torch.zeros((max(sizes), side, side, 3), dtype=torch.uint8, device=device)
        calls = {size: partial(network, self._input[:size]) for size in self._sizes}
        self._graphs = Graphs(calls, device)

    @property
    def has_graphs(self) -> bool:
        return self._graphs.are_recorded

    def run(self, rows: Sequence[Row]) -> Iterator[list[Tensor]]:
        """The results for each group of rows in turn. The next group overwrites them."""
        for start in range(0, len(rows), len(self._input)):
            group = rows[start : start + len(self._input)]
            self._fill(group)
            # The rest of the batch holds earlier images, whose results are dropped.
            results = self._graphs.run(size_for(len(group), self._sizes))
            yield [result[: len(group)] for result in results]

    def _fill(self, rows: Sequence[Row]) -> None:
        # `stack` would resize the buffer, whose address the graphs hold.
        if rows[0].shape != self._input.shape[1:]:
            wanted, given = tuple(self._input.shape[1:]), tuple(rows[0].shape)
            raise ValueError(f"This network takes images of shape {wanted}, not {given}.")
        arrays = [row for row in rows if not isinstance(row, Tensor)]
        moved = iter(to_device(arrays, self._device) if arrays else ())
        tensors = [row if isinstance(row, Tensor) else next(moved) for row in rows]
        torch.stack(tensors, out=self._input[: len(rows)])
