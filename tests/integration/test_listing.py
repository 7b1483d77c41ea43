"""What listings, scans and prefixes take in, and what they never delete."""

import pytest

from harness.pictures import picture
from harness.proxy import SLOW_DOWN, s3_error
from harness.rig import eventually
from pixmill.storage.keys import hashed_prefix


@pytest.mark.full
def test_connecting_a_full_bucket_starts_no_backfill_until_a_scan(servers, new_fleet):
    with new_fleet(servers, events=False, listing_interval=0.5) as fleet:
        old = {f"{year}/{n}.jpg": picture(year + n * 9) for year in (2023, 2024) for n in range(3)}
        for key, image in old.items():
            fleet.put(key, image)
        fleet.next_second()
        fleet.dispatcher()
        fleet.worker()
        fleet.put("new.jpg", picture(1))
        fleet.wait_for_counts(done=1, unscanned=6)
        assert "pixmill scan" in fleet.cli("status").stdout

        size = sum(map(len, old.values()))
        estimate = {"objects": 7, "images": 6, "bytes": size, "others": 0}
        assert fleet.json("scan", "--dry-run").items() >= estimate.items()
        assert fleet.json("scan", f"s3://{fleet.images}/2023/") == {"objects": 3, "admitted": 3}
        fleet.wait_for_counts(done=4, unscanned=3)
        fleet.app.redis.flushall()
        fleet.wait_for_counts(done=4, unscanned=3)
        assert len(fleet.decoded()) == 4


def test_a_failed_partial_or_empty_listing_deletes_nothing(fleet, proxy):
    fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url)
    fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    for seed in range(4):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=4)
    records = fleet.listing(fleet.results, "records/")

    def lists_images(request):
        return request.path.rstrip("/") == f"/{fleet.images}" and "list-type" in request.query

    proxy.meddle = lambda request: lists_images(request) and SLOW_DOWN
    fleet.app.ledger.call_for_listing()
    eventually(lambda: "Listing: Storage answers 503" in fleet.logs())

    one = (
        f"<Contents><Key>0.jpg</Key><ETag>{fleet.record('0.jpg')['source']['etag']}</ETag>"
        "<Size>1</Size><LastModified>2099-01-01T00:00:00Z</LastModified></Contents>"
    )
    for contents in (one, ""):
        page = f"<ListBucketResult>{contents}</ListBucketResult>".encode()
        proxy.meddle = lambda request, page=page: lists_images(request) and (200, page)
        fleet.list_now()
        fleet.wait_for_counts(done=4)

    assert fleet.outcomes()["unchanged"] >= 3 + 4
    assert fleet.listing(fleet.results, "records/") == records


@pytest.mark.full
def test_a_vanished_image_bucket_deletes_no_record(fleet, proxy):
    fleet.dispatcher()
    worker = fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    fleet.put("a.jpg", picture(1))
    fleet.wait_for_counts(done=1)

    gone = s3_error(404, "NoSuchBucket", "The specified bucket does not exist")
    proxy.meddle = lambda request: request.path.startswith(f"/{fleet.images}") and gone
    fleet.json("reprocess", "a.jpg")
    eventually(lambda: "There is no bucket" in worker.log.read_text())

    assert "tags" in fleet.record("a.jpg")


@pytest.mark.full
def test_prefixes_choose_the_images_and_narrowing_them_deletes_nothing(fleet):
    wide = fleet.dispatcher(include="photos/, scans/", exclude="photos/private/")
    fleet.worker()
    for seed, key in enumerate(["photos/a.jpg", "scans/b.jpg", "photos/private/c.jpg", "d.jpg"]):
        fleet.put(key, picture(seed))
    assert fleet.json("scan")["objects"] == 2
    fleet.wait_for_counts(done=2)
    records = fleet.listing(fleet.results, "records/")
    assert len(records) == len(fleet.decoded()) == 2

    wide.terminate()
    fleet.dispatcher(include="photos/")
    fleet.wait_for_counts(done=1)
    fleet.app.redis.flushall()
    fleet.wait_for_counts(done=1)
    assert fleet.listing(fleet.results, "records/") == records


@pytest.mark.full
def test_widening_the_prefixes_after_a_scan_starts_no_backfill(servers, new_fleet):
    with new_fleet(servers, events=False) as fleet:
        for seed, key in enumerate(["photos/a.jpg", "photos/private/b.jpg", "c.jpg"]):
            fleet.put(key, picture(seed))
        fleet.next_second()
        narrow = fleet.dispatcher(include="photos/", exclude="photos/private/")
        fleet.worker()
        fleet.json("scan")
        fleet.wait_for_counts(done=1)

        narrow.terminate()
        fleet.dispatcher(include="[]", exclude="[]")
        fleet.wait_for_counts(done=1, unscanned=2)
        fleet.json("scan")
        fleet.wait_for_counts(done=3)


@pytest.mark.full
def test_work_that_waits_is_dropped_by_an_exclusion_or_by_turning_captions_off(
    fleet, small_captioner
):
    first = fleet.dispatcher(captions=True, captioner=small_captioner)
    worker = fleet.worker()
    fleet.put("private/uncaptioned.jpg", picture(1))
    eventually(lambda: fleet.status().stages["caption"].waiting == 1)
    worker.terminate()
    fleet.put("private/untagged.jpg", picture(2))
    eventually(lambda: fleet.status().pending == 2)

    first.terminate()
    fleet.dispatcher(exclude="private/", captions=False)
    fleet.worker()
    fleet.wait_for_counts()

    assert len(fleet.decoded()) == 1
    assert "tags" in fleet.record("private/uncaptioned.jpg")


@pytest.mark.full
def test_a_refusal_backed_only_by_a_listing_deletes_no_results(fleet, proxy):
    fleet.dispatcher()
    worker = fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    fleet.put("a.jpg", picture(1))
    fleet.wait_for_counts(done=1)

    def answer_with(listing):
        def meddle(request):
            if request.path.startswith(f"/{fleet.images}"):
                return listing if "list-type" in request.query else (403, b"")
            return None

        proxy.meddle = meddle

    answer_with(s3_error(400, "AuthorizationHeaderMalformed", "The region is wrong."))
    fleet.json("reprocess", "a.jpg")
    eventually(lambda: "is postponed" in worker.log.read_text())
    answer_with((200, b"<ListBucketResult></ListBucketResult>"))
    eventually(lambda: fleet.outcomes().get("unchanged"))

    assert "tags" in fleet.record("a.jpg")


@pytest.mark.full
def test_a_listing_goes_on_from_a_page_that_failed_and_past_an_unreadable_record(
    servers, new_fleet, proxy
):
    with new_fleet(servers, events=False) as fleet:
        for number in range(1001):
            fleet.put(f"{number}.txt", b"")
        stray = f"{hashed_prefix(fleet.images)}stray.json"
        fleet.s3.put_object(Bucket=fleet.results, Key=stray, Body=b"{}")
        fleet.next_second()
        fleet.app.configure()
        refusals = [SLOW_DOWN] * 4

        def meddle(request):
            if "continuation-token" in request.query and refusals:
                proxy.requests.clear()
                return refusals.pop()
            return request.path.endswith(stray) and SLOW_DOWN

        proxy.meddle = meddle
        fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url)
        fleet.wait_for_counts(unscanned=1001)

        after = [one.query for one in proxy.requests if one.path.strip("/") == fleet.images]
        assert "continuation-token" in after[0]
