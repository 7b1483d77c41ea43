"""The dispatcher, Redis, events and storage fail. No image is lost, and none is counted twice."""

import json
import random
import time

import pytest

from harness.audit import audit
from harness.metrics import scrape, total
from harness.pictures import picture
from harness.proxy import SLOW_DOWN
from harness.rig import eventually

pytestmark = pytest.mark.full


def put_many(fleet, seeds, **options):
    for seed in seeds:
        fleet.put(f"{seed}.jpg", picture(seed, **options))


def minio_event(bucket, key, *, name="s3:ObjectCreated:Put", etag="0" * 32):
    item = {"bucket": {"name": bucket}, "object": {"key": key, "eTag": etag}}
    return json.dumps([{"Event": [{"eventName": name, "s3": item}]}])


def test_a_killed_dispatcher_loses_nothing_and_two_at_once_count_nothing_twice(fleet):
    doomed = fleet.dispatcher()
    fleet.worker(processes=2)
    put_many(fleet, range(40))
    doomed.kill()
    put_many(fleet, range(40, 80))
    pair = [fleet.dispatcher(), fleet.dispatcher()]
    put_many(fleet, range(80, 120))
    fleet.wait_for_counts(done=120)

    assert audit(fleet) == []
    assert len(fleet.decoded()) == 120
    assert fleet.outcomes() == {"done": 120}
    addresses = [one.address() for one in pair]
    counts = lambda: sorted(total(scrape(one), "pixmill_images_total") for one in addresses)  # noqa: E731
    eventually(lambda: counts() == [0, 120])


def test_work_goes_on_after_redis_is_killed_and_uploads_meanwhile_are_found(breakable):
    fleet = breakable
    fleet.dispatcher()
    fleet.worker()
    put_many(fleet, range(40), mark="sleep:0.2")
    eventually(lambda: fleet.status().done > 2)

    fleet.servers.kill("redis")
    put_many(fleet, range(40, 45))
    fleet.servers.start("redis")
    fleet.wait_for_counts(done=45)
    put_many(fleet, [45])
    fleet.wait_for_counts(done=46)

    assert audit(fleet) == []


def test_a_worker_whose_batch_ends_while_redis_is_away_takes_the_next_one(breakable):
    fleet = breakable
    fleet.dispatcher()
    worker = fleet.worker()
    put_many(fleet, [0], mark="gate:open")
    eventually(fleet.decoded)

    fleet.servers.kill("redis")
    (fleet.folder / "open").touch()
    eventually(lambda: "WARNING Cannot reach Redis" in worker.log.read_text())
    # Time for Celery to acknowledge the message, of which there is no sign if it goes well.
    time.sleep(1)
    fleet.servers.start("redis")

    put_many(fleet, [1])
    fleet.wait_for_counts(done=2, seconds=30)


def test_a_wiped_redis_is_rebuilt_from_the_buckets_and_no_finished_image_is_processed_again(
    breakable, small_captioner
):
    fleet = breakable
    fleet.dispatcher(captions=True, captioner=small_captioner)
    fleet.worker("analyze,caption")
    put_many(fleet, range(10))
    fleet.put("bad.jpg", picture(1)[:-200])
    fleet.put("notes.txt", b"not an image")
    fleet.wait_for_counts(done=10, failed=1, skipped=1)
    decoded = fleet.decoded()

    fleet.servers.kill("redis")
    for file in fleet.servers.home.data("redis").rglob("*.*"):
        file.unlink()
    fleet.delete("0.jpg")
    fleet.servers.start("redis")
    fleet.wait_for_counts(done=9, failed=1, skipped=1, seconds=30)

    assert fleet.decoded() == decoded
    assert audit(fleet, captions=True) == []
    assert fleet.json("failures")[0]["code"] == "truncated"


def test_a_pause_holds_through_a_wipe(fleet):
    fleet.dispatcher()
    fleet.worker()
    fleet.json("pause")
    put_many(fleet, range(5))

    fleet.app.redis.flushall()
    eventually(lambda: fleet.status().pending == 5 and fleet.status().workers == 1)
    eventually(lambda: fleet.app.ledger.claimable("analyze")[1] > 2)
    assert fleet.status().paused
    assert fleet.decoded() == []

    fleet.json("resume")
    fleet.wait_for_counts(done=5)


def test_a_cancel_holds_through_a_wipe_until_a_scan(fleet, small_captioner):
    fleet.dispatcher(captions=True, captioner=small_captioner)
    analyzer = fleet.worker()
    put_many(fleet, range(3))
    eventually(lambda: fleet.status().stages["caption"].waiting == 3)
    analyzer.terminate()
    put_many(fleet, range(3, 8))
    eventually(lambda: fleet.status().pending == 8)

    assert fleet.json("cancel") == {"cancelled": 8}
    fleet.worker("analyze,caption")
    fleet.wait_for_counts(unscanned=8)
    fleet.app.redis.flushall()
    fleet.wait_for_counts(unscanned=8)
    assert len(fleet.decoded()) == 3

    put_many(fleet, [8])
    fleet.wait_for_counts(done=1, unscanned=8)
    fleet.json("scan")
    fleet.wait_for_counts(done=9, unscanned=0)
    assert len(fleet.decoded()) == 2 * 9
    assert audit(fleet, captions=True) == []


