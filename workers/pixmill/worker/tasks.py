"""The Celery task, as each process of a pool imports it."""

from functools import cache
from typing import Protocol

from celery import shared_task, signals

from pixmill.app import App
from pixmill.celery_app import TASK
from pixmill.runtime.logs import start_logging
from pixmill.settings import read_settings
from pixmill.stages import Queue
from pixmill.worker.heartbeat import HeartbeatWriter
from pixmill.worker.layout import Pool


class Consumer(Protocol):
    @property
    def is_loading(self) -> bool: ...

    def take_batch(self, processes: int) -> None: ...


@cache
def this_process() -> tuple[Consumer, HeartbeatWriter]:
    app, pool = App(read_settings()), Pool.from_environment()
    consumer = _consumer(app, pool)
    return consumer, HeartbeatWriter(pool, lambda: consumer.is_loading)


def _consumer(app: App, pool: Pool) -> Consumer:
    """Each kind imports only what it runs."""
    if pool.queue is Queue.INDEX:
        from pixmill.worker.index import IndexProcess

        return IndexProcess(app, pool)

    from pixmill.worker.process import Process

    return Process(app, pool)


def take_batch(processes: int) -> None:
    consumer, heartbeats = this_process()
    with heartbeats.busy():
        consumer.take_batch(processes)


shared_task(name=TASK)(take_batch)
signals.setup_logging.connect(lambda **_: start_logging(read_settings().log_format), weak=False)
signals.worker_process_init.connect(lambda **_: this_process(), weak=False)
