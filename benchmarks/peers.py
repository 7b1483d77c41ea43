"""Tags and vectors for camera JPEGs, against a plain Celery worker, Ray Data and Daft.

All read the same objects from one real MinIO and write a record each to it. They take turns, with
the others stopped. The clock runs from the order to start, with models loaded and warm, until the
last record is in the bucket.
"""

import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from celery import Celery

from benchmarks.bench import (
    CORES,
    new_fleet,
    put_all,
    rate_of,
    ratios,
    scan,
    spread,
    stored_vectors,
)
from benchmarks.isolation import is_isolated, run_isolated
from benchmarks.objects import open_store, write_times
from benchmarks.peer_job import WARM_UP
from benchmarks.peer_runs import Result, new_job, run_peer, start_module, usable_peers
from benchmarks.photos import camera_jpegs
from harness.rig import Fleet, require_program
from pixmill_models.backbone import load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.networks.siglip.int8 import weight_bits
from pixmill_models.networks.siglip.text import text_vectors
from pixmill_models.tagger import WordTagger
from pixmill_models.text import prompts

Settings = dict[str, Any]

TITLES = {
    "pixmill": "Pixmill",
    "plain": "plain Celery worker",
    "ray": "Ray Data, torch",
    "ray-int8": "Ray Data, our int8",
    "daft": "Daft, torch",
    "daft-int8": "Daft, our int8",
}
_TORCH = [
    {"actors": actors, "batch_size": size} for actors, size in ((CORES, 8), (CORES, 4), (1, 8))
]
_INT8 = [{"actors": CORES, "batch_size": size, "int8": True} for size in (2, 8)]
# The settings to try for each contender. Without trials it gets the first.
TRIALS: dict[str, list[Settings]] = {
    "pixmill": [{}],
    "plain": [{"processes": n} for n in dict.fromkeys([CORES + 1, CORES, max(1, CORES // 2), 1])],
    "ray": _TORCH,
    "ray-int8": _INT8,
    "daft": [*_TORCH, _TORCH[0] | {"native_decoder": True}],
    "daft-int8": _INT8,
}
TRIAL_IMAGES = 16 * CORES
PEER_SECONDS = 900


class Contest:
    def __init__(self, fleet: Fleet, options: Namespace) -> None:
        self.fleet = fleet
        self.warm_up = [f"{WARM_UP}/{number}.jpg" for number in range(8 * CORES)]
        numbers = range(round(options.share * 64 * CORES))
        self.keys = [f"timed/{number // TRIAL_IMAGES}/{number}.jpg" for number in numbers]
        self._results = open_store(fleet.variables, fleet.results)
        jpegs = dict(zip(self.keys + self.warm_up, camera_jpegs(options.images), strict=False))
        put_all(fleet, jpegs.items())
        size = np.mean([len(jpeg) for jpeg in jpegs.values()])
        print(f"{len(self.keys)} JPEGs of {size / 1e6:.1f} MB on average.", flush=True)

        labels, self._words = WordTagger().labels, str(fleet.folder / "words.npz")
        vectors = text_vectors(SIGLIP2, [prompts.WORD.format(label) for label in labels])
        np.savez(self._words, labels=labels, vectors=vectors)

    def run(self, name: str, keys: list[str], settings: Settings) -> Result:
        self._reset()
        run = {"pixmill": self._pixmill, "plain": self._plain}.get(name)
        return (run or partial(self._peer, package_of(name)))(keys, **settings)

    def best_settings(self, name: str) -> Settings:
        if len(TRIALS[name]) == 1:
            return TRIALS[name][0]
        rates = []
        for settings in TRIALS[name]:
            rates.append(self.run(name, self.keys[:TRIAL_IMAGES], settings).rate)
            print(f"Trial of {TITLES[name]} with {settings}: {rates[-1]:.2f} images/s", flush=True)
        return TRIALS[name][np.argmax(rates)]

    def _pixmill(self, keys: list[str]) -> Result:
        fleet = self.fleet
        running = [fleet.dispatcher(), fleet.worker("analyze,index", faults=False)]
        self._rate(lambda: scan(fleet, f"{WARM_UP}/"), self.warm_up)
        rate = self._rate(lambda: scan(fleet, "timed/"), keys)
        for process in running:
            process.terminate()
        return Result(rate, stored_vectors(fleet, keys))

    def _plain(self, keys: list[str], *, processes: int) -> Result:
        command = ["celery", "-A", "benchmarks.plain_worker", "worker"]
        options = [f"--concurrency={processes}", "--without-gossip", "--without-mingle"]
        worker = start_module(
            self.fleet,
            command + options,
            MODEL=str(SIGLIP2.folder()),
            WORDS=self._words,
            THREADS=str(max(1, CORES // processes)),
        )
        with Celery(broker=self.fleet.variables["PIXMILL_REDIS_URL"]) as celery:

            def rate_for(some: list[str]) -> float:
                return self._rate(lambda: [celery.send_task("tag", [key]) for key in some], some)

            rate_for(self.warm_up)
            rate = rate_for(keys)
        worker.kill()
        records = (bytes(self._results.get(f"records/{key}").bytes()) for key in keys)
        return Result(rate, np.array([json.loads(record)["vector"] for record in records]))

    def _peer(self, peer: str, keys: list[str], **settings: Any) -> Result:
        settings |= {"block_size": settings["batch_size"], "threads": CORES // settings["actors"]}
        job = new_job(
            self.fleet, SIGLIP2, self.warm_up, keys, device="cpu", words=self._words, **settings
        )
        (result,) = run_peer(self.fleet, peer, [job], seconds=PEER_SECONDS)
        return result

    def _rate(self, order: Callable[[], object], keys: list[str]) -> float:
        return rate_of(order, lambda: len(write_times(self._results, "records")), len(keys))

    def _reset(self) -> None:
        fleet = self.fleet
        self._results.delete(list(fleet.listing(fleet.results)))
        fleet.app.redis.flushall()
        # Images that are older than the new config wait for the scan.
        fleet.next_second()


def package_of(name: str) -> str:
    return name.removesuffix("-int8")


def compare(contest: Contest, names: list[str], options: Namespace) -> None:
    chosen = {
        name: TRIALS[name][0] if options.skip_trials else contest.best_settings(name)
        for name in names
    }
    rates: dict[str, list[float]] = {name: [] for name in names}
    vectors = {}
    for number in range(1, options.rounds + 1):
        for name, settings in chosen.items():
            result = contest.run(name, contest.keys, settings)
            rates[name].append(result.rate)
            vectors[name] = result.vectors
            print(f"Round {number}, {TITLES[name]}: {result.rate:.2f} images/s", flush=True)
    kind = "with" if weight_bits() == 8 else "without"
    print(f"On {CORES} cores {kind} exact int8 instructions (VNNI, or Arm's dot product):")
    for name in names:
        line = f"  {TITLES[name]:20} {spread(rates[name])} images/s."
        if "pixmill" in names:
            line += f" Pixmill is {ratios(rates['pixmill'], rates[name])} times that."
        if "plain" in names:
            cosines = (vectors[name] * vectors["plain"]).sum(axis=1)
            line += f" Cosine to the plain worker's {cosines.mean():.4f}, least {cosines.min():.4f}"
        print(line)


def run(options: Namespace) -> None:
    wanted = options.contenders or list(TITLES)
    if unknown := set(wanted) - set(TITLES):
        raise SystemExit(f"There is no contender '{min(unknown)}'. Choose from {list(TITLES)}.")
    peers = usable_peers(dict.fromkeys(map(package_of, wanted)))
    names = [name for name in wanted if package_of(name) in ("pixmill", "plain", *peers)]
    if is_isolated() or not peers:
        with new_fleet() as fleet:
            compare(Contest(fleet, options), names, options)
        return
    # Nothing can be downloaded inside the namespace.
    load_backbone(device="cpu")
    WordTagger()
    for name in ("minio", "redis-server"):
        require_program(name)
    again = [f"--rounds={options.rounds}", f"--share={options.share}", "--contenders", *names]
    again += [f"--images={options.images}"] if options.images else []
    again += ["--skip-trials"] if options.skip_trials else []
    if status := run_isolated(["-m", "benchmarks", "peers", *again]):
        raise SystemExit(status)
