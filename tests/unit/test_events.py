import json
from contextlib import suppress
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixmill.dispatcher.events import Event, MalformedEvent, parse_events
from pixmill.state.entries import ObjectChange

TIME, SECONDS = "2026-01-01T00:00:01.500Z", 1767225601.5


def record(name, key="a.jpg"):
    item = {"bucket": {"name": "images"}, "object": {"key": quote_plus(key), "eTag": "abc"}}
    return {"eventName": name, "eventTime": TIME, "s3": item}


def from_minio(name, key):
    return [{"Event": [record(f"s3:{name}", key)], "EventTime": TIME}]


def from_aws(name, key):
    return {"Records": [record(name, key)]}


def through_sns(name, key):
    return {"Type": "Notification", "Message": json.dumps(from_aws(name, key))}


def event(key, etag):
    return Event(bucket="images", change=ObjectChange(key=key, etag=etag, time=SECONDS))


@given(st.text(min_size=1, max_size=200), st.sampled_from([from_minio, from_aws, through_sns]))
def test_a_key_is_decoded_exactly_once(key, envelope):
    key += "+%2B %25"
    assert parse_events(json.dumps(envelope("ObjectCreated:Put", key))) == [event(key, "abc")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ObjectCreated:CompleteMultipartUpload", [event("a", "abc")]),
        ("ObjectCreated:Copy", [event("a", "abc")]),
        ("ObjectRemoved:DeleteMarkerCreated", [event("a", None)]),
        ("LifecycleExpiration:Delete", [event("a", None)]),
        ("LifecycleExpiration:DeleteMarkerCreated", [event("a", None)]),
        ("LifecycleTransition", []),
        ("ObjectCreated:PutTagging", []),
        ("ObjectAccessed:Get", []),
    ],
)
def test_only_writes_and_deletions_count(name, expected):
    for envelope in (from_minio, from_aws, through_sns):
        assert parse_events(json.dumps(envelope(name, "a"))) == expected


def test_the_test_event_of_aws_is_no_error():
    assert parse_events('{"Service": "Amazon S3", "Event": "s3:TestEvent"}') == []


def test_an_eventbridge_key_is_looked_for_in_both_spellings():
    detail = {"bucket": {"name": "images"}, "object": {"key": "a+b.jpg", "etag": "abc"}}
    message = json.dumps({"detail-type": "Object Created", "time": TIME, "detail": detail})
    assert parse_events(message) == [event("a+b.jpg", "abc"), event("a b.jpg", "abc")]


@pytest.mark.parametrize("message", [b"", b"\xff", b"null", b"{}", b"[1]", b"[" * 100_000])
def test_nonsense_is_malformed(message):
    with pytest.raises(MalformedEvent):
        parse_events(message)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(st.sampled_from(["key", "eTag", "eventName", "eventTime", "name", "object", "s3"]), values)
def test_a_wrong_value_anywhere_is_malformed_or_gives_what_the_ledger_can_store(field, value):
    spoiled = record("ObjectCreated:Put")
    for part in (spoiled["s3"]["object"], spoiled["s3"]["bucket"], spoiled["s3"], spoiled):
        if field in part:
            part[field] = value
    with suppress(MalformedEvent):
        for found in parse_events(json.dumps({"Records": [spoiled]})):
            assert 0 < len(found.change.key.encode()) <= 1024
            assert (found.change.etag or "").isascii()
