"""Queries on one collection, which none of these tests changes."""

import csv
import io
import json
import re
from urllib.parse import quote

import duckdb
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness.collection import EVERYTHING, dated, fill, keys
from harness.pictures import picture
from pixmill.errors import BadRequest
from pixmill.index.filters import Filters
from pixmill.results.vectors import decode_vector
from pixmill.search.duplicates import find_duplicates
from pixmill.search.hits import Hit, Paging
from pixmill.search.remote import ask_server
from pixmill.search.searcher import Searcher
from pixmill_models.text.queries import MatchThresholds

FORMULAS = ["=1+1.jpg", "@SUM(1).jpg", " -2.jpg", "a;=cmd|x.jpg", 'b;"+1.jpg', "\t=tab.jpg"]
IMAGES = {
    **{f"plain/{seed}.jpg": picture(seed) for seed in range(20)},
    "it's 100%/june.jpg": dated(20, "2014:06:30 23:59:59"),
    "it's 100%/july.jpg": dated(21, "2014:07:31 23:59:59"),
    "it's 1000/next.jpg": dated(22, "2015:01:01 00:00:00"),
    **{key: picture(30 + seed) for seed, key in enumerate(FORMULAS)},
    "copies/large.png": picture(40, size=(640, 480), format="PNG"),
    "copies/small.jpg": picture(40, size=(200, 150)),
    "copies/small again.jpg": picture(40, size=(200, 150)),
    "twins/a.jpg": picture(41),
    "twins/b.jpg": picture(41),
}


@pytest.fixture(scope="module")
def fleet(module_fleet):
    broken = {"broken.jpg": b"", "broken too.jpg": b""}
    fill(module_fleet, IMAGES | broken, done=len(IMAGES), failed=2)
    return module_fleet


@pytest.fixture(scope="module")
def searcher(fleet):
    return Searcher(fleet.app)


def vector_of(fleet, key):
    return decode_vector(fleet.record(key)["embeddings"][0]["vector"])


def test_like_a_key_ranks_the_others_by_the_cosine_of_their_records(fleet):
    hits = fleet.json("search", "--like", "plain/0.jpg", "--weak", "--limit", 100)
    query = vector_of(fleet, "plain/0.jpg")
    cosines = {key: float(query @ vector_of(fleet, key)) for key in IMAGES if key != "plain/0.jpg"}
    assert {hit["key"]: hit["score"] for hit in hits} == pytest.approx(cosines, abs=2e-3)
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)


def test_like_a_file_finds_that_picture_first(fleet, tmp_path):
    Image.open(io.BytesIO(IMAGES["plain/7.jpg"])).save(tmp_path / "query.png")
    assert fleet.json("search", "--like", tmp_path / "query.png")[0]["key"] == "plain/7.jpg"


def test_pages_follow_each_other_without_a_gap(searcher):
    for ask in (searcher.browse, lambda *rest: searcher.by_text("a cat", *rest, weak=True)):
        pages = [ask(Filters(prefix="plain/"), Paging(limit=8, offset=at)) for at in (0, 8, 16)]
        whole = keys(ask(Filters(prefix="plain/"), Paging(limit=100)))
        assert [key for page in pages for key in keys(page)] == whole
        assert (len(whole), [page.more for page in pages]) == (20, [True, True, False])


def test_filters_apply_before_the_ranking(fleet, searcher):
    def found(**filters):
        page = searcher.by_text("a cat", Filters.parse(**filters), Paging(limit=3), weak=True)
        return sorted(key.rpartition("/")[2] for key in keys(page))

    assert found(prefix="it's 100%") == ["july.jpg", "june.jpg"]
    assert found(since="2014-07") == ["july.jpg", "next.jpg"]
    assert found(until="2014-07") == ["july.jpg", "june.jpg"]
    assert found(since="2014-07-31", until="2014") == ["july.jpg"]
    assert found(tags=["x') OR ('1'='1"]) == []

    tags = {key: {t["label"] for t in fleet.record(key)["tags"]["items"]} for key in IMAGES}
    (tag, count), *_ = searcher.tags(Filters())
    having = {key for key in IMAGES if tag in tags[key]}
    assert len(having) == count > 0
    assert {hit["key"] for hit in fleet.json("search", "--tag", tag.upper(), "-n", 99)} == having


def test_weak_matches_are_left_out_until_they_are_asked_for(fleet, searcher):
    model, vector = (
        fleet.record("plain/0.jpg")["embeddings"][0]["model"],
        vector_of(fleet, "plain/0.jpg"),
    )

    def ask(thresholds, *, weak=False, offset=0):
        return searcher.by_vector(
            model, vector, thresholds, None, Paging(limit=99, offset=offset), weak=weak
        )

    scores = [hit.score for hit in ask(MatchThresholds(base=-1)).hits]
    some, none = MatchThresholds(base=(scores[4] + scores[5]) / 2), MatchThresholds(base=1.5)
    assert (len(ask(some).hits), len(ask(some, offset=2).hits), ask(some).has_weak) == (5, 3, True)
    assert (ask(none).hits, ask(none).has_weak) == ([], True)
    assert [hit.weak for hit in ask(none, weak=True).hits] == [True] * len(IMAGES)


def test_a_tag_or_a_part_of_a_file_name_finds_its_images(fleet, searcher):
    assert fleet.json("search", "Small AGAIN")[0]["key"] == "copies/small again.jpg"
    for tag, _ in searcher.tags(Filters()):
        having = keys(searcher.browse(Filters(tags=(tag,)), EVERYTHING[1]))
        assert set(having) <= set(keys(searcher.by_text(tag.upper(), *EVERYTHING)))


