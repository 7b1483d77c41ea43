"""The Celery application, and its one message: "there is a batch of this queue to take".

The message names no images. The process that gets it claims the most urgent ones from the ledger
at that moment, as many as it can do in a few seconds. So a message that is lost, late or doubled
harms nothing, and a new upload never queues behind batches that were formed before it.
"""

import os

from celery import Celery
from kombu.transport import redis

from pixmill.app import App
from pixmill.settings import Settings
from pixmill.stages import Queue
from pixmill.state.server import PrimaryConnection, TlsPrimaryConnection, broker_settings

TASK = "pixmill.batch"
# For a new process to import what it needs. Its models are loaded afterwards.
START_SECONDS = 120


class Transport(redis.Transport):
    """kombu's own, but that it connects again after a failover."""

    class Channel(redis.Channel):
        connection_class = PrimaryConnection
        connection_class_ssl = TlsPrimaryConnection


def claiming_seconds(settings: Settings) -> float:
    """How long one task goes on claiming batches. Its last still has the whole time limit."""
    return settings.time_limit / 10


def queue_name(app: App, queue: Queue) -> str:
    return f"{app.namespace}queue:{queue}"


def celery_app(app: App) -> Celery:
    # Celery prefers these to what it is told, and they would be another program's.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    celery = Celery("pixmill", include=["pixmill.worker.tasks"])
    celery.conf.update(
        # CUDA cannot be used after a fork.
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=START_SECONDS,
        # Together: a worker takes a message only when one of its processes is free.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        task_time_limit=app.settings.time_limit + claiming_seconds(app.settings),
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        **broker_settings(app.redis_url),
        broker_transport=f"{__name__}:Transport",
        broker_transport_options={
            "socket_timeout": 10,
            "socket_connect_timeout": 3,
            "socket_keepalive": True,
            # kombu's acknowledgement in Redis fails while Redis is away, and the process then
            # never gets another message. The ledger makes up for lost messages anyway.
            "ack_emulation": False,
        },
    )
    return celery
