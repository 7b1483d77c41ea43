"""One queue's Celery worker: `python -m pixmill.worker.pool`, started by `pixmill worker`."""

import os
import signal
import sys
import threading

from pixmill.app import App
from pixmill.celery_app import celery_app, queue_name
from pixmill.runtime.logs import start_logging
from pixmill.settings import read_settings
from pixmill.worker.layout import Pool


def _die_with_the_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_die_with_the_worker, daemon=True).start()
    app, pool = App(read_settings()), Pool.from_environment()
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
