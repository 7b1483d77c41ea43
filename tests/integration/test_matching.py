"""What a search finds in a real index of made-up rows, and what a purge leaves of them."""

import numpy as np
import pytest
from lance.file import LanceFileReader

from harness.collection import keys
from harness.synthetic import add_records, made_record, published
from pixmill.index import compaction
from pixmill.index.compaction import compact
from pixmill.index.filters import Filters, key_in
from pixmill.index.maintenance import Maintenance
from pixmill.index.rebuilding import open_writer
from pixmill.index.rows import rows_of, vector_column
from pixmill.index.words import WORDS
from pixmill.results.records import Stored
from pixmill.search.hits import Paging
from pixmill.search.searcher import Searcher
from pixmill_models.pixels import unit
from pixmill_models.text.queries import MatchThresholds

MODEL, WIDTH = "model", 64
QUERY = np.eye(WIDTH, dtype=np.float32)[0]


def image(key, cosine=0.0, **parts):
    rest = np.random.default_rng(list(key.encode())).normal(size=(1, WIDTH - 1))
    vector = np.concatenate([[cosine], np.sqrt(1 - cosine**2) * unit(rest)[0]])
    return made_record(key, MODEL, vector, **parts)


def others(count, start=0):
    return [image(f"other/{n}.png", tags=["tree"]) for n in range(start, start + count)]


def ask(searcher, text, *, weak=False, limit=100, offset=0, **filters):
    thresholds, paging = MatchThresholds(base=0.5), Paging(limit=limit, offset=offset)
    where = Filters.parse(**filters).sql()
    return searcher.by_vector(MODEL, QUERY, thresholds, where, paging, weak=weak, text=text)


@pytest.fixture
def searcher(fleet, monkeypatch):
    monkeypatch.setattr(compaction, "FEWEST_INDEXED", 256)
    monkeypatch.setattr(compaction, "PARTITION_ROWS", 128)
    return Searcher(fleet.app)


@pytest.mark.parametrize("rows", [10, 300], ids=["scanned", "indexed"])
def test_names_come_first_then_matches_and_each_image_is_judged_by_itself(searcher, rows):
    first = [
        image("best.jpg", 0.9),
        image("blank.jpg", 0.8, tags=["blank"], blank=True),
        image("tagged.jpg", -0.3, tags=["Cat"]),
        image("Cat food.jpg", -0.5),
        image("near.jpg", 0.4),
    ]
    table = published(searcher.index, first + others(rows))
    compact(searcher.index, table)
    assert len(table.list_indices()) == (4 if rows == 300 else 0)
    later = [image("dated.jpg", 0.6, taken_at="2014-07-12T10:00:00"), image("my_cat.jpg", 0.1)]
    add_records(table, [*later, image("new.jpg", -0.2, tags=["cat"])])

    matches = ["my_cat.jpg", "Cat food.jpg", "best.jpg", "dated.jpg", "new.jpg", "tagged.jpg"]
    page = ask(searcher, "cat")
    assert (keys(page), page.has_weak, page.more) == (matches, True, False)
    assert keys(ask(searcher, "cat", since="2014")) == ["dated.jpg"]
    assert keys(ask(searcher, "cat", prefix="ne")) == ["new.jpg"]
    assert keys(ask(searcher, "blank")) == ["blank.jpg", "best.jpg", "dated.jpg"]

    singly = [ask(searcher, "cat", weak=True, limit=1, offset=n).hits[0] for n in range(7)]
    assert [(hit.key, hit.weak) for hit in singly] == [
        *((key, False) for key in matches),
        ("near.jpg", True),
    ]


def test_an_index_without_words_is_searched_and_then_migrated(fleet, searcher):
    def append_as_before(records):
        rows = rows_of([Stored(record=record, etag="1") for record in records])
        searcher.index.open().add(rows.drop_columns(WORDS))

    table = published(searcher.index, [image("best.jpg", 0.9), *others(300)])
    compact(searcher.index, table)
    table.drop_columns([WORDS])
    append_as_before([image("cat.jpg"), image("tagged.jpg", tags=["cat"]), image("cat 2.jpg")])
    searcher.index.open().delete(key_in(["cat 2.jpg"]))
    before = ask(searcher, "dog", weak=True, limit=1000)
    assert keys(ask(searcher, "cat")) == ["best.jpg"]

    writer = open_writer(fleet.app, searcher.index)
    add_records(writer.table(), [image("new cat.jpg", -0.5)])
    assert keys(ask(searcher, "cat")) == ["cat.jpg", "new cat.jpg", "best.jpg", "tagged.jpg"]
    assert ask(searcher, "dog", weak=True, limit=1000).hits[:-1] == before.hits

    append_as_before([image("late cat.jpg", 0.2)])
    writer.repair()
    assert keys(ask(searcher, "cat"))[:2] == ["late cat.jpg", "cat.jpg"]


def index_files(fleet):
    for name in fleet.listing(fleet.results, "index/"):
        yield name, fleet.s3.get_object(Bucket=fleet.results, Key=name)["Body"].read()


def stored_tokens(fleet, folder):
    """The text index keeps its tokens compressed, with one row of postings for each."""
    count = 0
    for name, data in index_files(fleet):
        if name.endswith("_invert.lance"):
            (folder / "postings").write_bytes(data)
            count += LanceFileReader(str(folder / "postings")).num_rows()
    return count


@pytest.mark.parametrize(
    ("kept", "sharing"),
    [(300, True), (300, False), (20, False), (0, False)],
    ids=["part of a file", "a whole file", "most rows", "all rows"],
)
def test_a_purge_leaves_nothing_of_deleted_rows(
    fleet, searcher, monkeypatch, tmp_path, kept, sharing
):
    monkeypatch.setattr(compaction, "FILE_ROWS", 10)
    index = searcher.index
    secret = [image(f"zebrafish{n}.png", tags=["xylophone"]) for n in range(260)]
    table = published(index, others(kept) + secret if sharing else secret)
    if kept and not sharing:
        add_records(table, others(kept))
    compact(index, table)
    assert any(b"xylophone" in data for name, data in index_files(fleet) if "_indices" in name)

    table.delete(key_in([record.source.key for record in secret]))
    maintenance = Maintenance(fleet.app, index, open_writer(fleet.app, index))
    compact(index, table, purge=True)
    maintenance.prune(table)
    maintenance.prune(table)

    files = dict(index_files(fleet))
    assert [name for name, data in files.items() if b"zebra" in data or b"xyloph" in data] == []
    tokens = {token for row in table.to_arrow()[WORDS].to_pylist() for token in row.split()}
    assert stored_tokens(fleet, tmp_path) == (len(tokens) if kept == 300 else 0)
    for one in table.list_indices():
        if one.columns == [vector_column(MODEL)]:
            segments = index.dataset(table).stats.index_stats(one.name)["indices"]
            assert sum(part["size"] for each in segments for part in each["partitions"]) == kept
    assert len(ask(searcher, "tree", limit=1000).hits) == kept

    version = table.version
    compact(index, table, purge=True)
    assert table.version == version
