"""Counting the tags and folders of search results."""

import pytest

from pixmill.results.records import Record, Source
from pixmill.search.facets import MAX_NAMES, of_hits
from pixmill.search.hits import Hit


def hit(key, *tags):
    record = Record(source=Source(bucket="b", key=key, etag="1", bytes=1))
    return Hit.of(record).model_copy(update={"tags": list(tags)})


def pairs(counts):
    return [(one.name, one.count) for one in counts]


def test_a_tag_counts_once_for_an_image_however_it_is_spelled():
    facets = of_hits([hit("a", "Hund", "hund", "cat"), hit("b", "HUND"), hit("c")], "")
    assert pairs(facets.tags) == [("hund", 2), ("cat", 1)]


@pytest.mark.parametrize(
    ("prefix", "folders"),
    [
        ("", [("/", 1), ("a.*/", 4), ("猫/", 1)]),
        ("a", [("a.*/", 4)]),
        ("a.*/", [("a.*/b\n/", 2), ("a.*/c/", 1)]),
        ("a.*/c/", []),
        ("absent/", []),
    ],
)
def test_folders_are_those_directly_inside_the_prefix(prefix, folders):
    keys = ["top", "/x", "猫/x", "a.*/x", "a.*/b\n/x", "a.*/b\n/d/x", "a.*/c/x"]
    hits = [hit(key) for key in keys if key.startswith(prefix)]
    assert pairs(of_hits(hits, prefix).folders) == folders


def test_it_says_when_there_are_more_folders():
    facets = of_hits([hit(f"{number}/x") for number in range(MAX_NAMES + 1)], "")
    assert (len(facets.folders), facets.more_folders) == (MAX_NAMES, True)
