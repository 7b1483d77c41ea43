"""Running Ray Data or Daft on a fleet's buckets, in a process of its own."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np

from benchmarks.isolation import NO_REPORTING, can_isolate, is_isolated
from benchmarks.peer_job import Job
from harness.rig import ROOT, Fleet, Running
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.siglip import input_square
from pixmill_models.runtime.cache import cache_folder

# By the name of the package.
PEERS = {"ray": "Ray Data", "daft": "Daft"}


@dataclass(frozen=True)
class Result:
    # Images a second.
    rate: float
    # (n, width), in the order of the keys.
    vectors: np.ndarray


def usable_peers(wanted: Iterable[str]) -> list[str]:
    """Those of `wanted` that can run here. It says why any other is left out."""
    usable = []
    for peer in filter(PEERS.__contains__, wanted):
        if not find_spec(peer):
            print(f"{PEERS[peer]} is left out: it is not installed. `make peers` installs it.")
        elif not (is_isolated() or can_isolate()):
            print(f"{PEERS[peer]} is left out: `unshare` cannot make a network namespace here.")
        else:
            usable.append(peer)
    return usable


def new_job(
    fleet: Fleet, backbone: Checkpoint, warm_up: list[str], keys: list[str], **settings: Any
) -> Job:
    folder = mkdtemp(prefix="job-", dir=fleet.folder)
    Path(folder, "keys.json").write_text(json.dumps([warm_up, keys]))
    side = input_square(backbone).side
    return Job(folder=folder, model=str(backbone.folder()), side=side, **settings)


def start_module(fleet: Fleet, arguments: list[str], **variables: str) -> Running:
    """`python -m`, with the fleet's buckets. It is killed with the fleet, if not before."""
    variables = fleet.variables | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)} | variables
    log = fleet.folder / f"peer-{len(fleet.processes)}.log"
    fleet.processes.append(Running([sys.executable, "-m", *arguments], variables, log))
    return fleet.processes[-1]


def run_peer(fleet: Fleet, peer: str, jobs: Sequence[Job], *, seconds: float) -> Iterator[Result]:
    """Run `jobs` in turn. Each may take `seconds`, its start and warm-up included."""
    # Not in the fleet's folder, because the paths of Ray's sockets must be short.
    with TemporaryDirectory(prefix="peer-", ignore_cleanup_errors=True) as home:
        driver = start_module(
            fleet,
            [f"benchmarks.{peer}_peer", json.dumps([asdict(job) for job in jobs])],
            HOME=home,
            RAY_TMPDIR=home,
            PIXMILL_CACHE=str(cache_folder()),
            DAFT_PROGRESS_BAR="0",
            **NO_REPORTING,
        )
        try:
            for job in jobs:
                yield _wait_for_result(driver, job.path("result.npz"), seconds)
        finally:
            driver.kill()


def _wait_for_result(driver: Running, path: Path, seconds: float) -> Result:
    deadline = time.monotonic() + seconds
    while driver.process.poll() is None and time.monotonic() < deadline and not path.exists():
        time.sleep(0.2)
    if not path.exists():
        reason = "ended" if driver.process.poll() is not None else f"took over {seconds:.0f} s"
        raise RuntimeError(f"The peer {reason}. Its log ends:\n{driver.log.read_text()[-2000:]}")
    with np.load(path) as saved:
        return Result(float(saved["rate"]), saved["vectors"].astype(np.float32))
