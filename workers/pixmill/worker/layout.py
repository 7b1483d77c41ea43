"""How many processes and threads each queue gets on this machine, and on each of its GPUs."""

import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Self

import joblib
import psutil
from pydantic import BaseModel, ConfigDict

from pixmill.settings import Settings
from pixmill.stages import Queue, Stage
from pixmill_models.runtime.devices import Device, Gpu, find_gpus, has_nvidia_driver

# Memory to allow for a process, with room for a large image.
ANALYZE_BYTES = 2**30
CAPTION_BYTES = 6 * 2**30
CAPTION_THREADS = 4
# The same for a process that feeds a GPU, there and in the machine's own memory.
FEEDER_BYTES = 3 * 2**30

# In cgroups 2 and 1.
MEMORY_LIMITS = [
    Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")
]

POOL_VARIABLE = "PIXMILL_POOL"


class Pool(BaseModel):
    """What a worker tells the processes of one queue, on one device."""

    model_config = ConfigDict(frozen=True)

    worker: str
    metrics: str
    # The worker's own, for as long as it lives.
    folder: Path
    queue: Queue
    # As CUDA_VISIBLE_DEVICES names it. None for the CPU.
    gpu: str | None
    processes: int
    # For the network, in each process.
    threads: int
    # For fetching, decoding and writing, in each process.
    io_threads: int
    # Whether to leave the cores to the analyze pool beside it while that has work.
    yields: bool

    @property
    def name(self) -> str:
        return self.queue if self.gpu is None else f"{self.queue}-{self.gpu}"

    @property
    def device(self) -> Device:
        return "cpu" if self.gpu is None else "cuda"

    @property
    def stage(self) -> Stage:
        """Of a pool that runs models."""
        return Stage(self.queue)

    @classmethod
    def from_environment(cls) -> "Pool":
        return cls.model_validate_json(os.environ[POOL_VARIABLE])


@dataclass(frozen=True, kw_only=True)
class Machine:
    cores: int
    memory: int
    # Those that the settings allow.
    gpus: Sequence[Gpu] = ()

    @classmethod
    def this(cls, *, gpus: Sequence[Gpu]) -> Self:
        # joblib knows a container's quota of cores, but psutil not its limit on memory.
        limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.exists()]
        memory = min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])
        return cls(cores=joblib.cpu_count(), memory=memory, gpus=gpus)


def usable_gpus(settings: Settings) -> list[Gpu]:
    if settings.device == "cpu" or not has_nvidia_driver():
        return find_gpus(settings.device)
    # Asking takes torch, which this process has no other use for.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as elsewhere:
        return elsewhere.submit(find_gpus, settings.device).result()


def lay_out(
    settings: Settings,
    queues: list[Queue],
    machine: Machine,
    *,
    worker: str,
    metrics: str,
    folder: Path,
) -> list[Pool]:
    pools = []
    for queue in queues:
        gpus: Sequence[Gpu | None] = machine.gpus if queue is not Queue.INDEX else ()
        for gpu in gpus or [None]:
            chosen = settings.processes if queue is queues[0] else None
            processes = chosen or max(1, _processes(queue, machine, gpu))
            pool = Pool(
                worker=worker,
                metrics=metrics,
                folder=folder,
                queue=queue,
                gpu=gpu.name if gpu else None,
                processes=processes,
                threads=max(1, machine.cores // processes // max(1, len(gpus))),
                io_threads=16 if gpu else 4,
                yields=not gpu and queue is Queue.CAPTION and Queue.ANALYZE in queues,
            )
            pools.append(pool)
    return pools


def _processes(queue: Queue, machine: Machine, gpu: Gpu | None) -> int:
    if queue is Queue.ANALYZE and gpu:
        # The cores are what holds a GPU back. With two processes or more, one fetches its next
        # batch while another runs. Half of the GPU's memory stays free, for captions.
        share = min(machine.cores, machine.memory // FEEDER_BYTES) // len(machine.gpus)
        return min(max(2, share), gpu.memory // 2 // FEEDER_BYTES)
    if queue is Queue.ANALYZE:
        # Processes of one thread each beat one process of many threads.
        return min(machine.cores, machine.memory // ANALYZE_BYTES)
    if queue is Queue.CAPTION and not gpu:
        return min(machine.cores // CAPTION_THREADS, machine.memory // CAPTION_BYTES)
    return 1
