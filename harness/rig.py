"""Real servers and real Pixmill processes, which a test can start, stop, freeze and kill."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from unittest import mock

import boto3
import psutil
from botocore.config import Config

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.local import servers
from pixmill.local.home import Home, Stack
from pixmill.local.programs import program
from pixmill.settings import read_settings
from pixmill.state.worker_registry import ready
from pixmill.status import read_status
from pixmill.storage.keys import record_key

ROOT = Path(__file__).parents[1]
FAULTS = Path(__file__).with_name("faults")
PIXMILL = [sys.executable, "-m", "pixmill"]


def eventually(condition, *, seconds=60, what=None):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Not within {seconds} s: {what() if what else condition}")
        time.sleep(0.05)
    return value


def outside_variables():
    """The environment, without whatever could point Pixmill at someone's own servers."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "PIXMILL_CACHE" or not name.startswith(("AWS_", "PIXMILL_"))
    }
    return kept | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def require_program(name, package=None):
    """Only on Arm, where conda-forge has fewer builds, is a missing server a reason to skip."""
    try:
        return program(name, package)
    except PixmillError as error:
        if platform.machine() not in ("aarch64", "arm64"):
            raise
        import pytest

        pytest.skip(f"NOT TESTED ON THIS ARM MACHINE: {error}")


class Running:
    """A process of ours, with all that it has started."""

    def __init__(self, arguments, variables, log):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                arguments, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                parent = psutil.Process(self.process.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def address(self):
        """The host:port that it logs once it listens."""
        find = lambda: re.search(r"http://([^/\s]+)/", self.log.read_text())  # noqa: E731
        return eventually(find, what=self.log.read_text)[1]

    def signal_all(self, number):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def freeze(self):
        self.signal_all(signal.SIGSTOP)

    def thaw(self):
        self.signal_all(signal.SIGCONT)

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)


class Servers:
    """Redis and MinIO as the local stack runs them, but with nothing to restart them."""

    def __init__(self, folder):
        for name in ("redis-server", "minio"):
            require_program(name)
        self.home = Home(folder)
        self.home.create()
        self.stack = Stack().with_free_ports()
        self.running = {}

    def __enter__(self):
        try:
            self.start("redis")
            self.start("minio")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in self.running.values():
            server.kill()

    def start(self, name):
        with mock.patch.dict(os.environ, outside_variables(), clear=True):
            command = getattr(servers, f"{name}_command")(self.home, self.stack)
        self.running[name] = Running(command.arguments, command.variables, command.log_file)
        if answers := getattr(servers, f"{name}_answers", None):
            eventually(lambda: answers(self.stack), what=command.log_file.read_text)

    def kill(self, name):
        self.running.pop(name).kill()


