"""What only a CUDA device needs: waiting for it, its memory, and CUDA graphs."""

import gc
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import torch

from pixmill_models.runtime.devices import Device

log = logging.getLogger(__name__)
Key = TypeVar("Key")
Result = TypeVar("Result")

# A recording starts by synchronizing the whole device, which would break one that is under way.
_recording = threading.Lock()


def wait_for_device(device: str | torch.device) -> None:
    """Sleep until the work queued on this thread's current stream is done. No-op on a CPU.

    `synchronize()`, `.cpu()` and `.item()` also wait, but spin a core while they do.
    """
    if torch.device(device).type == "cuda":
        event = torch.cuda.Event(blocking=True)
        event.record(torch.cuda.current_stream(device))
        event.synchronize()


def total_memory() -> int:
    """The GPU's, in bytes. Unlike free memory, it does not depend on which process starts first."""
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)


class Graphs(Generic[Key, Result]):
    """Calls with fixed shapes, each recorded once as a CUDA graph. On a CPU they are just called.

    Launching a network's hundreds of kernels from Python takes longer than a GPU takes to run them.
    The graphs share their working memory, so list the largest call first, run one at a time, and
    copy a result before running another.
    """

    def __init__(self, calls: Mapping[Key, Callable[[], Result]], device: Device) -> None:
        self._calls = calls
        self._graphs: dict[Key, tuple[torch.cuda.CUDAGraph, Result]] = {}
        if device == "cuda":
            with _recording:
                try:
                    self._graphs = self._record()
                except RuntimeError as error:
                    log.warning("Running without CUDA graphs: %.200s", error)

    @property
    def are_recorded(self) -> bool:
        return bool(self._graphs)

    def run(self, key: Key) -> Result:
        """Queues the call on this thread's current stream."""
        if not self._graphs:
            return self._calls[key]()
        graph, result = self._graphs[key]
        graph.replay()
        return result

    def _record(self) -> dict[Key, tuple[torch.cuda.CUDAGraph, Result]]:
        # torch hands out the same few streams in turn. One of another priority is not also that of
        # a decoding thread, whose work would end up in the graph.
        stream, memory = torch.cuda.Stream(priority=-1), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        # Any graphs that these replace go now, as freeing one would break a recording.
        gc.collect()
        torch.cuda.empty_cache()
        with torch.cuda.stream(stream):
            for call in self._calls.values():
                call()  # libraries set themselves up on the first run of a shape
            wait_for_device("cuda")
        graphs = {}
        for key, call in self._calls.items():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, memory, stream, capture_error_mode="thread_local"):
                graphs[key] = graph, call()
        return graphs
