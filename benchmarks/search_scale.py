"""Search over 100,000 and 1,000,000 vectors in a real MinIO: time, recall and memory.

Each vector is that of a real photo, plus noise that is spread as real vectors are. The data is a
folder with `flickr8k` and `corel5k`: training images give the vectors, and Flickr8k's test images
and their captions give the queries.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.bench import new_fleet, peak_of
from benchmarks.search_quality import first_captions, real_vectors
from harness.rig import Fleet
from pixmill.app import App
from pixmill.index.compaction import compact
from pixmill.index.filters import Filters
from pixmill.index.rebuilding import catch_up
from pixmill.index.rows import rows_of, vector_column
from pixmill.index.store import Index
from pixmill.results.records import Record, Stored
from pixmill.search.hits import Paging
from pixmill.search.searcher import Searcher, text_queries
from pixmill.settings import read_settings
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.labels import read_labels
from pixmill_models.pixels import Vectors, unit
from pixmill_models.samples import bundled_photo
from pixmill_models.text.queries import NO_THRESHOLDS

QUERIES = 100
# Looked up among tags and file names beside each encoded caption.
CAPTION = "a dog runs on the beach"
CHUNK = 25_000
# Gives two vectors from one photo a cosine of about 0.9, as near neighbours have.
NOISE = 0.5


def training_images(data: Path) -> list[Path]:
    return [
        data / name / image
        for name, kind in (("flickr8k", "captions"), ("corel5k", "labels"))
        for image in sorted(
            one.image for one in read_labels(data / name / "train.csv", kind).examples
        )
    ]


class Collection:
    """A table that grows, and the exact answers to the queries."""

    def __init__(self, app: App, model: Record, seeds: Vectors, queries: Vectors) -> None:
        self._index, self._table = Index(app), catch_up(app)
        self._chance, self._seeds, self._queries = np.random.default_rng(0), seeds, queries
        sizes, axes = np.linalg.eigh(np.cov(seeds.T))
        self._spread = (axes * np.sqrt(sizes.clip(0))).T.astype(np.float32)
        self._table.delete("true")
        self._row = rows_of([Stored(record=model, etag="1")], self._table.schema)
        self._model_key = model.source.key
        self._cosines = [np.empty((len(queries), 0), np.float32)]
        self.size = 0

    def grow(self, size: int, *, step: int = CHUNK) -> None:
        while self.size < size:
            count = min(step, size - self.size)
            noise = self._chance.standard_normal((count, len(self._spread)), np.float32)
            seeds = self._seeds[self._chance.integers(len(self._seeds), size=count)]
            vectors = unit(seeds + NOISE * noise @ self._spread).astype(np.float16)
            self._cosines.append(self._queries @ vectors.astype(np.float32).T)
            self._table.add(self._rows(vectors))
            self.size += count

    def compact(self) -> None:
        compact(self._index, self._table)

    def truth(self) -> list[set[str]]:
        rows = (
            np.concatenate([part[n] for part in self._cosines]) for n in range(len(self._queries))
        )
        return [{f"{n}.jpg" for n in np.argpartition(-row, 10)[:10]} for row in rows]

    def _rows(self, vectors: Vectors) -> pa.Table:
        numbers = range(self.size, self.size + len(vectors))
        rows, record = self._row.take([0] * len(vectors)), self._row["record"][0].as_py()
        for name, values in {
            "key": [f"{n}.jpg" for n in numbers],
            "record": [record.replace(self._model_key, f"{n}.jpg") for n in numbers],
            "words": [f"{n} jpg Ltag{n % 50} Lword{n % 900}" for n in numbers],
            "tags": [[f"tag {n % 50}", f"word {n % 900}"] for n in numbers],
            vector_column(SIGLIP2.name): pa.FixedSizeListArray.from_arrays(
                pa.array(vectors.ravel()), vectors.shape[1]
            ),
        }.items():
            rows = rows.set_column(rows.schema.get_field_index(name), name, [values])
        return rows


def ask(variables: dict[str, str], queries: Vectors, truth: list[set[str]]) -> None:
    """In a process of its own, which holds the text tower too, as `pixmill web` does."""
    os.environ.clear()
    os.environ.update(variables)
    searcher = Searcher(App(read_settings()))
    text_queries(SIGLIP2).query("a cat")

    def timed(vector: Vectors, where: str | None, text: str | None) -> tuple[float, set[str]]:
        started = time.perf_counter()
        page = searcher.by_vector(
            SIGLIP2.name, vector, NO_THRESHOLDS, where, Paging(limit=10), weak=True, text=text
        )
        return 1000 * (time.perf_counter() - started), {hit.key for hit in page.hits}

    # Warm up with queries that are not timed.
    for vector in queries[2 * QUERIES :]:
        timed(vector, None, CAPTION)
    for name, part, where in (
        ("captions", slice(QUERIES), None),
        ("images", slice(QUERIES, 2 * QUERIES), None),
        ("captions, with a tag that 2% have", slice(QUERIES), Filters(tags=("tag 3",)).sql()),
    ):
        text = None if name == "images" else CAPTION
        times, found = zip(*(timed(vector, where, text) for vector in queries[part]), strict=True)
        recall = np.mean([len(a & b) / 10 for a, b in zip(found, truth[part], strict=True)])
        median, slow = np.percentile(times, [50, 95])
        quality = "" if where else f", recall at 10 {recall:.3f}"
        print(f"  {name}: median {median:.0f} ms, 95th percentile {slow:.0f} ms{quality}")
    started = time.perf_counter()
    searcher.browse(Filters(), Paging(limit=60, offset=50_000))
    print(f"  a page of the grid: {1000 * (time.perf_counter() - started):.0f} ms")
    print(f"  peak memory {peak_of(psutil.Process()) / 1e9:.2f} GB", flush=True)


def report(fleet: Fleet, collection: Collection, queries: Vectors) -> None:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as elsewhere:
        elsewhere.submit(ask, fleet.variables, queries, collection.truth()).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    captions, encoder = list(first_captions(options.data).items()), text_queries(SIGLIP2)
    texts = [encoder.query(text).vector for _, text in captions[: 2 * QUERIES]]
    images = real_vectors([options.data / key for key, _ in captions[:QUERIES]])
    queries = np.stack([*texts[:QUERIES], *images, *texts[QUERIES:]])
    seeds = real_vectors(training_images(options.data))
    with new_fleet(events=True) as fleet:
        running = [fleet.dispatcher(), fleet.worker(faults=False)]
        fleet.put("model.png", bundled_photo("chelsea.png").read_bytes())
        fleet.wait_for_counts(done=1)
        for process in running:
            process.terminate()
        collection = Collection(fleet.app, fleet.app.records.existing("model.png"), seeds, queries)
        for size in options.sizes:
            collection.grow(size)
            started = time.monotonic()
            collection.compact()
            print(f"{size:,} vectors, indexed in {time.monotonic() - started:.0f} s:", flush=True)
            report(fleet, collection, queries)
        collection.grow(collection.size + 300, step=20)
        print("After 15 small writes more, just before the next compaction:", flush=True)
        report(fleet, collection, queries)


if __name__ == "__main__":
    main()
