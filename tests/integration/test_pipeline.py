"""From an upload to a record, through real MinIO, Redis and Celery."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from harness.audit import audit
from harness.metrics import scrape, total
from harness.pictures import picture, sha256
from harness.rig import eventually
from pixmill.index.rebuilding import catch_up
from pixmill.results.vectors import decode_vector


def test_an_upload_by_any_client_becomes_a_whole_record(fleet, small_captioner):
    fleet.dispatcher(captions=True, captioner=small_captioner)
    fleet.worker("analyze,caption")
    exif = Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8769)[0x9003] = "2014:07:12 18:03:11"
    exif.get_ifd(0x8825)[1] = "N"
    file = io.BytesIO()
    Image.new("RGB", (80, 60), "teal").save(file, "JPEG", exif=exif)

    etag = fleet.put("trip/beach.jpg", file.getvalue())
    fleet.wait_for_counts(done=1)

    assert list(fleet.listing(fleet.results, "records/")) == [
        f"records/{fleet.images}/trip/beach.jpg.json"
    ]
    record = fleet.record("trip/beach.jpg")
    assert list(record) == [
        "format",
        "source",
        "image",
        "fingerprint",
        "embeddings",
        "tags",
        "caption",
    ]
    assert record["format"] == 1
    written = fleet.s3.head_object(Bucket=fleet.images, Key="trip/beach.jpg")
    assert record["source"] == {
        "bucket": fleet.images,
        "key": "trip/beach.jpg",
        "etag": etag,
        "bytes": len(file.getvalue()),
        "sha256": sha256(file.getvalue()),
        "modified": f"{written['LastModified']:%Y-%m-%dT%H:%M:%SZ}",
    }
    image = dict(record["image"])
    assert 0 <= image.pop("sharpness") <= 1
    assert isinstance(image.pop("blank"), bool)
    assert image == {
        "format": "JPEG",
        "width": 60,
        "height": 80,
        "taken_at": "2014-07-12T18:03:11",
    }
    (embedding,) = record["embeddings"]
    assert np.linalg.norm(decode_vector(embedding["vector"])) == pytest.approx(1, abs=1e-3)
    assert embedding["model"].startswith("small-siglip@")
    assert record["tags"]["model"].startswith(embedding["model"])
    assert record["caption"]["model"].startswith("small-smolvlm@")
    assert fleet.json("show", f"s3://{fleet.images}/trip/beach.jpg") == record
    assert fleet.outcomes("analyze") == fleet.outcomes("caption") == {"done": 1}


def test_two_workers_on_one_host_share_a_backlog_in_batches_and_their_metrics_add_up(fleet):
    fleet.dispatcher()
    fleet.worker(processes=2)
    fleet.worker()
    eventually(lambda: fleet.status().stages["analyze"].processes == 3)
    fleet.json("pause")
    images = [picture(seed, mark="sleep:0.02") for seed in range(150)]
    for seed, image in enumerate(images):
        fleet.put(f"{seed}.jpg", image)
    fleet.json("resume")
    fleet.wait_for_counts(done=150)

    assert audit(fleet) == []
    assert sorted(fleet.decoded()) == sorted(map(sha256, images))
    scrapes = [
        scrape(address) for address in {process.metrics for process in fleet.app.workers.alive()}
    ]
    assert [total(one, "pixmill_batch_size_sum") > 0 for one in scrapes] == [True, True]
    samples = scrapes[0] + scrapes[1]
    assert total(samples, "pixmill_batch_size_count") < 75
    assert total(samples, "pixmill_read_bytes_total") == sum(map(len, images))
    for step in ("fetch", "decode", "infer", "write"):
        assert total(samples, "pixmill_step_seconds_count", step=step) == 150


def test_a_bad_image_fails_alone_and_says_why(fleet):
    fleet.dispatcher(max_pixels=10_000)
    bad = {
        "text.jpg": (b"These are not the pixels you are looking for.", "not_an_image"),
        "empty.png": (b"", "not_an_image"),
        "cut.jpg": (picture(1, size=(96, 96))[:-400], "truncated"),
        "wide.png": (picture(2, format="PNG", size=(200, 200)), "too_many_pixels"),
        "heavy.jpg": (picture(3) + bytes(200_000), "too_many_bytes"),
        "sensor.cr2": (b"II*\0\x10\0\0\0CR\x02\0" + bytes(100), "unsupported_format"),
    }
    for seed, (key, (body, _)) in enumerate(bad.items()):
        fleet.put(f"good-{seed}.jpg", picture(seed))
        fleet.put(key, body)
    fleet.worker(max_pixels=10_000, max_bytes=100_000)
    fleet.wait_for_counts(done=6, failed=6)

    for key, (_, code) in bad.items():
        record = fleet.record(key)
        assert (record["error"]["stage"], record["error"]["code"]) == ("analyze", code)
        assert "tags" not in record
    assert "PIXMILL_MAX_BYTES" in fleet.record("heavy.jpg")["error"]["message"]
    assert "PIXMILL_MAX_PIXELS" in fleet.record("wide.png")["error"]["message"]
    groups = fleet.json("failures")
    assert (groups[0]["code"], groups[0]["count"], len(groups)) == ("not_an_image", 2, 5)
    assert "cut.jpg" in fleet.cli("failures").stdout


@pytest.mark.full
def test_retry_fixes_what_a_raised_limit_allows_and_reprocess_runs_the_model_again(fleet):
    fleet.dispatcher()
    strict = fleet.worker(max_pixels=10_000)
    fleet.put("a/wide.png", picture(1, format="PNG", size=(200, 200)))
    fleet.put("a/text.jpg", b"words")
    fleet.put("b/good.jpg", picture(2))
    fleet.wait_for_counts(done=1, failed=2)
    strict.terminate()
    fleet.worker()

    assert fleet.json("retry", "--code", "too_many_pixels") == {"queued": 1}
    fleet.wait_for_counts(done=2, failed=1)
    assert "error" not in fleet.record("a/wide.png")
    assert fleet.json("status", "--prefix", "b/")["done"] == 1

    before = fleet.record("b/good.jpg")
    for count, choice in enumerate([["b/good.jpg"], ["--prefix", "b/"]], start=2):
        assert fleet.json("reprocess", *choice) == {"queued": 1}
        fleet.wait_for_counts(done=2, failed=1)
        assert fleet.decoded().count(sha256(picture(2))) == count
    assert fleet.record("b/good.jpg") == before


@pytest.mark.full
def test_an_image_costs_the_requests_that_the_sizing_guide_says(fleet, proxy, small_captioner):
    fleet.dispatcher(captions=True, captioner=small_captioner)
    fleet.list_now()
    catch_up(fleet.app)
    fleet.put("a.jpg", picture(1))
    costs = {}
    for queue, is_through in {
        "analyze": lambda: fleet.outcomes("analyze"),
        "caption": lambda: fleet.outcomes("caption"),
        "index": lambda: fleet.app.index_queue.is_through(fleet.app.index_queue.now_ms()),
    }.items():
        proxy.requests.clear()
        fleet.worker(queue, AWS_ENDPOINT_URL=proxy.url)
        eventually(is_through)
        costs[queue] = [one.method for one in proxy.requests if "a.jpg" in one.path]
    assert costs == {"analyze": ["GET", "PUT"], "caption": ["GET", "GET", "PUT"], "index": []}


def test_an_image_that_is_wrongly_taken_for_new_keeps_what_its_record_has(fleet):
    fleet.dispatcher()
    fleet.worker()
    fleet.list_now()
    fleet.put("a.jpg", picture(1))
    fleet.wait_for_counts(done=1)
    record = fleet.record("a.jpg") | {"caption": {"model": "theirs", "text": "A cat."}}
    record["source"]["key"] = "b.jpg"
    name = f"records/{fleet.images}/b.jpg.json"
    fleet.s3.put_object(Bucket=fleet.results, Key=name, Body=json.dumps(record))

    fleet.put("b.jpg", picture(1))
    fleet.wait_for_counts(done=2)
    assert (fleet.record("b.jpg"), len(fleet.decoded())) == (record, 2)


def test_finished_work_is_never_done_again(fleet):
    fleet.dispatcher()
    fleet.worker()
    for seed in range(5):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=5)
    records = fleet.listing(fleet.results, "records/")

    fleet.put("0.jpg", picture(0))
    tagging = {"TagSet": [{"Key": "seen", "Value": "yes"}]}
    fleet.s3.put_object_tagging(Bucket=fleet.images, Key="1.jpg", Tagging=tagging)
    assert fleet.json("scan") == {"objects": 5, "admitted": 0}
    fleet.wait_for_counts(done=5)

    assert len(fleet.decoded()) == 5
    assert fleet.outcomes() == {"done": 5}
    assert fleet.listing(fleet.results, "records/") == records


def test_new_words_reach_a_running_worker_and_read_no_image(fleet, tmp_path):
    first = fleet.dispatcher()
    fleet.worker()
    for seed in range(5):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=5)
    before = fleet.record("0.jpg")

    (tmp_path / "words.txt").write_text("cat\ndog\n")
    first.terminate()
    second = fleet.dispatcher(words=tmp_path / "words.txt")
    fleet.wait_for_counts(done=5)
    after = fleet.record("0.jpg")
    assert after["tags"]["model"] != before["tags"]["model"]
    assert after | {"tags": None} == before | {"tags": None}
    assert len(fleet.decoded()) == 5

    second.terminate()
    fleet.dispatcher()
    assert fleet.app.configs.read().models.words == ["cat", "dog"]


@pytest.mark.full
def test_a_caption_under_way_and_a_backlog_behind_it_hold_up_no_upload(fleet, small_captioner):
    fleet.dispatcher(captions=True, captioner=small_captioner)
    analyzer = fleet.worker()
    (fleet.folder / "open").touch()
    for seed in range(6):
        fleet.put(f"old-{seed}.jpg", picture(seed, mark="gate:open"))
    eventually(lambda: fleet.status().stages["caption"].waiting == 6)
    analyzer.terminate()
    (fleet.folder / "open").unlink()
    fleet.worker("analyze,caption")
    eventually(lambda: len(fleet.decoded()) > 6)

    fleet.put("new.jpg", picture(99))
    record = eventually(lambda: fleet.record("new.jpg"))
    assert "tags" in record
    assert "caption" not in record
    assert fleet.status().done == 0

    (fleet.folder / "open").touch()
    fleet.wait_for_counts(done=7)
    assert fleet.record("new.jpg")["tags"] == record["tags"]
    assert audit(fleet, captions=True) == []

    fleet.json("reprocess", "new.jpg", "--stage", "caption")
    fleet.wait_for_counts(done=7)
    assert (fleet.outcomes("analyze")["done"], fleet.outcomes("caption")["done"]) == (7, 8)


def test_a_damaged_or_deleted_record_is_written_again_after_the_next_listing(fleet):
    fleet.dispatcher()
    fleet.worker()
    for seed in range(3):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=3)

    fleet.s3.put_object(Bucket=fleet.results, Key=f"records/{fleet.images}/0.jpg.json", Body=b"{")
    fleet.s3.delete_object(Bucket=fleet.results, Key=f"records/{fleet.images}/1.jpg.json")
    fleet.list_now()
    fleet.wait_for_counts(done=3)

    assert audit(fleet) == []
    assert len(fleet.decoded()) == 5
