"""A network run in a few fixed batch sizes, each recorded once as a CUDA graph.

Launching a tower's hundreds of kernels from Python takes longer than a GPU takes to run them.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pixmill_models.runtime.devices import Device

log = logging.getLogger(__name__)

SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128)
# Several processes share a GPU, and each sizes its batches as it starts.
SHARE_OF_FREE_MEMORY = 0.1


def sizes_within(free_bytes: int, *, bytes_each: int) -> list[int]:
    return [size for size in SIZES if size * bytes_each <= SHARE_OF_FREE_MEMORY * free_bytes] or [1]


class FixedShapes:
    """`network` takes (n, side, side, 3) bytes. No row of its result may depend on another."""

    def __init__(
        self,
        network: Callable[[Tensor], Tensor],
        *,
        side: int,
        sizes: Sequence[int],
        device: Device,
    ) -> None:
        self._network = network
        self._sizes = sorted(sizes)
        self._input = torch.zeros((max(sizes), side, side, 3), dtype=torch.uint8, device=device)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        if device == "cuda":
            try:
                self._record()
            except RuntimeError as error:
                log.warning("Running without CUDA graphs: %.200s", error)
                self._graphs.clear()

    @property
    def has_graphs(self) -> bool:
        return bool(self._graphs)

    def __call__(self, rows: Sequence[Tensor]) -> Tensor:
        """The result is on the CPU. Rows beyond those given hold whatever they held before."""
        results = []
        for start in range(0, len(rows), self._sizes[-1]):
            some = list(rows[start : start + self._sizes[-1]])
            size = next(size for size in self._sizes if size >= len(some))
            torch.stack(some, out=self._input[: len(some)])
            if size in self._graphs:
                graph, output = self._graphs[size]
                graph.replay()
            else:
                output = self._network(self._input[:size])
            results.append(output[: len(some)].cpu())
        return torch.cat(results)

    def _record(self) -> None:
        """The largest first, so that the others fit into its memory."""
        stream, memory = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        for size in reversed(self._sizes):
            with torch.cuda.stream(stream):
                self._network(self._input[:size])  # libraries set themselves up on the first run
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, memory, stream, capture_error_mode="thread_local"):
                self._graphs[size] = graph, self._network(self._input[:size])
        torch.cuda.synchronize()
