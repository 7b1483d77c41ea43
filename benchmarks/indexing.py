"""Rows a second that one index writer takes in: new images, then captions for the same images.

Batches of rows are handed over as workers do it, as fast as the writer takes them. The writer is a
real worker, which also compacts the table and builds its indexes meanwhile. No record is stored,
so a row that it had to read would be missing at the end.
"""

import base64
import time
from argparse import Namespace

import numpy as np

from benchmarks.bench import cpu_seconds, new_fleet
from harness.collection import indexed
from harness.rig import Fleet, eventually
from pixmill.index.rows import encode_rows, rows_of
from pixmill.index.store import Index
from pixmill.results.records import Record, Stored
from pixmill.results.vectors import encode_vector
from pixmill.stages import Stage
from pixmill.state.entries import Mode, Outcome, State
from pixmill.state.ledger import ClaimLimits, Completion
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.duplicates import fingerprints
from pixmill_models.pixels import unit

BATCH_SIZE, MOST_WAITING = 256, 16_000
DONE = Completion(state=State.DONE, stage=Stage.ANALYZE, outcome=Outcome.DONE)

# The keys of a batch, and their rows.
Handed = tuple[list[str], bytes]


def made_up(key: str, caption: str | None, chance: np.random.Generator) -> Stored:
    vector = encode_vector(unit(chance.standard_normal((1, 768)))[0])
    tags = [{"label": f"word {n}", "score": 0.75} for n in chance.choice(700, 8, replace=False)]
    record = {
        "source": {
            "bucket": "b",
            "key": key,
            "etag": "1",
            "bytes": 1,
            "sha256": chance.bytes(32).hex(),
        },
        "image": {"format": "JPEG", "width": 640, "height": 480, "taken_at": None},
        "fingerprint": base64.b64encode(chance.bytes(fingerprints.BYTES)).decode(),
        "embeddings": [{"model": SIGLIP2.name, "vector": vector}],
        "tags": {"model": SIGLIP2.name, "items": tags},
        "caption": caption and {"model": "captioner", "text": caption},
    }
    return Stored(record=Record.model_validate(record), etag=chance.bytes(16).hex())


def batches(count: int, caption: str | None) -> list[Handed]:
    chance, made = np.random.default_rng(len(caption or "")), []
    for start in range(0, count, BATCH_SIZE):
        keys = [f"archive/{n // 1000:03}/IMG_{n:07}.jpg" for n in range(start, start + BATCH_SIZE)]
        made.append((keys, encode_rows(rows_of([made_up(key, caption, chance) for key in keys]))))
    return made


def seconds_to_index(fleet: Fleet, handed: list[Handed]) -> float:
    ledger, queue = fleet.app.ledger, fleet.app.index_queue
    digest, started = ledger.models_digest(), time.monotonic()
    for keys, rows in handed:
        eventually(lambda: queue.size()[0] < MOST_WAITING, what=fleet.logs)
        ledger.revisit(keys, Mode.WORK)
        ledger.claim(
            "b", Stage.ANALYZE, ClaimLimits(most=len(keys)), models_digest=digest, lease=60
        )
        ledger.complete("b", dict.fromkeys(keys, DONE), rows=rows)
    eventually(lambda: not queue.size()[0], what=fleet.logs)
    return time.monotonic() - started


def run(options: Namespace) -> None:
    count = BATCH_SIZE * round(options.share * 400)
    with new_fleet() as fleet:
        fleet.dispatcher()
        worker = fleet.worker("index", faults=False)
        indexed(fleet)
        for title, caption in (("new rows", None), ("changed rows", "A dog runs along a beach.")):
            handed, cpu = batches(count, caption), cpu_seconds(worker)
            rate = count / seconds_to_index(fleet, handed)
            each = 1000 * (cpu_seconds(worker) - cpu) / count
            assert Index(fleet.app).open().count_rows() == count
            print(f"  {count:,} {title:13} {rate:7,.0f} a second, {each:.3f} ms of CPU", flush=True)
