"""New uploads during a backfill of 10,000 and of 100,000 images, with captions on.

Only the first images of the backfill are really stored, because the run ends before the workers
reach the others.
"""

import time
from argparse import Namespace

from benchmarks.bench import CORES, new_fleet, put_all, spread
from benchmarks.photos import web_jpegs
from harness.rig import Fleet, eventually
from pixmill.state.entries import ObjectChange, Priority
from pixmill.state.ledger import PAGE

STORED = 750 * CORES
UPLOADS = 8


def seconds_to_tags(fleet: Fleet, key: str, jpeg: bytes) -> float:
    started = time.monotonic()
    fleet.put(key, jpeg)
    eventually(lambda: fleet.app.records.read(key).record)
    return time.monotonic() - started


def run(options: Namespace) -> None:
    jpegs = web_jpegs(options.images, 100)
    with new_fleet(events=True, captions=True, listing_interval=3600) as fleet:
        app, keys = fleet.app, [f"old/{n:07}.jpg" for n in range(round(options.share * 100_000))]
        put_all(fleet, ((key, jpegs[n % 100]) for n, key in enumerate(keys[:STORED])))
        fleet.next_second()
        fleet.dispatcher()
        fleet.worker("analyze,caption,index", faults=False)
        for size in (len(keys) // 10, len(keys)):
            for at in range(0, size, PAGE):
                changes = [
                    ObjectChange(key=key, etag="old") for key in keys[at : min(size, at + PAGE)]
                ]
                # Skip the keys that the ledger already has.
                known = app.ledger.entries([one.key for one in changes])
                new = [one for one, entry in zip(changes, known, strict=True) if not entry]
                app.ledger.admit(new, app.ledger.config(), Priority.BACKFILL)
            waits = []
            for number in range(UPLOADS):
                time.sleep(0.4 * number)  # so that they arrive at all points of a batch
                waits.append(seconds_to_tags(fleet, f"new/{size}-{number}.jpg", jpegs[number]))
            status = fleet.status()
            assert status.stages["analyze"].waiting > size - STORED
            print(f"  {size:7,} images waiting: tagged in {spread(waits)} s", flush=True)
        captions = fleet.outcomes("caption").get("done", 0)
        print(f"  Captions made meanwhile: {captions}")
