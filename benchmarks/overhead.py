"""CPU time for an image outside decoding and the network, against one boto3 GET and PUT.

Uploads arrive as MinIO's events, and the backbone takes no time. All that the dispatcher, the
workers, the index and Redis spend counts, but for decoding, which is timed and taken off.
"""

import time
from argparse import Namespace
from pathlib import Path

from benchmarks.bench import (
    cpu_seconds,
    done,
    new_fleet,
    put_all,
    rate_of,
    ratios,
    simulated,
    spread,
)
from benchmarks.photos import web_jpegs
from harness.collection import indexed
from harness.rig import Fleet


def boto3_ms(fleet: Fleet, keys: list[str]) -> float:
    started = time.process_time()
    for key in keys:
        fleet.s3.get_object(Bucket=fleet.images, Key=key)["Body"].read()
        fleet.s3.put_object(Bucket=fleet.results, Key=f"boto3/{key}", Body=bytes(2000))
    return 1000 * (time.process_time() - started) / len(keys)


def decoding_seconds(folder: Path) -> float:
    return sum(float(one) for path in folder.iterdir() for one in path.read_text().split())


def run(options: Namespace) -> None:
    count, jpegs = round(options.share * 1500), web_jpegs(options.images, 100)
    ours, index, theirs, decoding, rates = [], [], [], [], []
    with new_fleet(events=True) as fleet:
        (notes := fleet.folder / "decoding").mkdir()
        working = [fleet.dispatcher(), fleet.servers.running["redis"]]
        working.append(fleet.worker(**simulated(0), DECODE_SECONDS_IN=notes))
        indexer = fleet.worker("index", faults=False)

        at_first = {one: cpu_seconds(one) for one in working[:2]}

        def pause(paused: bool) -> None:
            fleet.app.configure(lambda config: config.with_intake(paused=paused))

        for number in range(options.rounds):
            keys = [f"{number}/{n}.jpg" for n in range(count)]
            before = cpu_seconds(*working), cpu_seconds(indexer), decoding_seconds(notes)
            pause(True)
            put_all(fleet, ((key, jpegs[n % len(jpegs)]) for n, key in enumerate(keys)))
            rates.append(rate_of(lambda: pause(False), lambda: done(fleet), count))
            indexed(fleet, done=count * (number + 1))
            decoding.append(1000 * (decoding_seconds(notes) - before[2]) / count)
            ours.append(1000 * (cpu_seconds(*working) - before[0]) / count - decoding[-1])
            index.append(1000 * (cpu_seconds(indexer) - before[1]) / count)
            theirs.append(boto3_ms(fleet, keys[:600]))
        shared = [
            1000 * (cpu_seconds(one) - at_first[one]) / count / options.rounds for one in at_first
        ]
    whole = [one + other for one, other in zip(ours, index, strict=True)]
    print(f"  Pixmill               {spread(whole)} ms, after {spread(decoding)} ms of decoding")
    print(f"    the index's worker  {spread(index)} ms")
    print(f"    the dispatcher      {shared[0]:.3f} ms")
    print(f"    Redis               {shared[1]:.3f} ms")
    print(f"  boto3 GET and PUT     {spread(theirs)} ms")
    print(f"  ratio                 {ratios(whole, theirs)}")
    print(f"  with no network       {spread(rates)} images/s, MinIO on the same cores")
