"""Rebuilding the ledger of 10,000 and 100,000 finished images, and a listing that finds nothing.

The images and their records are real objects in MinIO, copied from one that a worker finished.
"""

import time
from argparse import Namespace

from benchmarks.bench import new_fleet, peak_bytes, put_all
from harness.pictures import picture
from harness.proxy import Proxy
from harness.rig import Fleet, eventually
from pixmill.results.records import Record
from pixmill.storage.keys import record_key

JPEG = picture(0)


def store(fleet: Fleet, model: Record, numbers: range) -> None:
    text = model.model_dump_json()
    keys = [f"archive/{number // 1000:03}/IMG_{number:07}.jpg" for number in numbers]
    put_all(fleet, ((key, JPEG) for key in keys))
    records = ((key, text.replace(model.source.key, key).encode()) for key in keys)
    put_all(fleet, ((record_key(fleet.images, key), data) for key, data in records), fleet.results)


def time_rebuild(fleet: Fleet, size: int) -> None:
    running = [fleet.dispatcher(), fleet.worker(faults=False)]
    started = time.monotonic()
    fleet.app.redis.flushall()
    while not ((status := fleet.status()).is_idle and status.done == size):
        assert time.monotonic() - started < 1800, fleet.logs()
        time.sleep(0.5)
    seconds, memory = time.monotonic() - started, [peak_bytes(one) / 1e6 for one in running]
    assert set(fleet.outcomes()) == {"unchanged"}
    print(
        f"  {size:7,} images: {seconds:.0f} s, and no model ran. "
        f"Dispatcher {memory[0]:.0f} MB, worker {memory[1]:.0f} MB",
        flush=True,
    )
    for process in running:
        process.terminate()


def count_listing(fleet: Fleet) -> None:
    with Proxy(fleet.servers.stack.address("minio")) as proxy:
        running = [fleet.worker(faults=False, AWS_ENDPOINT_URL=proxy.url)]
        fleet.app.ledger.call_for_listing()
        started = time.monotonic()
        running.append(fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url))
        eventually(lambda: fleet.status().is_idle, seconds=1800)
        seconds = time.monotonic() - started
        for process in running:
            process.terminate()
    lists = sum("list-type" in one.query for one in proxy.requests)
    reads = sum(".jpg" in one.path for one in proxy.requests)
    print(f"    then a listing: {seconds:.0f} s, {lists} pages, {reads} images or records read")


def run(options: Namespace) -> None:
    with new_fleet() as fleet:
        fleet.put("model.jpg", JPEG)
        running = [fleet.dispatcher(), fleet.worker(faults=False)]
        fleet.json("scan")
        fleet.wait_for_counts(done=1)
        for process in running:
            process.terminate()
        model, stored = fleet.app.records.existing("model.jpg"), 1
        for size in (round(options.share * whole) for whole in (10_000, 100_000)):
            store(fleet, model, range(stored, size))
            stored = size
            time_rebuild(fleet, size)
            count_listing(fleet)
