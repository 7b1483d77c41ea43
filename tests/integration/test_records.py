"""Conditional writes of records, on a real MinIO."""

import json

import pytest

from pixmill.errors import Unavailable
from pixmill.results.records import Caption, Failure, Source, Stored, Superseded, Tags
from pixmill.storage.concurrency import run

TAGS = Tags(model="words", items=[])
CAPTION = Caption(model="captioner", text="A cat.")


def upload(fleet, body):
    etag = fleet.put("a.jpg", body)
    return Source(bucket=fleet.images, key="a.jpg", etag=etag, bytes=len(body), sha256=body.hex())


def write(fleet, source, stage, *, over=None, ours=True, **parts):
    records = fleet.app.records
    return run(records.write(source, stage, parts, over=over or Stored(), still_ours=lambda: ours))


def store(fleet, record):
    name = f"records/{fleet.images}/a.jpg.json"
    fleet.s3.put_object(Bucket=fleet.results, Key=name, Body=json.dumps(record))


def test_writers_of_one_version_merge(fleet):
    source = upload(fleet, b"one")
    write(fleet, source, "analyze", tags=TAGS)
    write(fleet, source, "caption", caption=CAPTION)
    assert {"tags", "caption"} <= fleet.record("a.jpg").keys()


def test_the_current_version_replaces_the_whole_record(fleet):
    write(fleet, upload(fleet, b"one"), "caption", caption=CAPTION)
    write(fleet, upload(fleet, b"two"), "analyze", tags=TAGS)
    assert "caption" not in fleet.record("a.jpg")


def test_a_stale_writer_drops_its_result(fleet):
    old = upload(fleet, b"one")
    read_long_ago = write(fleet, old, "analyze", tags=TAGS)
    write(fleet, upload(fleet, b"two"), "analyze", tags=TAGS)
    newer = fleet.record("a.jpg")

    with pytest.raises(Superseded):
        write(fleet, old, "caption", over=read_long_ago, caption=CAPTION)
    assert fleet.record("a.jpg") == newer


def test_a_writer_that_lost_its_lease_does_not_mix_into_a_record_of_the_same_version(fleet):
    source = upload(fleet, b"one")
    write(fleet, source, "analyze", tags=Tags(model="newer words", items=[]))
    with pytest.raises(Superseded):
        write(fleet, source, "analyze", ours=False, tags=TAGS)
    assert fleet.record("a.jpg")["tags"]["model"] == "newer words"


def test_a_failure_stands_beside_what_succeeded_until_its_own_stage_succeeds(fleet):
    source = upload(fleet, b"one")
    write(fleet, source, "caption", error=Failure(stage="caption", code="crashed", message="No."))
    write(fleet, source, "analyze", tags=TAGS)
    assert {"tags", "error"} <= fleet.record("a.jpg").keys()
    write(fleet, source, "caption", caption=CAPTION)
    assert "error" not in fleet.record("a.jpg")


def test_fields_that_this_release_does_not_know_survive_a_merge(fleet):
    source = upload(fleet, b"one")
    store(fleet, {"format": 1, "source": source.model_dump() | {"owner": "x"}, "faces": 2})
    write(fleet, source, "analyze", tags=TAGS)
    record = fleet.record("a.jpg")
    assert (record["faces"], record["source"]["owner"]) == (2, "x")


def test_a_config_that_is_restored_from_a_backup_is_obeyed(fleet):
    app, name = fleet.app, f"config/{fleet.images}.json"
    app.configure()
    _, backup = app.results.read(name)
    app.configure(lambda config: config.with_intake(paused=True))
    fleet.s3.put_object(Bucket=fleet.results, Key=name, Body=backup)
    app.configure()
    assert app.ledger.config().intake.paused is False


def test_a_record_of_a_newer_format_is_left_alone(fleet):
    store(fleet, {"format": 2})
    with pytest.raises(Unavailable, match="newer Pixmill"):
        write(fleet, upload(fleet, b"one"), "analyze", tags=TAGS)
    assert fleet.record("a.jpg") == {"format": 2}
