"""One queue's Celery worker: `python -m pixmill.worker.pool`, started by `pixmill worker`."""

import os
import signal
import sys
import threading
from contextlib import suppress

from pixmill.app import App
from pixmill.celery_app import celery_app, queue_name
from pixmill.runtime.logs import start_logging
from pixmill.settings import read_settings
from pixmill.stages import Queue
from pixmill.worker.layout import Pool


def _die_with_the_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def _schedule_as_batch_work() -> None:
    """A thread that wakes then does not interrupt one that computes, which saves CPU time."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may not allow it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main() -> None:
    threading.Thread(target=_die_with_the_worker, daemon=True).start()
    app, pool = App(read_settings()), Pool.from_environment()
    if pool.device == "cpu" and pool.queue is not Queue.INDEX:
        _schedule_as_batch_work()
    start_logging(app.settings.log_format)
    celery_app(app).worker_main(
        [
            "--quiet",
            "worker",
            f"--hostname={pool.name}@{pool.worker}",
            f"--queues={queue_name(app, pool.queue)}",
            f"--concurrency={pool.processes}",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
    )


if __name__ == "__main__":
    main()
