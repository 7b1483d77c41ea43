"""The index follows the records, whatever happens to either."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from harness.collection import EVERYTHING, fill, indexed, keys
from harness.pictures import picture
from harness.rig import eventually
from harness.small_models import prepared_backbone, trained_on_colours
from pixmill.dispatcher.demand import demand
from pixmill.errors import Unavailable
from pixmill.index import compaction
from pixmill.index.filters import Filters
from pixmill.index.maintenance import Maintenance
from pixmill.index.rebuilding import catch_up, open_writer
from pixmill.index.rows import encode_rows, rows_of
from pixmill.index.store import Index
from pixmill.index.writer import append
from pixmill.results.records import Embedding, Record, Source, Stored
from pixmill.results.vectors import encode_vector
from pixmill.search.hits import Paging
from pixmill.search.searcher import Searcher
from pixmill.search.thumbnails import Size, Thumbnails
from pixmill.stages import Stage
from pixmill.state.entries import Mode, Outcome, State
from pixmill.state.ledger import ClaimLimits, Completion
from pixmill_models.pixels import unit
from pixmill_models.text.queries import NO_THRESHOLDS

IMAGES = {f"{seed}.jpg": picture(seed) for seed in range(12)}


def answers(searcher):
    return [
        searcher.browse(*EVERYTHING),
        searcher.by_text("a cat", *EVERYTHING, weak=True),
        searcher.by_key("0.jpg", *EVERYTHING, weak=True),
    ]


def wipe(fleet, prefix):
    for key in fleet.listing(fleet.results, prefix):
        fleet.s3.delete_object(Bucket=fleet.results, Key=key)


def test_deletes_overwrites_and_new_tags_reach_it_and_take_thumbnails_along(fleet, tmp_path):
    fill(fleet, IMAGES | {"a/hashed.json/x.jpg": picture(50)})
    searcher, thumbnails = Searcher(fleet.app), Thumbnails(fleet.app.images, fleet.app.results)
    for key in ("1.jpg", "2.jpg", "3.jpg"):
        records = fleet.app.records
        thumbnails.get(records.existing(key), Size.SMALL, records=records, max_pixels=10**6)
    assert len(fleet.listing(fleet.results, "thumbnails/")) == 3

    fleet.delete("1.jpg")
    fleet.delete("a/hashed.json/x.jpg")
    fleet.put("2.jpg", IMAGES["0.jpg"])
    indexed(fleet, done=11)
    for page in answers(searcher):
        assert set(keys(page)) | {"0.jpg"} == IMAGES.keys() - {"1.jpg"}
    assert keys(searcher.by_key("0.jpg", *EVERYTHING))[0] == "2.jpg"
    (left,) = fleet.listing(fleet.results, "thumbnails/")
    assert left.startswith(thumbnails.stem("3.jpg", fleet.record("3.jpg")["source"]["etag"]))

    fleet.app.model_store.save(
        trained_on_colours("tagger", tmp_path / "set", fleet.variables["PIXMILL_BACKBONE"]),
        overwrite=False,
    )
    fleet.json("models", "use", "mine")
    indexed(fleet, done=11)
    assert (
        set() < {tag for tag, _ in searcher.tags(Filters())} <= {"red", "green", "blue", "yellow"}
    )


@pytest.mark.full
def test_a_wiped_index_comes_back_the_same_and_no_model_runs(fleet):
    worker = fill(fleet, IMAGES | {"a.json/hashed.jpg": picture(50)})
    searcher = Searcher(fleet.app)
    before, decoded = answers(searcher), fleet.decoded()

    def is_back():
        try:
            return answers(searcher) == before
        except Unavailable:
            return False

    wipe(fleet, "index/")
    eventually(is_back, what=fleet.logs)
    wipe(fleet, f"index/{fleet.images}/images-")
    fleet.app.redis.flushall()
    eventually(is_back, what=fleet.logs)

    worker.terminate()
    wipe(fleet, "index/")
    assert "pixmill reindex" in fleet.cli("search", "a cat").stderr
    assert fleet.json("reindex") == {"images": 13}
    assert (answers(searcher), fleet.decoded()) == (before, decoded)


@pytest.mark.full
def test_what_changed_while_redis_forgot_is_found_by_comparing(fleet):
    fleet.dispatcher()
    fleet.worker()
    for key, data in IMAGES.items():
        fleet.put(key, data)
    fleet.wait_for_counts(done=12)
    table, searcher = catch_up(fleet.app), Searcher(fleet.app)
    Thumbnails(fleet.app.images, fleet.app.results).get(
        fleet.app.records.existing("1.jpg"), Size.LARGE, records=fleet.app.records, max_pixels=10**8
    )

    fleet.delete("1.jpg")
    etag = fleet.put("2.jpg", picture(99))
    fleet.wait_for_counts(done=11)
    # As two writers could leave it, and with no row to say that there is a thumbnail.
    append(table, rows_of([fleet.app.records.read("3.jpg")]))
    table.checkout_latest()
    table.delete("key = '1.jpg'")
    fleet.delete("4.jpg")
    fleet.wait_for_counts(done=10)
    fleet.app.redis.flushall()

    fleet.worker("index")
    indexed(fleet, done=10)
    hits = searcher.browse(*EVERYTHING).hits
    assert sorted(hit.key for hit in hits) == sorted(IMAGES.keys() - {"1.jpg", "4.jpg"})
    assert [hit.etag for hit in hits if hit.key == "2.jpg"] == [etag]
    eventually(lambda: not fleet.listing(fleet.results, "thumbnails/"))


@pytest.mark.full
def test_search_answers_throughout_a_change_of_backbone(fleet, tmp_path):
    fill(fleet, IMAGES)
    searcher, other = Searcher(fleet.app), prepared_backbone(tmp_path / "other", seed=1)
    old = searcher.by_text("a cat", *EVERYTHING, weak=True)
    pages, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.05):
            pages.append(searcher.by_text("a cat", *EVERYTHING, weak=True))

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(keep_asking)
        try:
            # Slowly, so that there is a time when only some images have the new vector.
            fleet.json("limit", 0.5)
            fleet.dispatcher(backbone=other)
            fleet.put("new.jpg", picture(60))
            eventually(lambda: "new.jpg" in keys(pages[-1]) if pages else False, what=fleet.logs)
            assert pages[-1].model == old.model
            eventually(lambda: len(fleet.record("0.jpg")["embeddings"]) == 2, what=fleet.logs)
            fleet.json("limit", "off")
            indexed(fleet, done=13)
        finally:
            stop.set()
        asking.result()

    new = searcher.by_text("a cat", *EVERYTHING, weak=True)
    assert new.model.startswith("other@")
    scores = {page.model: {hit.key: hit.score for hit in page.hits} for page in (old, new)}
    assert scores[old.model].items().isdisjoint(scores[new.model].items())
    for page in pages:
        found = {hit.key: hit.score for hit in page.hits if hit.key in IMAGES}
        assert found == {key: scores[page.model][key] for key in IMAGES}
    models = [page.model for page in [*pages, new]]
    assert models == sorted(models, key=lambda model: model == new.model)
    assert [one["model"] for one in fleet.record("0.jpg")["embeddings"]] == [new.model]
    assert (fleet.outcomes()["done"], fleet.outcomes()["trimmed"]) == (25, 13)


@pytest.mark.full
def test_a_cancelled_change_of_backbone_leaves_search_with_the_old(fleet, tmp_path):
    fill(fleet, IMAGES)
    searcher = Searcher(fleet.app)
    before = answers(searcher)
    fleet.json("pause")
    fleet.dispatcher(backbone=prepared_backbone(tmp_path / "other", seed=1))
    fleet.json("cancel")
    fleet.json("resume")
    assert fleet.json("status", "--wait")["index"]["outgoing"] == before[1].model
    assert answers(searcher) == before

    fleet.json("scan")
    assert fleet.json("status", "--wait")["index"]["outgoing"] is None


def stored(number, vector):
    source = Source(bucket="images", key=f"{number}.jpg", etag="1", bytes=1)
    embeddings = [Embedding(model="model", vector=encode_vector(vector))]
    return Stored(record=Record(source=source, embeddings=embeddings), etag="1")


def test_maintenance_keeps_files_segments_and_versions_few_and_loses_no_row(fleet, monkeypatch):
    monkeypatch.setattr(compaction, "FEWEST_INDEXED", 512)
    monkeypatch.setattr(compaction, "PARTITION_ROWS", 256)
    app, index = fleet.app, Index(fleet.app)
    vectors = unit(np.random.default_rng(0).normal(size=(1800, 64)))
    earlier, table = index.create(), catch_up(app)
    for start in range(0, len(vectors), 100):
        for part in (range(start, start + 50), range(start + 50, start + 100)):
            append(table, rows_of([stored(number, vectors[number]) for number in part]))
        compaction.compact(index, table)
    (vector_index,) = [one for one in table.list_indices() if one.index_type == "IvfRq"]
    assert (vector_index.num_segments <= 3, vector_index.num_unindexed_rows) == (True, 0)

    table.delete("key = '7.jpg'")
    maintenance = Maintenance(app, index, open_writer(app, index))
    maintenance.purge(table)
    maintenance.prune(table)
    with app.index_queue.reading():
        maintenance.prune(table)
    assert len(table.list_versions()) > 36
    maintenance.prune(table)

    stats, files = table.stats(), fleet.listing(fleet.results, "index/")
    assert (len(table.list_versions()), stats["num_rows"], stats["num_deleted_rows"]) == (
        1,
        1799,
        0,
    )
    assert len([name for name in files if "/data/" in name]) <= 4
    assert not [name for name in files if earlier.name in name]
    for number in (0, 900, 1799):
        page = Searcher(app).by_vector(
            "model", vectors[number], NO_THRESHOLDS, None, Paging(), weak=False
        )
        assert keys(page)[0] == f"{number}.jpg"


def test_a_worker_is_wanted_until_the_index_is_purged_and_pruned(fleet):
    app, index = fleet.app, Index(fleet.app)
    app.configure()
    table, maintenance = (
        catch_up(app),
        Maintenance(app, index, open_writer(app, index)),
    )
    for task in (maintenance.purge, maintenance.prune, maintenance.prune):
        maintenance.step()
        assert demand(app.ledger, app.index_queue)["index"] == 1
        task(table)
    maintenance.step()
    assert demand(app.ledger, app.index_queue)["index"] == 0


def test_an_index_of_a_later_format_is_left_alone(fleet):
    name = f"index/{fleet.images}/current.json"
    fleet.s3.put_object(Bucket=fleet.results, Key=name, Body=b'{"format": 2}')
    with pytest.raises(Unavailable, match="newer Pixmill"):
        catch_up(fleet.app)
    assert list(fleet.listing(fleet.results, "index/")) == [name]


def test_a_key_leaves_the_queue_only_if_nothing_has_happened_to_it_since(fleet):
    index_queue = fleet.app.index_queue
    with index_queue.comparing():
        index_queue.add(["same", "changed", "unread"])
    moment = index_queue.now_ms()
    first = index_queue.take("first", 10)
    index_queue.add(["changed"])
    index_queue.done("first", {key: first[key] for key in ("same", "changed")})
    assert not index_queue.is_through(moment)

    second = index_queue.take("second", 10)
    assert sorted(second) == ["changed", "unread"]
    index_queue.done("second", second)
    assert index_queue.is_through(moment)
    index_queue.done("first", {"unread": first["unread"]})
    assert list(index_queue.take("third", 10)) == ["unread"]

    with index_queue.comparing():
        fleet.app.redis.flushall()
    assert index_queue.compared() is None


def hand_over(app, records, *, rows=None):
    """As a worker does when it completes a batch. The records themselves are not stored."""
    config, keys_ = app.configure(), [one.record.source.key for one in records]
    app.ledger.revisit(keys_, Mode.WORK)
    digest = config.models.models_digest
    app.ledger.claim("b", Stage.ANALYZE, ClaimLimits(most=99), models_digest=digest, lease=60)
    done = Completion(state=State.DONE, stage=Stage.ANALYZE, outcome=Outcome.DONE)
    rows = encode_rows(rows_of(records)) if rows is None else rows
    app.ledger.complete("b", dict.fromkeys(keys_, done), rows=rows)


def test_handed_rows_are_used_unless_a_later_change_came_without_any_or_they_do_not_fit(fleet):
    app, vector = fleet.app, unit(np.ones((1, 8)))[0]
    catch_up(app)
    hand_over(app, [stored(number, vector) for number in range(4)])
    hand_over(app, [replace(stored(1, vector), etag="2")])
    hand_over(app, [stored(2, vector)], rows=b"")
    app.index_queue.add(["3.jpg"])
    rows = catch_up(app).search().select(["key", "record_etag"]).to_arrow().to_pylist()
    assert {row["key"]: row["record_etag"] for row in rows} == {"0.jpg": "1", "1.jpg": "2"}

    hand_over(app, [stored(4, vector[:5])])
    assert catch_up(app).count_rows() == 2
    hand_over(app, [stored(5, vector)])
    app.index_queue.mark_unverified()
    assert app.index_queue.take("token", 9) == {"5.jpg": ""}
    assert app.redis.keys(f"{app.namespace}index:rows:*") == []
