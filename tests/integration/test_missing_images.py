"""Images vanish by accident, buckets are restored, and keys are excluded."""

import httpx
import pytest

from harness.audit import audit, audit_index
from harness.collection import EVERYTHING, fill, indexed, keys, start_web
from harness.damage import back_up, empty, no_events, restore
from harness.metrics import scrape, total
from harness.pictures import picture
from harness.rig import eventually, run_pixmill
from pixmill.search.searcher import Searcher
from pixmill.state.entries import ObjectChange, Priority

pytestmark = pytest.mark.full

NO_KEEP_ALIVE = {"Connection": "close"}
IMAGES = {f"{seed}.jpg": picture(seed) for seed in range(30)}


def found(fleet):
    return set(keys(Searcher(fleet.app).browse(*EVERYTHING)))


def lose(fleet, names):
    with no_events(fleet):
        for key in names:
            fleet.delete(key)
    fleet.list_now()


def test_many_deletions_that_only_a_listing_found_are_held_back_until_a_prune(fleet):
    fill(fleet, IMAGES)
    names = list(IMAGES)
    lose(fleet, names[:2])
    indexed(fleet, done=28, missing=0)
    assert fleet.record(names[0]) is None

    lose(fleet, names[2:24])
    indexed(fleet, done=6, missing=22)
    assert found(fleet) == set(names[24:])
    assert all(fleet.record(key)["missing"] and fleet.record(key)["tags"] for key in names[2:24])
    assert "pixmill prune" in fleet.cli("status").stdout
    assert "pixmill prune" in fleet.cli("doctor").stdout
    assert total(scrape(fleet.processes[0].address()), "pixmill_missing_images") == 22

    # Most come back. The rest are now few, and stay held back through a wipe and a rebuild.
    for key in names[2:20]:
        fleet.put(key, IMAGES[key])
    indexed(fleet, done=24, missing=4)
    fleet.app.redis.flushall()
    indexed(fleet, done=24, missing=4)
    fleet.list_now()
    assert fleet.json("reindex") == {"images": 24}
    indexed(fleet, done=24, missing=4)
    assert found(fleet) == set(names[2:20] + names[24:])
    assert len(fleet.decoded()) == 30

    assert run_pixmill(fleet.variables, "prune", stdin="n\n").returncode == 1
    assert fleet.status().missing == 4
    with no_events(fleet):
        fleet.put(names[20], IMAGES[names[20]])
    assert fleet.json("prune", "--yes") == {"images": 4}
    indexed(fleet, done=25, missing=0)
    assert audit(fleet) + audit_index(fleet) == []
    assert len(fleet.decoded()) == 30


def test_many_deletions_that_events_tell_of_are_carried_out_though_work_is_cancelled(fleet):
    fill(fleet, IMAGES)
    fleet.json("pause")
    empty(fleet, fleet.images)
    eventually(lambda: fleet.status().pending == 30)
    fleet.list_now()
    late = [ObjectChange(key=key, etag="0" * 32) for key in IMAGES]
    fleet.app.ledger.admit(late, fleet.app.config(), Priority.LIVE)
    fleet.json("cancel")
    fleet.json("resume")
    indexed(fleet, missing=0)
    assert fleet.listing(fleet.results, "records/") == {}


def test_other_work_that_meets_vanished_images_costs_no_record_and_no_export(fleet, tmp_path):
    fill(fleet, IMAGES)
    fleet.json("export", out := tmp_path / "all.jsonl")
    with no_events(fleet):
        empty(fleet, fleet.images)
    fleet.json("reprocess", "--all")
    fleet.wait_for_counts(missing=30)
    fleet.list_now()
    indexed(fleet, missing=30)
    assert (found(fleet), len(fleet.listing(fleet.results, "records/"))) == (set(), 30)
    assert "30 images missing" in fleet.cli("export", out).stderr
    assert len(out.read_text().splitlines()) == 30


