"""The worker's first process, which runs the pools and serves their metrics and health."""

import logging
import os
import socket
import sys
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector
from redis import RedisError

from pixmill.app import App
from pixmill.celery_app import queue_name
from pixmill.errors import PixmillError
from pixmill.runtime.endpoints import probe, serve
from pixmill.runtime.loops import repeat, stop_signal
from pixmill.runtime.supervisor import Command, Supervisor
from pixmill.stages import Queue
from pixmill.worker.gpu_metrics import GpuCollector
from pixmill.worker.health import CHECK_SECONDS, Health, PoolHealth
from pixmill.worker.layout import POOL_VARIABLE, Machine, Pool, lay_out, usable_gpus

log = logging.getLogger(__name__)


def run_worker(app: App, queues: list[Queue]) -> None:
    """Work until Ctrl-C or SIGTERM. Then finish or hand back every batch, and return."""
    stop = stop_signal()
    gpus = [] if queues == [Queue.INDEX] else usable_gpus(app.settings)
    name = f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}"
    supervisor = Supervisor(grace_seconds=app.settings.grace_seconds)
    health = Health(app.settings, app.redis, app.workers, partial(queue_name, app))
    registry = CollectorRegistry()
    with TemporaryDirectory(prefix="pixmill-worker-") as folder:
        MultiProcessCollector(registry, folder)
        if gpus:
            registry.register(GpuCollector(gpus))
        routes = {"/live": probe(health.stuck), "/ready": probe(health.unready)}
        address = serve(app.settings, registry, routes)
        machine = Machine.this(gpus=gpus)
        pools = lay_out(
            app.settings, queues, machine, worker=name, metrics=address, folder=Path(folder)
        )
        health.watch(pools)
        repeat("Watching the pools", health.check, every=CHECK_SECONDS)
        device = f"the GPUs {', '.join(gpu.name for gpu in gpus)}" if gpus else "the CPU"
        log.info("Worker %s, on %s. Metrics are at http://%s/metrics.", name, device, address)
        has_loaded = False
        try:
            while not stop.is_set():
                for pool in pools:
                    _keep(supervisor, pool, health.of(pool))
                has_loaded = has_loaded or _has_loaded(app, name, queues)
                stop.wait(0.5)
        finally:
            pools[0].stop_file.touch()
            supervisor.stop(*map(_title, pools))
            with suppress(RedisError):
                _leave(app, name)


def _keep(supervisor: Supervisor, pool: Pool, health: PoolHealth) -> None:
    if health.needs_restart:
        log.error("%s has stopped taking work. Restarting it.", _title(pool))
        supervisor.stop(_title(pool))
        health.reset()
    supervisor.ensure_running(_title(pool), _command(pool))


def _title(pool: Pool) -> str:
    return f"The {pool.name} pool"


def _command(pool: Pool) -> Command:
    variables = {
        POOL_VARIABLE: pool.model_dump_json(),
        "PROMETHEUS_MULTIPROC_DIR": str(pool.folder),
        # The tagger's products are too small to share, and waiting threads burn a core.
        "OPENBLAS_NUM_THREADS": "1",
        # glibc otherwise keeps a heap for each thread, and returns little of it.
        "MALLOC_ARENA_MAX": "2",
    }
    if pool.queue is not Queue.INDEX:
        # obstore otherwise starts a thread for each core, and they keep waking one another.
        variables["TOKIO_WORKER_THREADS"] = "1"
    if pool.gpu is not None:
        variables |= {"CUDA_VISIBLE_DEVICES": pool.gpu, "OMP_NUM_THREADS": str(pool.threads)}
    return Command(
        arguments=[sys.executable, "-P", "-m", "pixmill.worker.pool"],
        variables=os.environ | variables,
    )


def _has_loaded(app: App, worker: str, queues: list[Queue]) -> bool:
    """Models that fail to load at the start end the worker. Later, its processes keep trying."""
    try:
        processes = [process for process in app.workers.alive() if process.worker == worker]
    except RedisError:
        return False
    for process in processes:
        if process.error:
            raise PixmillError(process.error)
    return {process.stage for process in processes if process.models_digest} == set(queues)


def _leave(app: App, worker: str) -> None:
    for batch in app.ledger.batches():
        if batch.startswith(f"{worker}:"):
            app.ledger.release(batch)
    app.workers.forget([process for process in app.workers.alive() if process.worker == worker])
