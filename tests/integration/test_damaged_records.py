"""A damaged record is written again, and harms no other."""

import json

import pytest

from harness.audit import audit, audit_index
from harness.collection import fill, indexed
from harness.damage import SPOILERS, empty, spoiled
from harness.pictures import picture
from harness.rig import eventually
from pixmill.index.rows import rows_of
from pixmill.index.store import Index
from pixmill.index.writer import append
from pixmill.results.records import Record, Stored

IMAGES = {f"{seed:02}.jpg": picture(seed) for seed in range(len(SPOILERS) + 3)}


def store(fleet, key, body):
    fleet.s3.put_object(Bucket=fleet.results, Key=fleet.app.records.name_of(key), Body=body)


def exported(fleet):
    result = fleet.cli("export")
    assert result.returncode == 0, result.stderr
    return {row["key"]: row["vector"] for row in map(json.loads, result.stdout.splitlines())}


def test_each_kind_of_damage_is_noticed_when_read_and_the_record_is_written_again(fleet, tmp_path):
    fill(fleet, IMAGES)
    for key, kind in zip(IMAGES, SPOILERS, strict=False):
        store(fleet, key, spoiled(fleet.record(key), kind))
        assert fleet.app.records.read(key).is_damaged, kind
    # A record that was copied along with its renamed image.
    store(fleet, "renamed.jpg", json.dumps(fleet.record("14.jpg")))
    fleet.put("renamed.jpg", IMAGES["14.jpg"])

    (words := tmp_path / "words.txt").write_text("cat\ndog\n")
    fleet.dispatcher(words=words)
    indexed(fleet, done=len(IMAGES) + 1)
    assert audit(fleet) + audit_index(fleet) == []
    assert len(fleet.decoded()) == len(IMAGES) + len(SPOILERS) + 1
    assert (
        f"{fleet.app.records.name_of('05.jpg')!r} is damaged" in fleet.processes[1].log.read_text()
    )


@pytest.mark.full
def test_a_short_vector_costs_a_rebuilt_index_no_other_and_a_narrow_column_is_repaired(fleet):
    worker = fill(fleet, IMAGES)
    before = exported(fleet)
    worker.terminate()
    short = spoiled(fleet.record("00.jpg"), "a short vector")
    store(fleet, "00.jpg", short)
    assert fleet.json("reindex") == {"images": len(IMAGES) - 1}
    assert exported(fleet) == {key: before[key] for key in IMAGES if key != "00.jpg"}

    index = Index(fleet.app)
    narrow = rows_of([Stored(record=Record.model_validate_json(short), etag="1")])
    append(table := index.create(), narrow)
    index.publish(table)
    fleet.worker("analyze,index")
    indexed(fleet, done=len(IMAGES))
    assert exported(fleet) == before


@pytest.mark.full
def test_an_error_that_ends_a_whole_batch_fails_only_the_image_that_causes_it(fleet):
    fleet.dispatcher()
    fleet.worker(KEY_THAT_ENDS_ITS_BATCH="03.jpg", attempts=1)
    for key, data in IMAGES.items():
        fleet.put(key, data)
    fleet.wait_for_counts(done=len(IMAGES) - 1, failed=1)
    assert fleet.app.ledger.failures()["03.jpg"].code == "crashed"
    assert "'03.jpg' of batch" in fleet.processes[1].log.read_text()


@pytest.mark.full
def test_an_export_that_is_known_to_be_incomplete_leaves_the_last_one_alone(fleet, tmp_path):
    worker = fill(fleet, IMAGES)
    fleet.json("export", out := tmp_path / "all.jsonl")
    good = out.read_text()
    worker.terminate()
    empty(fleet, fleet.results, "records/")
    empty(fleet, fleet.results, "index/")

    for words in ("index is incomplete", "still pending"):
        result = fleet.cli("export", out)
        assert (result.returncode, words in result.stderr, out.read_text()) == (1, True, good)
        eventually(lambda: fleet.status().pending == len(IMAGES))


@pytest.mark.full
def test_a_reprocess_fills_in_when_the_image_was_written(fleet):
    fill(fleet, {"a.jpg": picture(1)})
    record = fleet.record("a.jpg")
    modified = record["source"].pop("modified")
    store(fleet, "a.jpg", json.dumps(record))
    fleet.json("reprocess", "a.jpg")
    eventually(lambda: fleet.record("a.jpg")["source"].get("modified") == modified)