@pytest.mark.parametrize("first", ["results", "images"])
def test_a_backup_is_restored_in_either_order_with_no_model_run(fleet, first):
    """Though the dispatcher runs meanwhile, on empty buckets and an empty Redis."""
    worker = fill(fleet, IMAGES | {"a.json/hashed.jpg": picture(50)})
    before = Searcher(fleet.app).by_text("a cat", *EVERYTHING, weak=True)
    images, results = back_up(fleet, fleet.images), back_up(fleet, fleet.results)
    worker.terminate()
    fleet.processes[0].terminate()
    empty(fleet, fleet.images)
    empty(fleet, fleet.results)
    fleet.app.redis.flushall()
    fleet.dispatcher()

    def restore_images():
        restore(fleet, fleet.images, images)
        # A copy in several parts has the same bytes under another ETag.
        upload = fleet.s3.create_multipart_upload(Bucket=fleet.images, Key="0.jpg")["UploadId"]
        where = {"Bucket": fleet.images, "Key": "0.jpg", "UploadId": upload}
        etag = fleet.s3.upload_part(**where, PartNumber=1, Body=images["0.jpg"])["ETag"]
        parts = {"Parts": [{"ETag": etag, "PartNumber": 1}]}
        fleet.s3.complete_multipart_upload(**where, MultipartUpload=parts)

    if first == "results":
        fleet.worker("analyze,index")
        fleet.wait_for_counts()
        first_few = [name for name in results if name.startswith("records/")][:5]
        restore(fleet, fleet.results, {name: results.pop(name) for name in first_few})
        fleet.list_now()
        fleet.wait_for_counts(missing=5)
        restore(fleet, fleet.results, results)
        fleet.list_now()
        indexed(fleet, missing=31)
        assert found(fleet) == set()
        restore_images()
    else:
        restore_images()
        eventually(lambda: fleet.status().pending == 31)
        restore(fleet, fleet.results, results)
        fleet.processes[-1].terminate()
        fleet.dispatcher()
        fleet.worker("analyze,index")
    indexed(fleet, done=31, missing=0)

    after = Searcher(fleet.app).by_text("a cat", *EVERYTHING, weak=True)
    assert [(hit.key, hit.score) for hit in after.hits] == [(h.key, h.score) for h in before.hits]
    assert len(fleet.decoded()) == 31
    assert audit(fleet) + audit_index(fleet) == []


def test_an_excluded_key_is_never_listed_exported_or_served_and_its_thumbnails_go(fleet):
    private = {f"private/{seed}.jpg": picture(seed) for seed in (1, 2, 3)}
    images = private | {"a.jpg": picture(1), "private/bad.jpg": b"no image"}
    worker = fill(fleet, images, done=4, failed=1)
    web = httpx.Client(
        base_url=f"{start_web(fleet)}/api", trust_env=False, timeout=60, headers=NO_KEEP_ALIVE
    )
    for key in private:
        web.get("thumbnail", params={"key": key}).raise_for_status()

    # With no worker, so that nothing has been removed yet.
    worker.terminate()
    fleet.dispatcher(exclude="private/")
    fleet.put("private/1.jpg", picture(99))
    fleet.delete("private/2.jpg")
    # As when an old version of it is removed.
    change = ObjectChange(key="private/3.jpg", etag=None)
    fleet.app.ledger.admit([change], fleet.app.config(), Priority.LIVE)
    fleet.list_now()
    for key in private:
        for route in ("record", "thumbnail", "original"):
            assert web.get(route, params={"key": key}).status_code == 404
        assert web.get("images", params={"like": key}).status_code == 404
    for route in (
        "images",
        "images?q=cat&weak=true",
        "images?like=a.jpg",
        "duplicates",
        "facets",
        "facets?q=cat&weak=true",
        "failures",
    ):
        assert "private" not in web.get(route).raise_for_status().text
    for command in ("search --weak cat", "search --prefix private", "export", "duplicates"):
        result = fleet.cli(*command.split())
        assert (result.returncode, "private" in result.stdout) == (0, False)
    assert "leaves out" in fleet.cli("show", "private/3.jpg").stderr

    fleet.worker("analyze,index")
    indexed(fleet, done=1)
    assert fleet.listing(fleet.results, "thumbnails/") == {}
    assert fleet.json("reindex") == {"images": 1}
    assert fleet.record("private/2.jpg") is None

    fleet.app.configure(lambda config: config.with_intake(exclude=["private/1", "private/bad"]))
    indexed(fleet, done=2)
    assert (found(fleet), len(fleet.decoded())) == ({"a.jpg", "private/3.jpg"}, 4)
    assert fleet.json("prune", "--excluded", "--yes") == {"images": 2}
    indexed(fleet, done=2)
    assert len(fleet.listing(fleet.results, "records/")) == 2
