"""Long jobs outlive the keys that they began with."""

import io
import time

import numpy as np
import pytest

from harness.users import Role
from pixmill.index import compaction, namespace, reading
from pixmill.index.filters import Filters
from pixmill.index.rebuilding import catch_up, rebuild
from pixmill.index.rows import rows_of, vector_column
from pixmill.index.store import Index
from pixmill.index.writer import append
from pixmill.results.records import Embedding, ImageFacts, Record, Source, Stored
from pixmill.results.vectors import encode_vector
from pixmill.search.export import export
from pixmill.storage import obstore_client
from pixmill.storage.concurrency import run
from pixmill_models.pixels import unit

ACCESS_SECONDS = 0.1
VECTORS = unit(np.random.default_rng(0).normal(size=(600, 64)))


def record(number, bucket="images"):
    source = Source(bucket=bucket, key=f"{number}.jpg", etag="1", bytes=1)
    embedding = Embedding(model="model", vector=encode_vector(VECTORS[number]))
    image = ImageFacts(format="JPEG", width=1, height=1, taken_at=None)
    return Record(source=source, image=image, embeddings=[embedding])


def rows(numbers):
    return rows_of([Stored(record=record(number), etag="1") for number in numbers])


@pytest.fixture
def role(fleet, monkeypatch):
    for module in (namespace, obstore_client):
        monkeypatch.setattr(module, "ACCESS_SECONDS", ACCESS_SECONDS)
    return Role(fleet)


@pytest.fixture
def app(fleet, role):
    return fleet.open_app(**role.settings)


@pytest.fixture
def rotate(role):
    def end_the_keys(*_):
        role.rotate()
        time.sleep(ACCESS_SECONDS)

    return end_the_keys


def test_boto3_and_obstore_take_up_new_keys(app, rotate):
    quick = obstore_client.ObstoreClient(app.results.name, app.results.access)
    for key in ("before", "after"):
        app.results.write(key, b"x", replacing=None)
        assert run(quick.read(key, most=1))[1] == b"x"
        rotate()


def test_a_reindex_survives_new_keys(fleet, app, rotate):
    for number in range(3):
        name = app.records.name_of(f"{number}.jpg")
        app.results.write(name, record(number, fleet.images).as_bytes(), replacing=None)
    assert rebuild(app, rotate) == 3


@pytest.mark.full
def test_compaction_and_the_building_of_indexes_survive_new_keys(app, rotate, monkeypatch):
    monkeypatch.setattr(compaction, "FEWEST_INDEXED", 512)
    monkeypatch.setattr(compaction, "PARTITION_ROWS", 256)
    index, table, open_dataset = Index(app), catch_up(app), Index.dataset
    append(table, rows(range(300)))
    append(table, rows(range(300, 600)))
    monkeypatch.setattr(Index, "dataset", lambda *given: [open_dataset(*given), rotate()][0])

    compaction.compact(index, table)

    assert table.stats()["fragment_stats"]["num_fragments"] == 1
    assert [vector_column("model")] in [one.columns for one in table.list_indices()]
    # The second search meets a vector index that was cached under keys that have ended.
    for number in (7, 500):
        opened = index.open()
        found = reading.nearest(opened, "model", VECTORS[number], where=None, limit=1)
        assert reading.records_of(opened, list(found))[0].source.key == f"{number}.jpg"
        rotate()
    index.dataset(table).cleanup_old_versions(retain_versions=1)


@pytest.mark.full
def test_an_export_survives_new_keys(app, rotate, monkeypatch):
    append(catch_up(app), rows(range(600)))
    file, open_table = io.BytesIO(), Index.open
    monkeypatch.setattr(Index, "open", lambda index: [open_table(index), rotate()][0])
    export(
        Index(app),
        app.index_queue,
        file,
        "jsonl",
        Filters(),
        vectors_of=None,
        progress=lambda _: None,
    )
    assert len(file.getvalue().splitlines()) == 600


def test_a_table_whose_files_are_gone_counts_as_none(fleet):
    index = Index(fleet.app)
    index.publish(table := index.create())
    for key in fleet.listing(fleet.results, f"{index.prefix}{table.name}"):
        fleet.app.results.delete(key)
    assert index.open() is None
