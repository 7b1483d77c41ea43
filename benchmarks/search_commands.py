"""How long each command and route takes with 1,000 and with 100,000 finished images.

One image goes through a worker. The others are made-up rows of the ledger and the index, so `scan`
and `reindex`, which list the buckets, are left to the rows `admitting` and `indexing`. A command
is run once, a route twice: the second time it may use what it cached. CPU time is that of the
command and the web server together.
"""

import argparse
import base64
import resource
import time
from collections.abc import Callable

import httpx
import numpy as np

from benchmarks.bench import cpu_seconds, new_fleet
from harness.collection import fill, start_web
from harness.pictures import picture
from harness.rig import Fleet, eventually
from harness.synthetic import add_records, made_record
from pixmill.index.compaction import compact
from pixmill.index.store import Index
from pixmill.results.records import Record
from pixmill.stages import Stage
from pixmill.state.entries import ObjectChange, Outcome, Priority, State
from pixmill.state.ledger import ClaimLimits, Completion
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.duplicates import fingerprints
from pixmill_models.pixels import unit

REAL = "real.jpg"
CHUNK = 1000
COMMANDS = f"""
search a dog on the beach
search food
search IMG_0000417
search --like {REAL}
search --like {{folder}}/query.jpg
search --tag tag7
show {REAL}
status
failures
doctor
models list
duplicates
export {{folder}}/all.parquet
export {{folder}}/all.csv
upload {{folder}}/query.jpg
retry
prune
limit 100
pause
resume
reprocess --all
cancel
"""
ROUTES = f"""
images?limit=60
images?limit=60&offset=900
images?limit=60&q=people
images?limit=60&q=IMG
images?limit=60&like={REAL}
tags
facets
facets?q=IMG
position?key={REAL}
duplicates
status
failures
record?key={REAL}
thumbnail?key={REAL}
original?key={REAL}
"""


def made_up(key: str, chance: np.random.Generator) -> Record:
    tags = [f"tag{number}" for number in chance.choice(900, 8, replace=False)]
    record = made_record(key, SIGLIP2.name, unit(chance.normal(size=(1, 768)))[0], tags=tags)
    fingerprint = base64.b64encode(chance.bytes(fingerprints.BYTES)).decode()
    return record.model_copy(update={"fingerprint": fingerprint})


def grow(fleet: Fleet, numbers: range) -> None:
    app, index, chance = fleet.app, Index(fleet.app), np.random.default_rng(numbers.start)
    table, config = index.open(), app.config()
    done = Completion(state=State.DONE, stage=Stage.ANALYZE, outcome=Outcome.UNCHANGED, etag="1")
    for start in range(0, len(numbers), CHUNK):
        keys = [f"archive/{n // 1000:03}/IMG_{n:07}.jpg" for n in numbers[start : start + CHUNK]]
        add_records(table, [made_up(key, chance) for key in keys])
        app.ledger.admit([ObjectChange(key=key, etag="1") for key in keys], config, Priority.LIVE)
        digest, limits = config.models.models_digest, ClaimLimits(most=CHUNK)
        while held := app.ledger.claim("b", Stage.ANALYZE, limits, models_digest=digest, lease=60):
            app.ledger.complete("b", {entry.key: done for entry in held})
        if waiting := app.index_queue.take("b", 2 * CHUNK):
            app.index_queue.done("b", waiting)
    compact(index, table)


def timed(fleet: Fleet, work: Callable[[], str]) -> str:
    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime + cpu_seconds(fleet.processes[-1])

    started, used = time.monotonic(), cpu()
    remark = work()
    return f"{time.monotonic() - started:6.2f} s, CPU {cpu() - used:5.2f} s {remark}".rstrip()


def measure(fleet: Fleet) -> None:
    url = start_web(fleet)

    def get(route: str) -> str:
        reply = httpx.get(f"{url}/{route}", trust_env=False, timeout=300)
        return "" if reply.is_success else f"HTTP {reply.status_code}"

    def run(command: str) -> str:
        result = fleet.cli(*command.format(folder=fleet.folder).split(), web_url=url)
        return f"exit {result.returncode}: {result.stderr[-80:]!r}" if result.returncode else ""

    eventually(lambda: not get("ready"), seconds=300)
    for route in ROUTES.split():
        times = [timed(fleet, lambda: get(f"api/{route}")) for _ in range(2)]  # noqa: B023
        print(f"  /api/{route:34}{times[0]}; again {times[1]}", flush=True)
    for command in COMMANDS.strip().splitlines():
        print(f"  {command:39}{timed(fleet, lambda: run(command))}", flush=True)  # noqa: B023


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    for size in parser.parse_args().sizes:
        with new_fleet(events=True) as fleet:
            fill(fleet, {REAL: picture(0)})
            for process in fleet.processes:
                process.terminate()
            (fleet.folder / "query.jpg").write_bytes(picture(1))
            grow(fleet, range(1, size))
            print(f"{size:,} images:", flush=True)
            measure(fleet)


if __name__ == "__main__":
    main()
