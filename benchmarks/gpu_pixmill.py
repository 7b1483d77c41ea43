"""Pixmill's part of `make bench-gpu`: a whole fleet, driven and measured from outside."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil
import pynvml

from benchmarks.bench import cpu_seconds, done, scan, spread, stored_vectors
from benchmarks.objects import open_store, write_times
from benchmarks.peer_runs import Result
from benchmarks.photos import made_distinct
from harness.metrics import scrape
from harness.rig import Fleet
from pixmill.local.servers import EVENTS_ARN
from pixmill.state.entries import State
from pixmill.storage.keys import mirrored_prefix

# The worker has started when no further process has reported itself for this long.
SETTLE_SECONDS = 1.5
# How many vectors to compare with the peers'.
COMPARED = 96
LONE_UPLOADS = 3


class GpuMemory:
    """The most that was seen in use on any GPU since this object was made."""

    def __init__(self) -> None:
        self._handles, self._peak = [], 0
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            numbers = range(pynvml.nvmlDeviceGetCount())
            self._handles = [pynvml.nvmlDeviceGetHandleByIndex(number) for number in numbers]

    def sample(self) -> None:
        with suppress(pynvml.NVMLError):
            for handle in self._handles:
                self._peak = max(self._peak, pynvml.nvmlDeviceGetMemoryInfo(handle).used)

    def __str__(self) -> str:
        return f"{self._peak / 1e9:.1f} GB of GPU memory"


@contextmanager
def confined(cores: int | None) -> Iterator[None]:
    """Processes that are started in the block may use only so many cores."""
    if not cores:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Pixmill:
    """A dispatcher and one worker for every queue. No wait lasts longer than `seconds`."""

    def __init__(self, fleet: Fleet, *, captions: bool, seconds: float) -> None:
        self._fleet, self._captions, self._seconds = fleet, captions, seconds
        self._memory = GpuMemory()

    def start(self, *, cores: int | None) -> None:
        fleet = self._fleet
        queues = ["analyze", *(["caption"] if self._captions else []), "index"]
        fleet.app.redis.flushall()
        fleet.app.images.send_events_to(EVENTS_ARN)
        # Images that are older than the dispatcher's first config wait for the scan.
        fleet.next_second()
        self._dispatcher = fleet.dispatcher()
        started = time.monotonic()
        with confined(cores):
            self._worker = fleet.worker(",".join(queues), wait=False, faults=False)

        def loaded() -> int:
            processes = fleet.app.workers.alive()
            is_whole = {process.stage for process in processes} == set(queues)
            return len(processes) if is_whole and all(p.models_digest for p in processes) else 0

        count, seconds = 0, 0.0
        while not count or loaded() != count:
            self._wait(loaded, "the worker's start")
            count, seconds = loaded(), time.monotonic() - started
            time.sleep(SETTLE_SECONDS)
        counts = ", ".join(f"{n} {queue}" for queue, n in Counter(self._queues().values()).items())
        print(
            f"  started in {seconds:.0f} s: {counts}, {len(self._worker.family())} processes in "
            f"all, {self._memory}"
        )

    def stop(self) -> None:
        """Report on the whole run, and kill the processes."""
        fleet = self._fleet
        resident = 0
        for process in fleet.processes:
            for member in process.family():
                with suppress(psutil.NoSuchProcess):
                    resident += member.memory_info().rss
            process.kill()
        print(f"  at most {self._memory}, and {resident / 1e9:.1f} GB resident at the end")
        lines = [line for one in fleet.processes for line in one.log.read_text().splitlines()]
        # Celery warns in every pool that runs as root.
        lines = [line for line in lines if "superuser privileges" not in line]
        warnings = [line for line in lines if re.search(r"WARNING|ERROR|CRITICAL|Warning", line)]
        print(f"  warnings in the logs: {len(warnings)}")
        for line in warnings[:6]:
            print(f"    {line[:300]}")

    def warm_up(self, prefix: str, keys: list[str]) -> None:
        self._process(prefix, len(keys))

    def measure(self, title: str, prefix: str, keys: list[str]) -> Result:
        self._wait(lambda: self._fleet.status().is_idle, "an idle fleet")
        cpu, steps = self._cpu_seconds(), self._step_seconds()
        seconds, indexed = self._process(prefix, len(keys))
        cpu, steps = self._cpu_seconds() - cpu, self._step_seconds() - steps
        print(
            f"  {title}: {len(keys) / seconds:,.1f} images/s ({len(keys):,} in {seconds:.1f} s), "
            f"{len(keys) / indexed:,.1f} until the index has them all"
        )
        each = {part: 1000 * spent / len(keys) for part, spent in cpu.items()}
        print(f"    ms of CPU an image: {_listed(each, '.2f')}; {sum(each.values()):.2f} in all")
        print(f"    seconds in each step: {_listed(steps, '.1f')}")
        self._check_records(prefix, keys)
        return Result(len(keys) / seconds, stored_vectors(self._fleet, keys[:COMPARED]))

    def time_lone_uploads(self, jpeg: bytes) -> None:
        parts = ["tags", "caption"] if self._captions else ["tags"]
        waits = [self._upload(f"lone/{n}.jpg", jpeg, parts) for n in range(LONE_UPLOADS)]
        for part, seconds in zip(parts, zip(*waits, strict=True), strict=True):
            print(f"  a lone upload has its {part} after {spread(list(seconds))} s")

    def _upload(self, key: str, jpeg: bytes, parts: list[str]) -> list[float]:
        """The seconds until its record has each of `parts`."""
        fleet, seconds = self._fleet, []
        self._wait(lambda: fleet.status().is_idle, "an idle fleet")
        started = time.monotonic()
        fleet.put(key, made_distinct(jpeg, key))
        for part in parts:
            self._wait(lambda part=part: (fleet.record(key) or {}).get(part), part, every=0.01)
            seconds.append(time.monotonic() - started)
        return seconds

    def _process(self, prefix: str, count: int) -> tuple[float, float]:
        """The seconds from the order until every image is done, and until all are indexed."""
        fleet = self._fleet
        target, started = done(fleet) + count, time.monotonic()
        scan(fleet, prefix)
        self._wait(lambda: self._failed() or done(fleet) >= target, f"the images in {prefix}")
        seconds = time.monotonic() - started
        if self._failed():
            raise RuntimeError(f"Images failed: {[*fleet.app.ledger.failures().items()][:3]}")
        self._wait(lambda: not fleet.app.index_queue.size()[0], "the index")
        return seconds, time.monotonic() - started

    def _failed(self) -> int:
        counts = self._fleet.app.ledger.counts().items()
        return sum(n for (state, _), n in counts if state is State.FAILED)

    def _check_records(self, prefix: str, keys: list[str]) -> None:
        fleet = self._fleet
        store = open_store(fleet.variables, fleet.results)
        records = len(write_times(store, mirrored_prefix(fleet.images) + prefix.rstrip("/")))
        if records != len(keys):
            raise RuntimeError(f"There are {records} records for {len(keys)} images.")
        record = fleet.record(keys[0])
        tags = [tag["label"] for tag in record["tags"]["items"]]
        caption = f" {record['caption']['text']!r}" if self._captions else ""
        print(f"    every image has a record, and none failed. The first: {tags}{caption}")

    def _queues(self) -> dict[int, str]:
        return {process.pid: str(process.stage) for process in self._fleet.app.workers.alive()}

    def _cpu_seconds(self) -> Counter[str]:
        others = {"dispatcher": self._dispatcher, **self._fleet.servers.running}
        spent, queues = Counter(), self._queues()
        for member in self._worker.family():
            with suppress(psutil.NoSuchProcess):
                spent[queues.get(member.pid, "rest of the worker")] += sum(member.cpu_times()[:2])
        spent.update({name: cpu_seconds(running) for name, running in others.items()})
        return spent

    def _step_seconds(self) -> Counter[str]:
        samples = scrape(self._fleet.app.workers.alive()[0].metrics)
        sums = [one for one in samples if one.name == "pixmill_step_seconds_sum"]
        return Counter({"{stage}/{step}".format(**one.labels): one.value for one in sums})

    def _wait(self, condition: Callable[[], object], what: str, *, every: float = 0.05) -> None:
        deadline = time.monotonic() + self._seconds
        while not condition():
            self._memory.sample()
            if self._worker.process.poll() is not None or time.monotonic() > deadline:
                counts = {"/".join(key): n for key, n in self._fleet.app.ledger.counts().items()}
                raise RuntimeError(f"Gave up waiting for {what}. {counts}\n{self._fleet.logs()}")
            time.sleep(every)


def _listed(values: Mapping[str, float], format: str) -> str:
    return ", ".join(f"{name} {value:{format}}" for name, value in values.items())
