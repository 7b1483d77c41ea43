"""What the benchmarks share: servers to run on, and ways to measure."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil

from harness.rig import Fleet, Running, Servers
from pixmill.ingest import intake
from pixmill.state.entries import State

CORES: int = joblib.cpu_count()


@contextmanager
def new_fleet(*, events: bool = False, **settings: object) -> Iterator[Fleet]:
    """On a MinIO and a Redis of its own."""
    settings = {"captions": False, "device": "cpu"} | settings
    with (
        TemporaryDirectory(prefix="pixmill-bench-") as folder,
        Servers(Path(folder) / "servers") as servers,
        Fleet(servers, Path(folder), events=events, **settings) as fleet,
    ):
        yield fleet


def simulated(seconds: float) -> dict[str, object]:
    """Settings for a worker whose backbone waits so long for each image instead of computing."""
    folder = Path(__file__).with_name("simulated")
    return {"faults": False, "PYTHONPATH": folder, "BACKBONE_SECONDS": seconds}


def put_all(fleet: Fleet, objects: Iterable[tuple[str, bytes]]) -> None:
    def put(pair: tuple[str, bytes]) -> None:
        fleet.app.images.write(*pair, replacing=None, content_type="image/jpeg")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(put, objects))


def done(fleet: Fleet) -> int:
    return sum(n for (state, _), n in fleet.app.ledger.counts().items() if state is State.DONE)


def rate_of(order: Callable[[], object], finished: Callable[[], int], count: int) -> float:
    """Images a second, from the order until `finished` has grown by `count`."""
    before, started = finished(), time.monotonic()
    order()
    # Asking costs CPU that the workers need, so ask seldom until the end is near.
    while (now := finished() - before) < count:
        elapsed = time.monotonic() - started
        if elapsed > 120 + 10 * now:
            raise SystemExit(f"Only {now} of {count} images after {elapsed:.0f} s.")
        left = elapsed / now * (count - now) if now else 1
        time.sleep(min(1, max(0.05, left / 4)))
    return count / (time.monotonic() - started)


def scan_rate(fleet: Fleet, prefix: str, count: int) -> float:
    return rate_of(
        lambda: list(intake.scan(fleet.app.images, fleet.app.ledger, fleet.app.configure, prefix)),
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
    """Round by round."""
    return spread([one / other for one, other in zip(ours, theirs, strict=True)])


def peak_of(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return int(process.memory_info().rss)
    return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