def test_the_command_asks_the_web_server_of_its_own_buckets(fleet, searcher, tmp_path):
    token = "a-token:with/signs@and%more"
    address = fleet.start("web", "--port", "0", web_token=token).address()
    url = f"http://pixmill:{quote(token, safe='')}@{address}"
    options = ("--weak", "--prefix", "it's 100", "--since", "2014-07", "-n", 1, "--offset", 1)
    result = fleet.cli(
        "search", "猫 & a+b", *options, "--json", web_url=url, PYTHONPROFILEIMPORTTIME=1
    )
    filters, paging = Filters(prefix="it's 100", since="2014-07"), Paging(limit=1, offset=1)
    page = searcher.by_text("猫 & a+b", filters, paging, weak=True)
    assert [Hit(**hit) for hit in json.loads(result.stdout)] == page.hits != []
    assert ("lancedb" in result.stderr, "pixmill.search.remote" in result.stderr) == (False, True)

    (path := tmp_path / "query.jpg").write_bytes(IMAGES["plain/7.jpg"])
    result = fleet.cli("search", "--like", path, "--json", web_url=url, PYTHONPROFILEIMPORTTIME=1)
    assert json.loads(result.stdout)[0]["key"] == "plain/7.jpg"
    assert "lancedb" not in result.stderr

    ours, like = fleet.app.namespace, "plain/0.jpg"
    assert ask_server(url, ours, *EVERYTHING, "images", like=like) == searcher.by_key(
        like, *EVERYTHING
    )
    assert ask_server(url, "pixmill:other:buckets:", *EVERYTHING, "images") is None
    assert ask_server(f"http://pixmill:wrong@{address}", ours, *EVERYTHING, "images") is None
    fleet.processes[-1].kill()
    assert ask_server(url, ours, *EVERYTHING, "images") is None


def test_what_cannot_be_searched_for_is_refused_with_the_reason(fleet, searcher, tmp_path):
    for text in (" ", "x" * 1001):
        with pytest.raises(BadRequest, match="1 to 1,000 characters"):
            searcher.by_text(text, *EVERYTHING)
    with pytest.raises(BadRequest, match="failed as not_an_image"):
        searcher.by_key("broken.jpg", *EVERYTHING)
    with pytest.raises(BadRequest, match="rank 10,000"):
        searcher.by_text("a cat", Filters(), Paging(offset=10_000))
    (tmp_path / "notes.jpg").write_text("Not a photo.")
    for like, reason in (
        ("nothing.jpg", "neither a file nor"),
        (tmp_path / "notes.jpg", "Cannot read"),
    ):
        result = fleet.cli("search", "--like", like)
        assert (result.returncode, reason in result.stderr) == (1, True)


def test_duplicates_are_grouped_with_the_best_first_and_nothing_is_deleted(fleet, searcher):
    groups = fleet.json("duplicates")
    assert [([one["key"] for one in group["images"]], group["exact"]) for group in groups] == [
        (["copies/large.png", "copies/small.jpg", "copies/small again.jpg"], False),
        (["twins/a.jpg", "twins/b.jpg"], True),
    ]
    assert groups[1]["spare_bytes"] == len(IMAGES["twins/b.jpg"])
    assert len(fleet.listing(fleet.images)) == len(IMAGES) + 2
    for prefix in ("plain/", "twins/a", "nothing/"):
        assert find_duplicates(searcher.index, fleet.app.index_queue, Filters(prefix=prefix)) == []


def test_parquet_opens_in_pandas_and_duckdb_with_vectors_as_numbers(fleet, tmp_path):
    out = tmp_path / "all.parquet"
    assert fleet.json("export", out)["images"] == len(IMAGES) + 2

    frame = pd.read_parquet(out).set_index("key")
    for key in IMAGES:
        np.testing.assert_array_equal(frame.vector[key], vector_of(fleet, key))
    assert (frame.vector["broken.jpg"], frame.error_code["broken.jpg"]) == (None, "not_an_image")
    lengths = duckdb.execute(
        "SELECT list_dot_product(vector, vector) FROM read_parquet(?) WHERE error_code IS NULL",
        [str(out)],
    ).fetchall()
    assert [length for (length,) in lengths] == pytest.approx([1] * len(IMAGES), abs=0.01)


def test_json_lines_stream_to_standard_output_with_the_same_filters(fleet):
    (row,) = map(json.loads, fleet.cli("export", "--since", "2015").stdout.splitlines())
    record = fleet.record("it's 1000/next.jpg")
    assert (row["key"], row["taken_at"]) == ("it's 1000/next.jpg", "2015-01-01T00:00:00")
    assert row["tags"] == [tag["label"] for tag in record["tags"]["items"]]
    assert row["vector"] == vector_of(fleet, row["key"]).tolist()


def test_no_cell_of_a_csv_is_a_formula_with_any_separator(fleet, tmp_path):
    fleet.json("export", out := tmp_path / "all.CSV")
    for separator in ",;\t":
        with out.open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)] == []
    with out.open(newline="") as file:
        found = {row["key"] for row in csv.DictReader(file)}
    assert found >= {"'=1+1.jpg", "a;'=cmd|x.jpg", "plain/0.jpg", "it's 100%/june.jpg"}


def test_an_export_replaces_only_an_earlier_export(fleet, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("image,label\n")
    for out in (labels, tmp_path / "photo.jpg", tmp_path / "missing" / "all.csv"):
        assert fleet.cli("export", out).returncode == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["image,label\n"]
