"""The Celery task, as each process of a pool imports it."""

from functools import cache
from typing import Protocol

from celery import shared_task, signals

from pixmill.app import Mill
from pixmill.celery_app import TASK
from pixmill.runtime.logs import start_logging
from pixmill.settings import read_settings
from pixmill.stages import Queue
from pixmill.worker.heartbeat import Heart
from pixmill.worker.layout import Pool


class Taker(Protocol):
    @property
    def is_loading(self) -> bool: ...

    def take_batch(self, slots: int) -> None: ...


@cache
def this_process() -> tuple[Taker, Heart]:
    mill, pool = Mill(read_settings()), Pool.from_environment()
    taker = _taker(mill, pool)
    return taker, Heart(pool, lambda: taker.is_loading)


def _taker(mill: Mill, pool: Pool) -> Taker:
    """Each kind imports only what it runs."""
    if pool.queue is Queue.INDEX:
        from pixmill.worker.index import IndexProcess

        return IndexProcess(mill, pool)

    from pixmill.worker.process import Process

    return Process(mill, pool)


def take_batch(slots: int) -> None:
    taker, heart = this_process()
    with heart.busy():
        taker.take_batch(slots)


shared_task(name=TASK)(take_batch)
signals.setup_logging.connect(lambda **_: start_logging(read_settings().log_format), weak=False)
signals.worker_process_init.connect(lambda **_: this_process(), weak=False)
