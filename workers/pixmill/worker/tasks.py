"""The Celery task, as each process of a pool imports it."""

from functools import cache

from celery import shared_task, signals

from pixmill.loops import start_logging
from pixmill.mill import Mill
from pixmill.queues import TASK
from pixmill.settings import read_settings
from pixmill.worker.layout import Pool
from pixmill.worker.process import Process


@cache
def this_process() -> Process:
    return Process(Mill(read_settings()), Pool.from_environment())


def take_batch(slots: int) -> None:
    this_process().take_batch(slots)


shared_task(name=TASK)(take_batch)
signals.setup_logging.connect(lambda **_: start_logging(), weak=False)
signals.worker_process_init.connect(lambda **_: this_process(), weak=False)
