"""What the benchmarks share: servers to run on, and ways to measure."""

import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import psutil

from benchmarks.objects import open_store
from harness.rig import Fleet, Running, Servers
from pixmill.ingest import intake
from pixmill.results.vectors import decode_vector
from pixmill.state.entries import State

CORES: int = joblib.cpu_count()


@contextmanager
def new_fleet(*, events: bool = False, **settings: object) -> Iterator[Fleet]:
    """A fleet with its own MinIO and Redis."""
    settings = {"captions": False, "device": "cpu"} | settings
    with (
        TemporaryDirectory(prefix="pixmill-bench-") as folder,
        Servers(Path(folder) / "servers") as servers,
        Fleet(servers, Path(folder), events=events, **settings) as fleet,
    ):
        yield fleet


def simulated(seconds: float) -> dict[str, object]:
    """Settings for a worker whose backbone sleeps for `seconds` an image instead of computing."""
    folder = Path(__file__).with_name("simulated")
    return {"faults": False, "PYTHONPATH": folder, "BACKBONE_SECONDS": seconds}


def put_all(fleet: Fleet, objects: Iterable[tuple[str, bytes]], bucket: str | None = None) -> None:
    """Into the image bucket, unless another is named. It holds few objects in memory at once."""
    store = open_store(fleet.variables, bucket or fleet.images)
    remaining, lock = iter(objects), threading.Lock()

    def take() -> tuple[str, bytes] | None:
        with lock:
            return next(remaining, None)

    def put_some() -> None:
        while pair := take():
            store.put(*pair, use_multipart=False)

    with ThreadPoolExecutor(2 * CORES) as threads:
        for future in [threads.submit(put_some) for _ in range(2 * CORES)]:
            future.result()


def stored_vectors(fleet: Fleet, keys: list[str]) -> np.ndarray:
    return np.array([decode_vector(fleet.record(key)["embeddings"][0]["vector"]) for key in keys])


def done(fleet: Fleet) -> int:
    return sum(n for (state, _), n in fleet.app.ledger.counts().items() if state is State.DONE)


def rate_of(order: Callable[[], object], finished: Callable[[], int], count: int) -> float:
    """Images a second, from the order until `finished` has grown by `count`."""
    before, started = finished(), time.monotonic()
    order()
    # Polling takes CPU time from the workers, so poll rarely until the end is near.
    while (now := finished() - before) < count:
        elapsed = time.monotonic() - started
        if elapsed > 120 + 10 * now:
            raise SystemExit(f"Only {now} of {count} images after {elapsed:.0f} s.")
        left = elapsed / now * (count - now) if now else 1
        time.sleep(min(1, max(0.05, left / 4)))
    return count / (time.monotonic() - started)


def scan(fleet: Fleet, prefix: str) -> None:
    list(intake.scan(fleet.app.images, fleet.app.ledger, fleet.app.configure, prefix))


def scan_rate(fleet: Fleet, prefix: str, count: int) -> float:
    return rate_of(
        lambda: scan(fleet, prefix),
        lambda: done(fleet),
        count,
    )


def cpu_seconds(*running: Running) -> float:
    return sum(sum(one.cpu_times()[:2]) for each in running for one in each.family())


def peak_bytes(*running: Running) -> int:
    """The sum of each process's own peak, in which shared libraries count many times."""
    return sum(peak_of(one) for each in running for one in each.family())


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratios(ours: list[float], theirs: list[float]) -> str:
    """The spread of the ratio within each round."""
    return spread([one / other for one, other in zip(ours, theirs, strict=True)])


def peak_of(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return int(process.memory_info().rss)
    return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
