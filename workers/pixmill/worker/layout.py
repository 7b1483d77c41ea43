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
# The same for a process that uses a GPU, there and in the machine's own memory.
GPU_ANALYZE_BYTES = 3 * 2**30
GPU_CAPTION_BYTES = 6 * 2**30
# While one batch of a process is fetched or has the GPU, the others keep about two cores decoding.
GPU_BATCHES, CORES_TO_A_GPU_PROCESS = 3, 2
# These decode as fast as the fastest GPU captions.
MOST_GPU_CAPTION_PROCESSES = 4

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
    # How many batches each process runs at once, and how many more if those are of new uploads.
    batches: int
    live_batches: int
    # Whether to leave the cores to the analyze pool beside it while that has work.
    yields: bool

    @property
    def name(self) -> str:
        return self.queue if self.gpu is None else f"{self.queue}-{self.gpu}"

    @property
    def stop_file(self) -> Path:
        """Exists once the worker is stopping, so that its processes claim no more."""
        return self.folder / "stopping"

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
                # On a GPU, torch's threads would only spin around small copies.
                threads=1 if gpu else max(1, machine.cores // processes),
                batches=GPU_BATCHES if gpu else 1 if queue is Queue.CAPTION else 2,
                live_batches=int(bool(gpu) or queue is Queue.ANALYZE),
                yields=not gpu and queue is Queue.CAPTION and Queue.ANALYZE in queues,
            )
            pools.append(pool)
    return pools


def _processes(queue: Queue, machine: Machine, gpu: Gpu | None) -> int:
    if gpu:
        # Half of the GPU's memory is for each stage.
        cores, memory = (whole // len(machine.gpus) for whole in (machine.cores, machine.memory))
        if queue is Queue.CAPTION:
            fitting = min(gpu.memory, memory) // 2 // GPU_CAPTION_BYTES
            return min(cores // 4, fitting, MOST_GPU_CAPTION_PROCESSES)
        fitting = min(gpu.memory // 2, memory) // GPU_ANALYZE_BYTES
        return min(-(-cores // CORES_TO_A_GPU_PROCESS), fitting)
    if queue is Queue.ANALYZE:
        # Processes of one thread each beat one process of many threads.
        return min(machine.cores, machine.memory // ANALYZE_BYTES)
    if queue is Queue.CAPTION:
        return min(machine.cores // CAPTION_THREADS, machine.memory // CAPTION_BYTES)
    return 1
