"""`scan --dry-run` says what a backfill takes, and the backfill then takes that."""

from collections import Counter

import pytest

from harness.pictures import picture
from pixmill.ingest.forecast import Requests, forecast
from pixmill.ingest.intake import ScanEstimate
from pixmill.stages import Stage
from pixmill.state.entries import ObjectChange, Priority

MILLION = ScanEstimate(objects=10**6, images=10**6)


def test_captions_add_their_requests_and_their_time():
    tags = forecast(MILLION, {Stage.ANALYZE: 100}, ["k" * 27])
    both = forecast(MILLION, {Stage.ANALYZE: 100, Stage.CAPTION: 10}, ["k" * 27])
    assert tags.requests == Requests(get=1_005_000, put=1_005_000, list=1000)
    assert both.requests == Requests(get=3_010_000, put=2_010_000, list=1000)
    assert (tags.hours, both.hours) == pytest.approx((2.78, 30.56), abs=0.01)
    assert tags.redis_bytes == both.redis_bytes == 250_000_000


def test_no_time_is_given_until_every_stage_has_a_rate():
    rates = {Stage.ANALYZE: 100, Stage.CAPTION: None}
    assert forecast(MILLION, rates, ["a.jpg"]).hours is None
    assert forecast(ScanEstimate(), rates, []).hours == 0


@pytest.mark.parametrize("key_bytes", [27, 150])
def test_the_ledger_takes_the_memory_that_was_forecast(fleet, key_bytes):
    app, config = fleet.app, fleet.app.configure()
    keys = [f"{number}.jpg".rjust(key_bytes, "x") for number in range(8000)]
    for start in range(0, len(keys), 1000):
        page = [ObjectChange(key=key, etag="e" * 32) for key in keys[start : start + 1000]]
        app.ledger.admit(page, config, Priority.BACKFILL)
    used = sum(app.redis.memory_usage(name, samples=0) for name in app.redis.scan_iter())
    expected = forecast(ScanEstimate(images=len(keys)), {}, keys).redis_bytes
    assert used == pytest.approx(expected, rel=0.25)


@pytest.mark.full
def test_a_backfill_makes_the_requests_that_were_forecast(
    servers, new_fleet, proxy, small_captioner
):
    with new_fleet(servers, events=False, captions=True, captioner=small_captioner) as fleet:
        for seed in range(20):
            fleet.put(f"{'first' if seed < 8 else 'rest'}/{seed}.jpg", picture(seed))
        fleet.put("rest/notes.txt", b"Not an image.")
        fleet.next_second()
        assert "not known yet" in fleet.cli("scan", "--dry-run").stdout

        fleet.dispatcher()
        fleet.worker("analyze,caption", AWS_ENDPOINT_URL=proxy.url)
        fleet.json("scan", "first/")
        fleet.wait_for_counts(done=8, unscanned=13)
        expected = fleet.json("scan", "--dry-run")
        assert expected["hours"] > 0
        proxy.requests.clear()
        fleet.json("scan")
        fleet.wait_for_counts(done=20, skipped=1)

        made = Counter(one.method.lower() for one in proxy.requests if "/rest/" in one.path)
        assert {**made, "list": 1} == expected["requests"] == {"get": 37, "put": 24, "list": 1}
