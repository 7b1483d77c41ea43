"""Tags and vectors for camera JPEGs, against a plain Celery worker and Ray Data.

All read the same objects from one real MinIO and write a record each to it. They take turns, with
the others stopped. The clock runs from the order to start, with models loaded and warm, until the
last record is in the bucket.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from celery import Celery

from benchmarks.bench import CORES, new_fleet, put_all, rate_of, ratios, spread
from benchmarks.photos import camera_jpegs
from harness.rig import Fleet, Running, eventually, require_program
from pixmill.ingest import intake
from pixmill.results.vectors import decode_vector
from pixmill_models.backbone import load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.networks.siglip.int8 import weight_bits
from pixmill_models.networks.siglip.text import text_vectors
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.tagger import WordTagger
from pixmill_models.text import prompts

# The rate, and each key's vector.
Result = tuple[float, dict[str, np.ndarray]]
Contender = Callable[[list[str]], Result]
PLAIN = "plain Celery worker"


class Contest:
    def __init__(self, fleet: Fleet, photos: Path | None, count: int) -> None:
        self.fleet = fleet
        self.warm_up = [f"warm-up/{number}.jpg" for number in range(8 * CORES)]
        self.keys = [f"timed/{number}.jpg" for number in range(count)]
        jpegs = dict(zip(self.keys + self.warm_up, camera_jpegs(photos), strict=False))
        put_all(fleet, jpegs.items())
        size = np.mean([len(jpeg) for jpeg in jpegs.values()])
        print(f"{count} JPEGs of {size / 1e6:.1f} MB on average.")

        labels = WordTagger().labels
        vectors = text_vectors(SIGLIP2, [prompts.WORD.format(label) for label in labels])
        np.savez(fleet.folder / "words.npz", labels=labels, vectors=vectors)

    def pixmill(self, keys: list[str]) -> Result:
        fleet = self.fleet
        self._reset()
        running = [fleet.dispatcher(), fleet.worker("analyze,index", faults=False)]
        self._rate(
            lambda: list(
                intake.scan(fleet.app.images, fleet.app.ledger, fleet.app.configure, "warm-up/")
            ),
            self.warm_up,
        )
        rate = self._rate(
            lambda: list(
                intake.scan(fleet.app.images, fleet.app.ledger, fleet.app.configure, "timed/")
            ),
            keys,
        )
        for process in running:
            process.terminate()
        stored = {key: fleet.record(key)["embeddings"][0]["vector"] for key in keys}
        return rate, {key: decode_vector(vector) for key, vector in stored.items()}

    def plain(self, keys: list[str], *, processes: int) -> Result:
        self._reset()
        command = ["celery", "-A", "benchmarks.plain_worker", "worker"]
        options = [f"--concurrency={processes}", "--without-gossip", "--without-mingle"]
        worker = self._start(
            command + options,
            MODEL=str(SIGLIP2.folder()),
            WORDS=str(self.fleet.folder / "words.npz"),
            THREADS=str(max(1, CORES // processes)),
        )
        with Celery(broker=self.fleet.app.redis_url) as celery:

            def rate_for(some: list[str]) -> float:
                return self._rate(lambda: [celery.send_task("tag", [key]) for key in some], some)

            rate_for(self.warm_up)
            rate = rate_for(keys)
        worker.kill()
        return rate, self._vectors(keys)

    def ray(self, keys: list[str], *, actors: int, batch_size: int, int8: bool = False) -> Result:
        self._reset()
        folder = Path(mkdtemp(prefix="ray-"))
        plan = {
            "keys": self.warm_up + keys,
            "actors": actors,
            "threads": CORES // actors,
            "batch_size": batch_size,
            "int8": int8,
            "model": str(SIGLIP2.folder()),
            "words": str(self.fleet.folder / "words.npz"),
            "folder": str(folder),
        }
        driver = self._start(
            ["benchmarks.ray_peer", json.dumps(plan)],
            RAY_USAGE_STATS_ENABLED="0",
            RAY_TMPDIR=str(folder),
            HOME=str(folder),
            PIXMILL_CACHE=str(cache_folder()),
        )
        eventually(
            lambda: len([*folder.glob("ready-*")]) == actors, seconds=120, what=self.fleet.logs
        )
        (folder / "warm-up").touch()
        # Ray keeps no order, so some of those may wait behind timed ones. They then count too.
        warmed = None
        while warmed != (warmed := eventually(self._records, what=self.fleet.logs)):
            time.sleep(6)
        rate = rate_of((folder / "timed").touch, self._records, len(plan["keys"]) - warmed)
        driver.kill()
        shutil.rmtree(folder, ignore_errors=True)
        return rate, self._vectors(keys)

    def _start(self, arguments: list[str], **variables: str) -> Running:
        fleet = self.fleet
        variables = fleet.variables | {"OPENBLAS_NUM_THREADS": "1"} | variables
        command = [sys.executable, "-m", *arguments]
        fleet.processes.append(Running(command, variables, fleet.folder / "peer.log"))
        return fleet.processes[-1]

    def _vectors(self, keys: list[str]) -> dict[str, np.ndarray]:
        records = (json.loads(self.fleet.app.results.read(f"records/{key}")[1]) for key in keys)
        return {key: np.array(one["vector"]) for key, one in zip(keys, records, strict=True)}

    def _rate(self, order: Callable[[], object], keys: list[str]) -> float:
        return rate_of(order, self._records, len(keys))

    def _records(self) -> int:
        return sum(map(len, self.fleet.app.results.pages("records/")))

    def _reset(self) -> None:
        fleet = self.fleet
        for key in fleet.listing(fleet.results):
            fleet.app.results.delete(key)
        fleet.app.redis.flushall()
        # So that the objects are older than the new config, and wait for the order.
        fleet.next_second()


def best_of(name: str, run: Callable[..., Result], tries: list[dict], keys: list[str]) -> Contender:
    rates = [run(keys[: 16 * CORES], **settings)[0] for settings in tries]
    for settings, rate in zip(tries, rates, strict=True):
        print(f"Trial of {name} with {settings}: {rate:.2f} images/s", flush=True)
    return partial(run, **tries[np.argmax(rates)])


def compare(contest: Contest, rounds: int, *, with_ray: bool) -> None:
    keys = contest.keys
    tries = [{"processes": n} for n in sorted({1, max(1, CORES // 2), CORES, CORES + 1})]
    contenders = {"Pixmill": contest.pixmill, PLAIN: best_of(PLAIN, contest.plain, tries, keys)}
    if with_ray:
        shapes = [(1, 8), (CORES, 8), (CORES, 4)]
        tries = [{"actors": actors, "batch_size": size} for actors, size in shapes]
        contenders["Ray Data, torch"] = best_of("Ray Data", contest.ray, tries, keys)
        tries = [{"actors": CORES, "batch_size": size, "int8": True} for size in (2, 8)]
        contenders["Ray Data, our int8"] = best_of("Ray Data", contest.ray, tries, keys)

    rates, vectors = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            rate, vectors[name] = contender(keys)
            rates[name].append(rate)
    kind = "with" if weight_bits() == 8 else "without"
    print(f"On {CORES} cores {kind} exact int8 instructions (VNNI, or Arm's dot product):")
    for name in contenders:
        cosines = [vectors[name][key] @ vectors[PLAIN][key] for key in keys]
        print(
            f"  {name:20} {spread(rates[name])} images/s. "
            f"Pixmill is {ratios(rates['Pixmill'], rates[name])} times that. "
            f"Cosine to the plain worker's {np.mean(cosines):.4f}, least {min(cosines):.4f}"
        )


def run(options: Namespace) -> None:
    """Ray may look for a cloud's metadata address, so it runs only where there is no network."""
    load_backbone(device="cpu")
    WordTagger()
    for name in ("minio", "redis-server"):
        require_program(name)
    is_isolated = "BENCH_ISOLATED" in os.environ
    isolating = [
        "unshare",
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
    ]
    if find_spec("ray") and not is_isolated and _works([*isolating, "-", "true"]):
        images = ["--images", str(options.images)] if options.images else []
        again = ["peers", f"--rounds={options.rounds}", f"--share={options.share}", *images]
        command = [*isolating, "-", sys.executable, "-m", "benchmarks", *again]
        subprocess.run(command, env=os.environ | {"BENCH_ISOLATED": "1"}, check=True)
        return
    if not is_isolated:
        print("Ray Data is left out. It needs `pip install '.[peers]'`, `unshare` and `ip`.")
    with new_fleet() as fleet:
        contest = Contest(fleet, options.images, round(options.share * 64 * CORES))
        compare(contest, options.rounds, with_ray=is_isolated)


def _works(command: list[str]) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command).returncode == 0
