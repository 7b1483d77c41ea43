"""Redis's CPU time for an image, from a scan and from events, against another checkout.

The backbone is a tiny random one. Each checkout's own dispatcher and worker, index included, take
turns on a new Redis. MinIO sends Redis four commands for each event, whoever reads it, so that
is also measured with no Pixmill running.
"""

import sys
import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import cpu_seconds, done, new_fleet, put_all, ratios, spread
from benchmarks.photos import web_jpegs
from harness.rig import Fleet, Running, eventually
from harness.small_models import prepared_backbone
from pixmill.local.servers import EVENTS_ARN


def start(fleet: Fleet, python: str, *arguments: str) -> Running:
    log = fleet.folder / f"{arguments[0]}-{len(fleet.processes)}.log"
    fleet.processes.append(Running([python, "-m", "pixmill", *arguments], fleet.variables, log))
    return fleet.processes[-1]


def wait_until_indexed(fleet: Fleet, count: int) -> None:
    deadline = time.monotonic() + 600
    while done(fleet) < count or fleet.app.index_queue.size()[0]:
        assert time.monotonic() < deadline, fleet.logs()
        time.sleep(0.5)  # asking is work for Redis too


def measure(python: str, backbone: Path, jpegs: list[bytes], count: int) -> dict[str, float]:
    def put(prefix: str, number: int) -> None:
        put_all(fleet, ((f"{prefix}/{n}.jpg", jpegs[n % len(jpegs)]) for n in range(number)))

    with new_fleet(backbone=backbone) as fleet:
        redis, times = fleet.servers.running["redis"], []
        put("old", count)
        fleet.next_second()
        fleet.app.images.send_events_to(EVENTS_ARN)
        start(fleet, python, "dispatcher")
        eventually(fleet.app.ledger.models_digest, what=fleet.logs)
        start(fleet, python, "worker", "--queues", "analyze,index")
        put("warm-up", 200)
        wait_until_indexed(fleet, 200)

        times.append(cpu_seconds(redis))
        start(fleet, python, "scan", "old/")
        wait_until_indexed(fleet, 200 + count)
        times.append(cpu_seconds(redis))
        put("new", count)
        wait_until_indexed(fleet, 200 + 2 * count)
        times.append(cpu_seconds(redis))
        for process in fleet.processes:
            process.kill()
        put("unread", count)
        times.append(cpu_seconds(redis))
    names = ("from a scan", "from events", "MinIO's events alone")
    return {name: 1000 * (times[n + 1] - times[n]) / count for n, name in enumerate(names)}


def run(options: Namespace) -> None:
    count, jpegs = round(options.share * 5000), web_jpegs(options.images, 100)
    pythons = [sys.executable, *([options.baseline] if options.baseline else [])]
    results = defaultdict(lambda: defaultdict(list))
    with TemporaryDirectory() as folder:
        backbone = prepared_backbone(Path(folder, "small-siglip"))
        for python in pythons * options.rounds:
            for name, ms in measure(python, backbone, jpegs, count).items():
                results[name][python].append(ms)
    for name, by_python in results.items():
        ours, *theirs = ([1000 * ms for ms in by_python[python]] for python in pythons)
        against = [f", against {spread(one)}: {ratios(ours, one)}" for one in theirs]
        print(f"  {name:21} {spread(ours)} microseconds{''.join(against)}")
