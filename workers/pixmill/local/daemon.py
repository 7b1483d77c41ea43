"""The local stack's supervisor: `python -m pixmill.local.daemon`, started by `up` and `run`."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace

from pixmill.local import servers
from pixmill.local.home import Home, Stack
from pixmill.local.locks import holding, is_held
from pixmill.runtime.logs import start_logging
from pixmill.runtime.loops import stop_signal
from pixmill.runtime.supervisor import Command, Supervisor
from pixmill.settings import FLEET_CHOICES, PREFIX, read_settings

# On a laptop, stopping soon matters more than finishing a batch, which is handed back.
WORKER_GRACE_SECONDS = 2


def _pixmill(home: Home, name: str, **variables: str) -> Command:
    return Command(
        arguments=[sys.executable, "-P", "-m", "pixmill", name],
        variables=os.environ | {"PIXMILL_METRICS_HOST": "127.0.0.1"} | variables,
        log_file=home.log(name),
    )


def _is_abandoned(home: Home) -> bool:
    """Whether the command that started it died midway, or every `run` that needed it has ended."""
    if not is_held(home.switch_lock) and not home.configured.exists():
        return True
    return home.temporary.exists() and not is_held(home.runs_lock, include_shared=True)


def supervise(home: Home, stack: Stack, supervisor: Supervisor, stop: threading.Event) -> None:
    def keep_until(name: str, command: Command, is_ready: Callable[[], bool]) -> bool:
        while not stop.wait(0.05) and not _is_abandoned(home):
            supervisor.ensure_running(name, command)
            if is_ready():
                return True
        return False

    commands = {
        "redis": servers.redis_command(home, stack),
        "minio": servers.minio_command(home, stack),
        "dispatcher": _pixmill(
            home, "dispatcher", PIXMILL_METRICS_PORT=str(stack.ports["dispatcher"])
        ),
    }
    if "prometheus" in stack.ports:
        commands["prometheus"] = servers.prometheus_command(home, stack)
    worker = _pixmill(
        home, "worker", PIXMILL_METRICS_PORT="0", PIXMILL_GRACE_SECONDS=str(WORKER_GRACE_SECONDS)
    )
    analyzer = replace(worker, arguments=[*worker.arguments, "--queues", "analyze,index"])
    pages = {
        "web": _pixmill(
            home,
            "web",
            PIXMILL_WEB_HOST="127.0.0.1",
            PIXMILL_WEB_PORT=str(stack.ports["web"]),
            PIXMILL_WEB_TOKEN=str(stack.web_token),
        )
    }
    if "grafana" in stack.ports:
        pages["grafana"] = servers.grafana_command(home, stack)

    # MinIO connects to Redis as it starts. The rest wait until `up` has stored the config.
    if not (
        keep_until("redis", commands["redis"], lambda: servers.redis_answers(stack))
        and keep_until("minio", commands["minio"], home.configured.exists)
    ):
        return
    while not _is_abandoned(home) and home.run.exists():
        for name, command in commands.items():
            supervisor.ensure_running(name, command)
        supervisor.ensure_running("worker", analyzer if home.analyze_only.exists() else worker)
        for name, command in () if home.temporary.exists() else pages.items():
            supervisor.ensure_running(name, command)
        if stop.wait(0.25):
            return


def main() -> None:
    settings = read_settings()
    start_logging(settings.log_format)
    stop = stop_signal()
    home = Home(settings.home)
    stack = home.read()
    assert stack
    # `up` has stored these. A dispatcher that restarts must not undo a later choice.
    for name in FLEET_CHOICES:
        os.environ.pop(f"{PREFIX}{name.upper()}", None)
    supervisor = Supervisor(grace_seconds=WORKER_GRACE_SECONDS + 5)
    with holding(home.supervisor_lock):
        try:
            supervise(home, stack, supervisor, stop)
        finally:
            supervisor.stop("web", "grafana", "worker", "dispatcher", "prometheus")
            supervisor.stop("minio", "redis")


if __name__ == "__main__":
    main()