def test_the_periodic_listing_makes_up_for_lost_events_and_otherwise_reads_nothing(
    servers, new_fleet, proxy
):
    with new_fleet(servers, events=False, listing_interval=0.5) as fleet:
        fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url)
        fleet.worker(AWS_ENDPOINT_URL=proxy.url)
        put_many(fleet, range(5))
        fleet.wait_for_counts(done=5)
        etag = fleet.put("0.jpg", picture(50))
        fleet.delete("1.jpg")
        eventually(lambda: fleet.record("0.jpg")["source"]["etag"] == etag)
        fleet.wait_for_counts(done=4)
        assert audit(fleet) == []

        fleet.list_now()
        fleet.wait_for_counts(done=4)
        proxy.requests.clear()
        fleet.list_now()
        fleet.list_now()
        assert [one for one in proxy.requests if ".jpg" in one.path] == []


def test_repeated_reordered_and_malformed_events_change_no_record(fleet):
    dispatcher = fleet.dispatcher()
    fleet.worker()
    old = fleet.put("a.jpg", picture(1))
    new = fleet.put("a.jpg", picture(2))
    fleet.wait_for_counts(done=1)
    decoded, record = fleet.decoded(), fleet.record("a.jpg")

    fleet.app.redis.rpush(
        fleet.app.settings.events_key,
        minio_event(fleet.images, "a.jpg", etag=new),
        b"\xff\xfe not even text",
        minio_event(fleet.images, "a.jpg", name="s3:ObjectRemoved:Delete"),
        '[{"Event": [{"eventName": 7}]}]',
        minio_event(fleet.images, "never-was.jpg"),
        minio_event(fleet.images, "a%2F..%2F..%2Fb.jpg"),
        minio_event("another-bucket", "b.jpg"),
        minio_event(fleet.images, "a.jpg", etag=old),
    )
    fleet.list_now()
    fleet.wait_for_counts(done=1)

    assert (fleet.decoded(), fleet.record("a.jpg")) == (decoded, record)
    assert "deleted" not in fleet.outcomes()
    assert dispatcher.log.read_text().count("malformed event") == 2
    assert audit(fleet) == []


def test_an_outage_of_storage_uses_up_no_attempts(breakable):
    fleet = breakable
    fleet.set(attempts=1)
    fleet.dispatcher()
    put_many(fleet, range(8))
    eventually(lambda: fleet.status().pending == 8)
    fleet.app.configure(lambda config: config.with_intake(paused=True))
    worker = fleet.worker()
    fleet.app.configure(lambda config: config.with_intake(paused=False, rate=1))

    fleet.servers.kill("minio")
    eventually(lambda: worker.log.read_text().count("is postponed") >= 4)
    fleet.servers.start("minio")
    fleet.json("limit", "off")
    fleet.wait_for_counts(done=8)

    assert audit(fleet) == []


def test_storage_that_is_slow_or_answers_503_is_waited_out(fleet, proxy):
    fleet.set(attempts=1)
    fleet.dispatcher()
    worker = fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    chance = random.Random(0)
    proxy.meddle = lambda _: SLOW_DOWN if chance.random() < 0.85 else time.sleep(0.2)
    put_many(fleet, range(12))
    eventually(lambda: worker.log.read_text().count("SlowDown") >= 5)

    # One object that storage keeps failing on holds up no other.
    proxy.meddle = lambda request: request.path.endswith("/stuck.jpg") and SLOW_DOWN
    fleet.put("stuck.jpg", picture(100))
    put_many(fleet, range(12, 20))
    eventually(lambda: fleet.status().done == 20)
    assert (fleet.status().pending, fleet.status().failed) == (1, 0)

    proxy.meddle = lambda _: None
    fleet.wait_for_counts(done=21)
    assert audit(fleet) == []


def test_objects_that_storage_always_fails_for_starve_no_backfill(servers, new_fleet, proxy):
    with new_fleet(servers, events=False) as fleet:
        for number in range(8):
            fleet.put(f"!stuck-{number}.jpg", picture(number))
        put_many(fleet, range(10))
        proxy.meddle = lambda request: "stuck" in request.path and SLOW_DOWN
        fleet.dispatcher()
        fleet.json("scan")
        fleet.worker(AWS_ENDPOINT_URL=proxy.url)

        eventually(lambda: fleet.status().done == 10, seconds=120)
        assert (fleet.status().pending, fleet.status().failed) == (8, 0)


def test_the_dispatcher_carries_out_a_cancel_that_never_reached_redis(fleet):
    fleet.dispatcher()
    put_many(fleet, range(5))
    eventually(lambda: fleet.status().pending == 5)
    fleet.next_second()

    since = fleet.app.images.now()
    fleet.app.configs.change(lambda old: old.with_intake(since=since), first=None)

    fleet.wait_for_counts(unscanned=5)
