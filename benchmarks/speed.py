"""Pixmill against a plain Celery worker, bucket to bucket, for tags and vectors on a CPU.

Both read the same camera-size objects from one real MinIO and write a record each to it. They
take turns, with the other stopped. The clock runs from the order to start, with models loaded
and warm, until the last record is in the bucket.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
from celery import Celery

from benchmarks.photos import camera_jpegs
from pixmill import intake
from pixmill.vectors import decode_vector
from pixmill_models import prompts
from pixmill_models.backbone import load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.siglip.int8 import weight_bits
from pixmill_models.siglip.text import text_vectors
from pixmill_models.tagger import WordTagger
from tests.support.rig import Fleet, Running, Servers, eventually

Vectors = dict[str, np.ndarray]


class Contest:
    def __init__(self, fleet: Fleet, photos: Path | None, count: int) -> None:
        self.fleet = fleet
        self.cores = joblib.cpu_count()
        self.warm_up = [f"warm-up/{number}.jpg" for number in range(4 * self.cores)]
        self.keys = [f"timed/{number}.jpg" for number in range(count)]
        keys = self.keys + self.warm_up
        sizes = []
        for key, jpeg in zip(keys, islice(camera_jpegs(photos), len(keys)), strict=True):
            fleet.put(key, jpeg)
            sizes.append(len(jpeg))
        print(f"{count} JPEGs of {np.mean(sizes) / 1e6:.1f} MB on average, {self.cores} cores.")

        labels = WordTagger().labels
        vectors = text_vectors(SIGLIP2, [prompts.WORD.format(label) for label in labels])
        np.savez(fleet.folder / "words.npz", labels=labels, vectors=vectors)

    def pixmill(self) -> tuple[float, Vectors]:
        fleet = self.fleet
        self._reset()
        running = [fleet.dispatcher(), fleet.worker(faults=False)]
        self._rate(lambda: list(intake.scan(fleet.mill, "warm-up/")), len(self.warm_up))
        rate = self._rate(lambda: list(intake.scan(fleet.mill, "timed/")), len(self.keys))
        for process in running:
            process.terminate()
        stored = {key: fleet.record(key)["embeddings"][0]["vector"] for key in self.keys}
        return rate, {key: decode_vector(vector) for key, vector in stored.items()}

    def plain(self, processes: int, keys: list[str]) -> tuple[float, Vectors]:
        fleet = self.fleet
        self._reset()
        variables = fleet.variables | {
            "MODEL": str(SIGLIP2.folder()),
            "WORDS": str(fleet.folder / "words.npz"),
            "THREADS": str(max(1, self.cores // processes)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", "celery", "-A", "benchmarks.plain_worker", "worker"]
        options = [f"--concurrency={processes}", "--without-gossip", "--without-mingle"]
        worker = Running(command + options, variables, fleet.folder / "plain.log")
        fleet.processes.append(worker)
        with Celery(broker=fleet.mill.redis_url) as app:

            def rate_for(some: list[str]) -> float:
                return self._rate(lambda: [app.send_task("tag", [key]) for key in some], len(some))

            rate_for(self.warm_up)
            rate = rate_for(keys)
        worker.kill()

        def vector(key: str) -> np.ndarray:
            body = fleet.s3.get_object(Bucket=fleet.results, Key=f"records/{key}")["Body"]
            return np.array(json.load(body)["vector"])

        return rate, {key: vector(key) for key in keys}

    def _rate(self, order: Callable[[], object], count: int) -> float:
        def records() -> int:
            return len(self.fleet.listing(self.fleet.results, "records/"))

        goal, started = records() + count, time.monotonic()
        before = goal - count
        order()
        # Listing costs CPU that the workers need, so look seldom until the end is near.
        while (now := records()) < goal:
            elapsed = time.monotonic() - started
            if elapsed > 600 + 10 * count:
                raise SystemExit(f"No end after {elapsed:.0f} s.\n{self.fleet.logs()}")
            left = elapsed / (now - before) * (goal - now) if now > before else 1
            time.sleep(min(5, max(0.1, left / 2)))
        return count / (time.monotonic() - started)

    def _reset(self) -> None:
        fleet = self.fleet
        for key in fleet.listing(fleet.results):
            fleet.s3.delete_object(Bucket=fleet.results, Key=key)
        fleet.mill.redis.flushall()
        # So that the objects are older than the new config, and wait for the order.
        now = fleet.mill.images.now()
        eventually(lambda: fleet.mill.images.now() > now)


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):.2f} images/s ({min(rates):.2f} to {max(rates):.2f})"


def compare(contest: Contest, rounds: int) -> None:
    cores, trials = contest.cores, {}
    for processes in sorted({1, max(1, cores // 2), cores, cores + 1}):
        trials[processes], _ = contest.plain(processes, contest.keys[: 12 * cores])
        print(f"Plain worker, trial with concurrency {processes}: {trials[processes]:.2f} images/s")
    best = max(trials, key=trials.__getitem__)

    ours, theirs = [], []
    for number in range(1, rounds + 1):
        rate, our_vectors = contest.pixmill()
        ours.append(rate)
        rate, their_vectors = contest.plain(best, contest.keys)
        theirs.append(rate)
        print(f"Round {number}: Pixmill {ours[-1]:.2f}, plain worker {theirs[-1]:.2f} images/s")

    cosines = [our_vectors[key] @ their_vectors[key] for key in contest.keys]
    kind = "with" if weight_bits() == 8 else "without"
    print(f"\nOn a CPU {kind} exact int8 instructions (VNNI or Arm's dot product):")
    print(f"  Pixmill       {spread(ours)}")
    print(f"  plain worker  {spread(theirs)}, concurrency {best}")
    print(f"  ratio         {statistics.median(ours) / statistics.median(theirs):.2f}")
    print(f"  cosine between their vectors: {np.mean(cosines):.4f}, least {min(cosines):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of camera JPEGs to crop")
    parser.add_argument("--count", type=int, default=max(120, 30 * (os.cpu_count() or 1)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    load_backbone(device="cpu")
    with (
        TemporaryDirectory(prefix="pixmill-bench-") as folder,
        Servers(Path(folder) / "servers") as servers,
        Fleet(servers, Path(folder), events=False, captions=False, device="cpu") as fleet,
    ):
        compare(Contest(fleet, options.images, options.count), options.rounds)


if __name__ == "__main__":
    main()
