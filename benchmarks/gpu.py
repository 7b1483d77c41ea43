"""`make bench-gpu`: bucket to bucket on a GPU, beside Ray Data and Daft.

All read the same objects from one real MinIO, in turn, with their models loaded and warm. Pixmill
runs its dispatcher and its index, and writes tags and a vector to a record for each image. The
peers write only vectors, to Parquet. `--device cpu` shows only that it all works.

The servers' data goes in TMPDIR if that is set, or else in /dev/shm if there is room.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.bench import CORES, put_all, spread
from benchmarks.gpu_pixmill import Pixmill
from benchmarks.isolation import is_isolated, run_isolated
from benchmarks.peer_job import WARM_UP
from benchmarks.peer_runs import PEERS, Result, new_job, run_peer, usable_peers
from benchmarks.photos import camera_files, made_distinct, mixed_web_jpegs
from harness.rig import Fleet, Servers, require_program
from pixmill_models.checkpoints import BACKBONES, CAPTIONERS, SIGLIP2, SMOLVLM, Checkpoint, pin
from pixmill_models.runtime.devices import has_nvidia_driver

# Images in a round: about 10 seconds' work for an H100 with 16 cores.
COUNTS = {"camera": 2_000, "web": 20_000, "camera-captions": 800, "web-captions": 8_000}
# On a CPU, each is this share of that.
CPU_SHARE = 0.002
WARM_UP_SHARE = 0.1
FOLDER_SIZE = 500

# Each peer's settings for each kind of JPEG. Where there are several, its best rate counts.
_RAY = {"actors": 2}
_DAFT = {"actors": CORES, "batch_size": 256}
PEER_SETTINGS: dict[str, dict[str, list[dict[str, Any]]]] = {
    "ray": {
        "camera": [_RAY | {"block_size": 16, "batch_size": 64}],
        "web": [_RAY | {"block_size": 128, "batch_size": 256}],
    },
    "daft": {
        # Its own decoder has no reduced size, and is several times slower on these.
        "camera": [_DAFT | {"block_size": 8, "batch_size": 64}],
        "web": [
            _DAFT | {"block_size": 64, "native_decoder": True},
            _DAFT | {"block_size": 256, "native_decoder": True},
            _DAFT | {"block_size": 64},
        ],
    },
}


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    jpegs: list[bytes]
    # Images in a round.
    count: int
    rounds: int

    @property
    def has_captions(self) -> bool:
        return self.name.endswith("-captions")

    @property
    def kind(self) -> str:
        return self.name.removesuffix("-captions")

    def prefix(self, round: int | str) -> str:
        return f"{self.name}/{round}/"

    def keys(self, round: int | str) -> list[str]:
        """Of a numbered round, or of the warm-up."""
        count = max(1, int(self.count * WARM_UP_SHARE)) if round == WARM_UP else self.count
        return [f"{self.prefix(round)}{n // FOLDER_SIZE}/{n}.jpg" for n in range(count)]

    def objects(self) -> Iterator[tuple[str, bytes]]:
        for round in (WARM_UP, *range(self.rounds)):
            for key, jpeg in zip(self.keys(round), cycle(self.jpegs)):
                yield key, made_distinct(jpeg, key)

    def most_bytes(self) -> float:
        """An upper bound on what its images and results take up."""
        return (self.rounds + 1) * self.count * (statistics.mean(map(len, self.jpegs)) + 30_000)


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        # By workload and contender, and then by the contender's settings: a result a round.
        self._results: dict[tuple[str, str], dict[str, list[Result]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self.failures: list[str] = []

    @contextmanager
    def turn(self, title: str) -> Iterator[None]:
        """A contender that fails is reported, and the others still run."""
        print(f"{title}:")
        started = time.monotonic()
        try:
            yield
        except Exception:
            self.failures.append(title)
            print(f"  FAILED. {traceback.format_exc(limit=-2)}")
        print(f"  this turn took {time.monotonic() - started:.0f} s")

    def run_pixmill(self, fleet: Fleet, workloads: list[Workload]) -> None:
        options, captions = self._options, workloads[0].has_captions
        with self.turn(f"Pixmill, captions {'on' if captions else 'off'}"), ExitStack() as stack:
            pixmill = Pixmill(fleet, captions=captions, seconds=options.time_limit)
            stack.callback(pixmill.stop)
            pixmill.start(cores=options.worker_cores)
            for one in workloads:
                pixmill.warm_up(one.prefix(WARM_UP), one.keys(WARM_UP))
                for round in range(one.rounds):
                    result = pixmill.measure(one.name, one.prefix(round), one.keys(round))
                    self._results[one.name, "Pixmill"][""].append(result)
            pixmill.time_lone_uploads(workloads[-1].jpegs[0])

    def run_peer(self, peer: str, fleet: Fleet, workloads: list[Workload]) -> None:
        options, runs, jobs = self._options, [], []
        with self.turn(PEERS[peer]):
            backbone = backbone_of(options)
            for one in workloads:
                for settings in PEER_SETTINGS[peer][one.kind][: 1 if options.skip_trials else None]:
                    for round in range(one.rounds):
                        keys = one.keys(WARM_UP), one.keys(round)
                        runs.append((one.name, str(settings)))
                        jobs.append(
                            new_job(fleet, backbone, *keys, device=options.device, **settings)
                        )
            results = run_peer(fleet, peer, jobs, seconds=options.time_limit)
            for (name, settings), result in zip(runs, results, strict=True):
                print(f"  {name}: {result.rate:,.1f} images/s with {settings}")
                self._results[name, PEERS[peer]][settings].append(result)

    def report(self, workload: str) -> None:
        best = {
            contender: max(by_settings.values(), key=median_rate)
            for (name, contender), by_settings in self._results.items()
            if name == workload
        }
        for contender, results in best.items():
            print(f"  {workload:16} {contender:9} {spread([one.rate for one in results])}")
        if (ours := best.pop("Pixmill", None)) and best:
            peer = max(best, key=lambda contender: median_rate(best[contender]))
            vectors = ours[0].vectors
            cosines = (vectors * best[peer][0].vectors[: len(vectors)]).sum(axis=1)
            print(
                f"  {workload:16} Pixmill is {median_rate(ours) / median_rate(best[peer]):.2f} "
                f"times the faster peer, {peer}. Cosine to its vectors {cosines.mean():.4f}, "
                f"least {cosines.min():.4f}"
            )


def median_rate(results: list[Result]) -> float:
    return statistics.median(result.rate for result in results)


def backbone_of(options: argparse.Namespace) -> Checkpoint:
    return pin(options.set.get("PIXMILL_BACKBONE", SIGLIP2.source), BACKBONES)


def download(options: argparse.Namespace) -> None:
    """All that the run needs, because nothing can be downloaded inside the network namespace."""
    for name in ("minio", "redis-server"):
        require_program(name)
    backbone_of(options).folder()
    if any(name.endswith("-captions") for name in options.workloads):
        pin(options.set.get("PIXMILL_CAPTIONER", SMOLVLM.source), CAPTIONERS).folder()


def make_workloads(options: argparse.Namespace) -> list[Workload]:
    @cache
    def jpegs(is_web: bool) -> list[bytes]:
        return mixed_web_jpegs(options.images) if is_web else camera_files(options.images)

    share = options.share or (1 if options.device == "cuda" else CPU_SHARE)
    workloads = []
    for name, count in options.workloads.items():
        if name.endswith("-captions") and "pixmill" not in options.contenders:
            continue
        files, count = jpegs(name.startswith("web")), count or max(1, round(share * COUNTS[name]))
        workloads.append(Workload(name=name, jpegs=files, count=count, rounds=options.rounds))
        size = statistics.mean(map(len, files)) / 1e3
        print(f"{name}: {count:,} images a round, from {len(files)} JPEGs of {size:,.0f} kB.")
    return workloads


def data_folder(size: float) -> TemporaryDirectory[str]:
    shared = Path("/dev/shm")
    # Ray keeps its objects there too.
    has_room = shared.is_dir() and shutil.disk_usage(shared).free > 2 * size
    parent = shared if has_room and "TMPDIR" not in os.environ else None
    return TemporaryDirectory(prefix="pixmill-bench-", dir=parent, ignore_cleanup_errors=True)


def compare(options: argparse.Namespace, peers: list[str]) -> list[str]:
    """Returns the turns that failed."""
    workloads, contest = make_workloads(options), Contest(options)
    with ExitStack() as stack:
        size = sum(one.most_bytes() for one in workloads)
        root = Path(stack.enter_context(data_folder(size)))
        servers = stack.enter_context(Servers(root / "servers"))
        print(f"On {CORES} cores and the device {options.device}, with the data in {root.parent}.")
        fleets = {}
        for captions in (False, True):
            if not (chosen := [one for one in workloads if one.has_captions == captions]):
                continue
            (folder := root / f"captions-{captions}").mkdir()
            settings = {"device": options.device, "captions": captions} | options.set
            fleet = stack.enter_context(Fleet(servers, folder, events=False, **settings))
            started = time.monotonic()
            put_all(fleet, (pair for one in chosen for pair in one.objects()))
            print(f"Filled a bucket in {time.monotonic() - started:.0f} s.")
            fleets[captions] = fleet, chosen
            if "pixmill" in options.contenders:
                contest.run_pixmill(fleet, chosen)
        for peer in peers if False in fleets else ():
            contest.run_peer(peer, *fleets[False])
        print("Images a second:")
        for one in workloads:
            contest.report(one.name)
    return contest.failures


def workload_argument(text: str) -> tuple[str, int | None]:
    name, _, count = text.partition("=")
    if name not in COUNTS or (count and not count.isdecimal()):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME or NAME=COUNT, of {list(COUNTS)}")
    return name, int(count) if count else None


def setting_argument(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isupper():
        raise argparse.ArgumentTypeError(f"'{text}' is not like PIXMILL_PROCESSES=8")
    return name, value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, contenders = parser.add_argument, ["pixmill", *PEERS]
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--images", type=Path, help="a folder of camera JPEGs, which the web JPEGs are made from")
    add("--contenders", nargs="+", choices=contenders, default=contenders)
    add(
        "--workloads",
        nargs="+",
        type=workload_argument,
        default=dict.fromkeys(COUNTS),
        metavar="NAME[=COUNT]",
        help=f"by default {COUNTS}",
    )
    add("--share", type=float, help=f"of the default counts: 1 on a GPU, {CPU_SHARE} on a CPU")
    add("--rounds", type=int, default=1)
    add("--skip-trials", action="store_true", help="give each peer only its first settings")
    add(
        "--set",
        nargs="+",
        action="extend",
        type=setting_argument,
        default=[],
        metavar="VARIABLE=VALUE",
        help="Pixmill's settings; PIXMILL_* variables of this process are ignored",
    )
    add("--worker-cores", type=int, help="confine Pixmill's worker to this many cores")
    add("--time-limit", type=float, help="seconds for any one wait: 90 on a GPU, 600 on a CPU")
    options = parser.parse_args()
    if options.device == "cuda" and not has_nvidia_driver():
        parser.error("there is no NVIDIA driver; `--device cpu` runs without one")
    options.workloads, options.set = dict(options.workloads), dict(options.set)
    options.time_limit = options.time_limit or (90 if options.device == "cuda" else 600)
    return options


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    options = parse_options()
    download(options)
    peers = usable_peers(options.contenders)
    if peers and not is_isolated():
        own = ["pixmill"] if "pixmill" in options.contenders else []
        again = [*sys.argv[1:], "--contenders", *own, *peers]
        sys.exit(run_isolated(["-m", "benchmarks.gpu", *again]))
    if failures := compare(options, peers):
        sys.exit(f"Failed: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
