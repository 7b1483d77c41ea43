"""Starting and stopping the local stack."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.local import servers
from pixmill.local.disk import require_space
from pixmill.local.home import Home, Stack
from pixmill.local.locks import holding, is_held
from pixmill.settings import read_settings
from pixmill.stages import Queue, Stage
from pixmill.state.ledger import Ledger
from pixmill.state.worker_registry import WorkerRegistry, ready
from pixmill_models.runtime.cache import cache_folder

STACK_ID = "PIXMILL_STACK_ID"
SERVER_SECONDS = 60
STOP_SECONDS = 20


def is_up(home: Home) -> bool:
    return is_held(home.supervisor_lock)


def is_up_in_another_release(home: Home) -> bool:
    """Its processes then run other code, and cannot work with this command."""
    return is_up(home) and not ((stack := home.read()) and stack.is_this_release)


def is_stopping(home: Home) -> bool:
    """Whether it is down, or a `down` is under way."""
    return is_held(home.switch_lock) or not is_up(home)


@contextmanager
def starting(home: Home, *, temporary: bool, captions: bool = True) -> Iterator[App]:
    """Start the servers. The dispatcher and worker start after the block, which sets the config.

    A `temporary` stack ends with the last `pixmill run`, and makes captions only if one of them
    wants `captions`. A stack that another release started is started again.
    """
    home.create()
    require_space(home.path)
    with holding(home.switch_lock):
        home.require_buckets()
        is_new = not is_up(home) or is_up_in_another_release(home)
        if is_new:
            _launch(home, temporary=temporary, captions=captions)
        try:
            if not temporary:
                home.temporary.unlink(missing_ok=True)
            if captions:
                home.analyze_only.unlink(missing_ok=True)
            yield _connect(home)
            home.configured.touch()
        except BaseException:
            if is_new:
                _end_processes(home)
            raise


def _launch(home: Home, *, temporary: bool, captions: bool) -> None:
    _end_processes(home)  # those of another release, or of a supervisor that was killed
    stack = _next_stack(home, serves_pages=not temporary)
    home.write(stack)
    stack.enter()
    for marker, is_set in (
        (home.configured, False),
        (home.notices, False),
        (home.temporary, temporary),
        (home.analyze_only, not captions),
    ):
        marker.touch() if is_set else marker.unlink(missing_ok=True)
    for log in home.logs.glob("*.log"):
        log.replace(log.with_suffix(".previous"))
    folders = {"PIXMILL_HOME": str(home.path), "PIXMILL_CACHE": str(cache_folder())}
    with home.log("stack").open("ab") as output:
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", "pixmill.local.daemon"],
            # The folder that `up` was run in may be deleted or unmounted.
            cwd=home.path,
            env=os.environ | {STACK_ID: stack.id} | folders,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not is_up(home) and daemon.poll() is None:
            time.sleep(0.02)
    except BaseException:
        daemon.kill()
        raise
    daemon.returncode = 0  # It is meant to outlive us.


def chosen_web_port() -> int | None:
    settings = read_settings()
    return (settings.web_port or None) if "web_port" in settings.model_fields_set else None


def _next_stack(home: Home, *, serves_pages: bool) -> Stack:
    port, last = chosen_web_port(), home.read() or Stack()
    stack = last.for_start(web_token=read_settings().web_token, is_set_up=home.is_set_up())
    stack = stack.with_free_ports(servers.available_services(), web_port=port)
    if serves_pages and port and stack.ports["web"] != port:
        raise PixmillError(
            f"Cannot listen on 127.0.0.1:{port}, which PIXMILL_WEB_PORT names. Choose a free port, "
            "or unset it."
        )
    return stack


def _connect(home: Home) -> App:
    stack = home.read()
    assert stack
    stack.enter()
    _wait_for(home, "redis", lambda: servers.redis_answers(stack))
    _wait_for(home, "minio", lambda: servers.minio_answers(stack))
    app = App(read_settings())
    if not home.is_set_up():
        app.images.create()
        app.results.create()
    app.images.send_events_to(servers.EVENTS_ARN)
    return app


def wait_until_ready(
    home: Home, ledger: Ledger, workers: WorkerRegistry, stages: Sequence[Stage]
) -> None:
    """Return once everything answers, and a worker has loaded the models of `stages`."""
    stack = home.read()
    assert stack

    def has_loaded() -> bool:
        processes, models_digest = workers.alive(), ledger.models_digest()
        for process in processes:
            if process.error:
                raise PixmillError(process.error)
        return all(
            ready(processes, queue, models_digest) for queue in (*map(Queue, stages), Queue.INDEX)
        )

    _wait_for(home, "dispatcher", lambda: servers.answers(stack.address("dispatcher"), "/workers"))
    if "prometheus" in stack.ports:
        address = stack.address("prometheus")
        _wait_for(home, "prometheus", lambda: servers.answers(address, "/-/ready"))
    if not home.temporary.exists():
        _wait_for(home, "web", lambda: servers.answers(stack.address("web"), "/"))
    _wait_for(home, "worker", lambda: bool(workers.alive()))
    _wait_for(home, "worker", has_loaded, seconds=900)


def _wait_for(
    home: Home, name: str, is_ready: Callable[[], bool], *, seconds: float = SERVER_SECONDS
) -> None:
    deadline = time.monotonic() + seconds
    while not is_ready():
        require_space(home.path)
        if not is_up(home):
            raise PixmillError(f"The local stack stopped. Its logs are in {home.logs}.")
        if time.monotonic() > deadline:
            raise PixmillError(f"The local {name} did not start. See {home.log(name)}.")
        time.sleep(0.05)


def down(home: Home, *, only_if_unused: bool = False) -> bool:
    """Stop every process of the stack. Returns whether there was one."""
    if not home.run.exists():
        return _end_processes(home)
    with holding(home.switch_lock):
        is_in_use = not home.temporary.exists() or is_held(home.runs_lock, include_shared=True)
        return not (only_if_unused and is_in_use) and _end_processes(home)


def wipe(home: Home) -> None:
    """Delete the data of a stack that is down."""
    for path in home.contents():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with suppress(OSError):
        home.path.rmdir()


def _end_processes(home: Home) -> bool:
    processes = _processes(home)
    # The supervisor stops its children in order. Orphans must be signalled directly.
    for process in processes:
        with suppress(psutil.Error):
            if process.parent() not in processes:
                process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    while left := _processes(home):
        for process in left if time.monotonic() > deadline else ():
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    return bool(processes)


def _processes(home: Home) -> list[psutil.Process]:
    """Found without `stack.json`, so that a stack can be stopped when that is damaged."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if STACK_ID in (variables := process.info["environ"] or {})
        and variables.get("PIXMILL_HOME") == str(home.path)
    ]
