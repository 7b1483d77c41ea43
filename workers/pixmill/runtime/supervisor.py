"""Keeps a set of child processes running."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Command:
    arguments: list[str]
    # The whole environment.
    variables: Mapping[str, str] = field(repr=False)
    # Where its output goes. None inherits ours.
    log_file: Path | None = None
    # Called when it has ended by itself, before it is started again.
    before_restart: Callable[[], None] | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class _Child:
    command: Command
    process: "subprocess.Popen[bytes]"
    started: float


class Supervisor:
    def __init__(self, *, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._children: dict[str, _Child] = {}

    def ensure_running(self, name: str, command: Command) -> None:
        """Start `command` unless it is running. Call this often."""
        child = self._children.get(name)
        if child and child.process.poll() is None:
            if child.command == command:
                return
        elif child:
            if time.monotonic() - child.started < RESTART_SECONDS:
                return
            log.warning("%s ended with status %s. Restarting it.", name, child.process.returncode)
            if command.before_restart:
                command.before_restart()
        self.stop(name)
        with ExitStack() as files:
            output = files.enter_context(command.log_file.open("ab")) if command.log_file else None
            # The child's standard input closes when we die, however we die.
            process = subprocess.Popen(
                command.arguments,
                env=command.variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self._children[name] = _Child(command=command, process=process, started=time.monotonic())

    def stop(self, *names: str) -> None:
        """Send these children SIGTERM, and after the grace period kill their process groups."""
        processes = [self._children.pop(name).process for name in names if name in self._children]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._grace_seconds
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            with suppress(ProcessLookupError, PermissionError), process:
                os.killpg(process.pid, signal.SIGKILL)
