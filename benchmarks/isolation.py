"""A network namespace with only loopback, which is the only place where Ray and Daft run.

Both can report usage, and Ray may probe a cloud's metadata address.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

import psutil

# Set in a process that was started in a new namespace.
MARK = "BENCH_ISOLATED"
NO_REPORTING = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
}
# From linux/sockios.h and linux/if.h.
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1


def is_isolated() -> bool:
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    return MARK in os.environ and up <= {"lo"}


def can_isolate() -> bool:
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_unshare(), "true"], capture_output=True).returncode == 0


def run_isolated(arguments: list[str]) -> int:
    """Run Python with `arguments` in a new namespace, and return its exit status."""
    command = [*_unshare(), sys.executable, "-m", __name__, *arguments]
    return subprocess.run(command, env=os.environ | NO_REPORTING | {MARK: "1"}).returncode


def require_isolation() -> None:
    if not is_isolated():
        raise SystemExit("This runs only in a network namespace that a benchmark has made.")


def _unshare() -> list[str]:
    return ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


if __name__ == "__main__":
    require_isolation()
    # The same as `ip link set lo up`, on machines that have no `ip`.
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
