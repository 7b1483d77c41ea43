"""What an orchestrator sees: `/live`, `/ready`, `/backlog` and the logs."""

import json
import signal

import pytest

from harness.collection import indexed, start_web
from harness.metrics import ask, scrape, total
from harness.pictures import picture
from harness.rig import eventually
from pixmill.doctor.fleet import check_workers


def health(process):
    return tuple(ask(process.address(), path).status_code for path in ("/live", "/ready"))


@pytest.mark.full
def test_a_fleet_that_starts_on_demand_says_what_it_needs_and_logs_json(fleet):
    fleet.set(log_format="json")
    dispatcher = fleet.dispatcher()

    def index_queue():
        return ask(dispatcher.address(), "/backlog").json()

    eventually(lambda: health(dispatcher) == (200, 200))
    assert ask(dispatcher.address(), "/healthz").status_code == 404
    fleet.put("a.jpg", picture(1))
    fleet.put("bad\n.jpg", b"not a picture")
    eventually(lambda: index_queue() == {"analyze": 2, "caption": 0, "index": 1}, what=index_queue)
    fleet.json("pause")
    assert index_queue()["analyze"] == 0
    fleet.json("resume")

    worker = fleet.worker("analyze,index")
    indexed(fleet, done=1, failed=1)
    # The index's worker stays until it has purged and pruned.
    eventually(lambda: index_queue() == {"analyze": 0, "caption": 0, "index": 1}, what=index_queue)
    eventually(lambda: health(worker) == (200, 200))

    lines = [
        json.loads(line) for one in fleet.processes for line in one.log.read_text().splitlines()
    ]
    (failure,) = [line for line in lines if "code" in line]
    assert (failure["key"], failure["code"]) == ("bad\n.jpg", "not_an_image")
    assert failure["batch"] in failure["message"]
    refusal = json.loads(fleet.cli("dispatcher", results_bucket="nowhere").stderr)
    assert (refusal["level"], "no bucket" in refusal["message"]) == ("critical", True)


@pytest.mark.full
def test_a_worker_that_stops_consuming_is_not_live_and_restarts_its_pool(fleet):
    fleet.dispatcher()
    worker = fleet.worker(stall_seconds=4, grace_seconds=1)
    eventually(lambda: health(worker) == (200, 200))
    # Its processes keep reporting to Redis, so the fleet considers it alive.
    (consumer,) = worker.family()[0].children()
    consumer.send_signal(signal.SIGSTOP)
    fleet.put("a.jpg", picture(1))

    eventually(lambda: health(worker) == (503, 503))
    assert fleet.status().stages["analyze"].processes == 1
    parts = fleet.app.ledger, fleet.app.workers, fleet.app.index_queue
    eventually(lambda: "has stopped taking work" in str(list(check_workers(*parts))))
    fleet.wait_for_counts(done=1)
    eventually(lambda: health(worker) == (200, 200))
    assert not consumer.is_running()


@pytest.mark.full
def test_loading_a_model_or_a_long_batch_is_no_reason_for_a_restart(fleet):
    fleet.dispatcher()
    gate = fleet.folder / "loaded"
    worker = fleet.worker(wait=False, stall_seconds=3, LOADING_GATE=gate)
    fleet.put("slow.jpg", picture(1, mark="sleep:8"))
    fleet.put("waiting.jpg", picture(2))
    seen = []

    def note(until):
        eventually(lambda: seen.append(health(worker)) or until())

    eventually(fleet.app.workers.alive)
    note(lambda: fleet.app.ledger.claimable("analyze")[1] > 12)
    assert set(seen) == {(200, 503)}
    gate.touch()
    note(lambda: fleet.status().done == 2)
    assert {live for live, _ in seen} == {200}
    assert seen[-1] == (200, 200)


@pytest.mark.full
def test_without_redis_everything_is_live_and_only_the_web_page_is_ready(breakable):
    fleet = breakable
    pair = fleet.dispatcher(), fleet.worker(stall_seconds=3)
    start_web(fleet, web_token="a-token-that-probes-lack")
    web = fleet.processes[-1]
    eventually(lambda: {health(one) for one in (*pair, web)} == {(200, 200)})

    fleet.servers.kill("redis")
    eventually(lambda: {health(one) for one in pair} == {(200, 503)})
    assert health(web) == (200, 200)
    assert [(one.name, one.value) for one in scrape(pair[0].address())] == [("pixmill_redis_up", 0)]
    assert ask(pair[0].address(), "/backlog").status_code == 503
    fleet.servers.start("redis")
    eventually(lambda: {health(one) for one in pair} == {(200, 200)})

    # A full Redis replies, but refuses writes.
    for most, is_up in ((0, 1), (1000, 0), (0, 1)):
        fleet.app.redis.config_set("maxmemory", most)
        eventually(lambda: total(scrape(pair[0].address()), "pixmill_redis_up") == is_up)  # noqa: B023


def test_only_what_a_routine_listing_finds_counts_as_missed_by_events(fleet):
    fleet.put("older.jpg", picture(0))
    fleet.app.redis.flushall()
    address = fleet.dispatcher(listing_interval=0.5).address()

    def counts():
        samples = scrape(address)
        return [total(samples, f"pixmill_{name}_total") for name in ("events", "missed_events")]

    fleet.json("scan")
    fleet.list_now()
    assert (fleet.status().pending, counts()) == (1, [0, 0])
    fleet.put("told.jpg", picture(1))
    eventually(lambda: counts()[0] == 1, what=counts)
    missed = counts()[1]  # a listing may have been quicker than the event
    fleet.s3.put_bucket_notification_configuration(
        Bucket=fleet.images, NotificationConfiguration={}
    )
    fleet.put("untold.jpg", picture(2))
    eventually(lambda: counts() == [1, missed + 1], what=counts)
    assert total(scrape(address), "pixmill_listings_without_events") >= 1
    fleet.app.ledger.tally_events(1)
    assert total(scrape(address), "pixmill_listings_without_events") == 0