class Fleet:
    """A pair of new buckets, and the Pixmill processes that work on them."""

    def __init__(self, servers_, folder, *, events=True, suffix=None, **settings):
        self.servers = servers_
        self.folder = folder
        self.processes = []
        suffix = f"-{uuid.uuid4().hex[:8]}" if suffix is None else suffix
        self.images, self.results = f"images{suffix}", f"results{suffix}"
        self.decode_log = folder / "decoded"
        # Settings for a process that is to load faults/sitecustomize.py.
        self.faults = {"PYTHONPATH": FAULTS, "DECODE_LOG": self.decode_log}
        self.variables = outside_variables() | servers_.stack.variables()
        self.set(image_bucket=self.images, results_bucket=self.results, **settings)
        self.s3 = self.client()
        self.s3.create_bucket(Bucket=self.images)
        self.s3.create_bucket(Bucket=self.results)
        self.app = self.open_app()
        if events:
            self.app.images.send_events_to(servers.EVENTS_ARN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        self.app.redis.close()
        self.s3.close()

    def set(self, **settings):
        self.variables |= as_variables(settings)

    def open_app(self, **settings):
        with mock.patch.dict(os.environ, self.variables | as_variables(settings), clear=True):
            app = App(read_settings())
            assert app.images  # which reads the environment
            return app

    def client(self, service="s3", endpoint=None):
        with mock.patch.dict(os.environ, self.variables, clear=True):
            return boto3.Session().client(
                service, endpoint_url=endpoint, config=Config(max_pool_connections=16)
            )

    # Processes

    def start(self, *arguments, **settings):
        variables = self.variables | as_variables(settings)
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Running([*PIXMILL, *arguments], variables, log))
        return self.processes[-1]

    def dispatcher(self, **settings):
        dispatcher = self.start("dispatcher", **settings)
        eventually(
            lambda: "Dispatching" in dispatcher.log.read_text(), what=dispatcher.log.read_text
        )
        return dispatcher

    def worker(self, queues="analyze", *, wait=True, faults=True, **settings):
        """With `faults`, it obeys the marks in images, and logs what it decodes."""
        if faults:
            settings |= self.faults
        worker = self.start("worker", "--queues", queues, **settings)

        def has_loaded():
            assert worker.process.poll() is None, worker.log.read_text()
            processes, models_digest = self.app.workers.alive(), self.app.ledger.models_digest()
            pids = {member.pid for member in worker.family()}
            ours = [process for process in processes if process.pid in pids]
            return all(ready(ours, stage, models_digest) for stage in queues.split(","))

        if wait:
            eventually(has_loaded, seconds=600, what=worker.log.read_text)
        return worker

    def cli(self, *arguments, **settings):
        return run_pixmill(self.variables | as_variables(settings), *arguments)

    def json(self, *arguments, **settings):
        result = self.cli(*arguments, "--json", **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    # Buckets

    def put(self, key, body):
        return self.s3.put_object(Bucket=self.images, Key=key, Body=body)["ETag"].strip('"')

    def delete(self, key):
        self.s3.delete_object(Bucket=self.images, Key=key)

    def record(self, key):
        try:
            reply = self.s3.get_object(Bucket=self.results, Key=record_key(self.images, key))
        except self.s3.exceptions.NoSuchKey:
            return None
        return json.load(reply["Body"])

    def listing(self, bucket, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            item["Key"]: item["ETag"].strip('"')
            for page in pages
            for item in page.get("Contents", [])
        }

    # Progress

    def status(self):
        return read_status(self.app)

    def wait_for_counts(self, *, seconds=60, **counts):
        """Wait until nothing is pending and the counts are these. Those left out are zero."""
        wanted = {"done": 0, "failed": 0, "skipped": 0} | counts

        def is_reached():
            status = self.status()
            return status.is_idle and status.model_dump(include=set(wanted)) == wanted

        eventually(is_reached, seconds=seconds, what=lambda: f"{self.status()}\n{self.logs()}")

    def next_second(self):
        """Storage tells time in whole seconds. After this, what it holds counts as older."""
        now = self.app.images.now()
        eventually(lambda: self.app.images.now() > now)

    def list_now(self):
        self.app.ledger.call_for_listing()
        eventually(lambda: self.app.ledger.last_listing()[0])

    def outcomes(self, stage="analyze"):
        counts = self.app.ledger.outcomes()
        return {str(outcome): count for (of, outcome), count in counts.items() if of == stage}

    def decoded(self):
        """The SHA-256 of each image that a worker began to decode, in order."""
        return self.decode_log.read_text().split() if self.decode_log.exists() else []

    def logs(self):
        return "\n".join(process.log.read_text()[-2000:] for process in self.processes)


def as_variables(settings):
    """`lease_seconds=2` is PIXMILL_LEASE_SECONDS. A name in capitals is taken as it is."""
    return {
        name if name.isupper() else f"PIXMILL_{name.upper()}": str(value)
        for name, value in settings.items()
    }


def run_pixmill(variables, *arguments, stdin=""):
    return subprocess.run(
        [*PIXMILL, *map(str, arguments)],
        env=variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=850,
    )
