"""Buckets as people really have them."""

import io
import sys
import time

import pytest
from boto3.s3.transfer import TransferConfig

from harness.audit import audit
from harness.metrics import scrape, total
from harness.pictures import picture, sha256
from harness.proxy import s3_error
from harness.rig import Running, eventually
from harness.users import user_without
from pixmill.dispatcher.inboxes import RedisInbox
from pixmill.local.home import Stack
from pixmill.local.servers import EVENTS_ARN, answers


def test_an_overwritten_image_is_redone_and_a_deleted_one_loses_its_record(fleet):
    fleet.dispatcher()
    fleet.worker()
    for seed, key in enumerate(["a.jpg", "b.jpg", "c.jpg", "d"]):
        fleet.put(key, picture(seed))
    fleet.wait_for_counts(done=4)

    fleet.put("a.jpg", picture(10))
    fleet.delete("b.jpg")
    fleet.put("c.jpg", b"no longer an image")
    fleet.put("d", b"nor this, and it has no such name")
    fleet.wait_for_counts(done=1, failed=1, skipped=1)

    assert fleet.record("a.jpg")["source"]["sha256"] == sha256(picture(10))
    assert audit(fleet) == []


def test_any_legal_key_gets_its_record(fleet):
    keys = [
        "with space.jpg",
        "plus+sign%20and%.jpg",
        "写真/Ünïcödé 🌅.jpg",
        "tab\tand\nnewline.jpg",
        "a&b=c?d#e<f>'\".jpg",
        "glob[*]\\.jpg",
        " ",
        "n" * 251 + ".jpg",
        ("d" * 200 + "/") * 5 + "e" * 15 + ".jpg",
        "shadow",
        "shadow.json/inner.jpg",
    ]
    assert len(keys[8].encode()) == 1024
    fleet.dispatcher()
    fleet.worker()
    for seed, key in enumerate(keys):
        fleet.put(key, picture(seed))
    fleet.wait_for_counts(done=len(keys))
    assert audit(fleet) == []
    assert fleet.json("show", keys[8])["source"]["key"] == keys[8]
    assert fleet.json("status", "--prefix", "glob[*]\\")["done"] == 1

    # With no event and no ledger, only its hashed record says that the image was there.
    fleet.processes[0].kill()
    fleet.delete(keys[8])
    fleet.app.redis.flushall()
    fleet.dispatcher()
    fleet.wait_for_counts(done=len(keys) - 1)
    assert audit(fleet) == []
    assert len(fleet.decoded()) == len(keys)


def test_what_is_not_an_image_is_skipped_and_not_downloaded(fleet):
    video = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(5_000_000)
    others = {
        "folder/": b"",
        "folder/.DS_Store": b"\0\0\0\x01Bud1" + bytes(6000),
        "folder/._photo.jpg": b"\0\x05\x16\x07" + bytes(100),
        "folder/photo.xmp": b"<x:xmpmeta/>",
        "folder/clip.mp4": video,
        "folder/empty": b"",
    }
    fleet.dispatcher()
    fleet.worker()
    for key, body in others.items():
        fleet.put(key, body)
    fleet.put("folder/an-image-all-the-same.bin", picture(1, format="PNG", size=(1, 1)))
    fleet.wait_for_counts(done=1, skipped=len(others))

    assert len(fleet.listing(fleet.results, "records/")) == 1
    (process,) = fleet.app.workers.alive()
    assert total(scrape(process.metrics), "pixmill_read_bytes_total") < 20_000

    fleet.delete("folder/")
    fleet.delete("folder/clip.mp4")
    fleet.wait_for_counts(done=1, skipped=len(others) - 2)


@pytest.mark.full
def test_a_versioned_bucket_is_followed_through_delete_markers_and_rollbacks(fleet):
    for bucket in (fleet.images, fleet.results):
        fleet.s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    fleet.dispatcher()
    fleet.worker()
    where = {"Bucket": fleet.images, "Key": "a.jpg"}

    def record_is_of(image):
        eventually(
            lambda: (fleet.record("a.jpg") or {}).get("source", {}).get("sha256") == sha256(image)
        )

    fleet.put("a.jpg", picture(1))
    second = fleet.s3.put_object(**where, Body=picture(2))["VersionId"]
    record_is_of(picture(2))
    marker = fleet.s3.delete_object(**where)["VersionId"]
    fleet.wait_for_counts()
    assert fleet.record("a.jpg") is None
    fleet.s3.delete_object(**where, VersionId=marker)
    record_is_of(picture(2))
    fleet.s3.delete_object(**where, VersionId=second)
    record_is_of(picture(1))
    fleet.wait_for_counts(done=1)


@pytest.mark.full
def test_expiring_an_old_version_admits_no_older_image(fleet):
    fleet.s3.put_bucket_versioning(
        Bucket=fleet.images, VersioningConfiguration={"Status": "Enabled"}
    )
    where = {"Bucket": fleet.images, "Key": "a.jpg"}
    first = fleet.s3.put_object(**where, Body=picture(1))["VersionId"]
    fleet.put("a.jpg", picture(2))
    fleet.next_second()
    fleet.dispatcher()
    fleet.worker()

    fleet.s3.delete_object(**where, VersionId=first)
    eventually(lambda: fleet.outcomes() == {"unchanged": 1})

    assert fleet.decoded() == []


@pytest.mark.full
def test_a_large_multipart_upload_is_done_once(fleet):
    fleet.dispatcher()
    fleet.worker()
    image = picture(1, format="BMP", size=(4000, 3000))
    parts = TransferConfig(multipart_threshold=2**23, multipart_chunksize=2**23)
    fleet.s3.upload_fileobj(io.BytesIO(image), fleet.images, "big.bmp", Config=parts)
    fleet.wait_for_counts(done=1)
    fleet.list_now()
    fleet.wait_for_counts(done=1)

    source = fleet.record("big.bmp")["source"]
    assert (source["etag"][-2:], source["sha256"]) == ("-5", sha256(image))
    assert fleet.outcomes() == {"done": 1}


@pytest.mark.full
def test_denied_access_has_its_own_code(fleet, servers, tmp_path):
    fleet.dispatcher()
    fleet.worker(**user_without(servers, "s3:GetObject", f"{fleet.images}/private/*"))

    etag = fleet.put("private/a.jpg", picture(1))
    fleet.put("public/b.jpg", picture(2))
    fleet.wait_for_counts(done=1, failed=1)

    record = fleet.record("private/a.jpg")
    assert (record["error"]["code"], record["source"]["etag"]) == ("access_denied", etag)


@pytest.mark.full
def test_archived_objects_and_unusable_kms_keys_have_their_own_codes(fleet, proxy):
    # MinIO has no archive that refuses a read, so the proxy gives AWS's answers.
    answers = {
        "cold.jpg": s3_error(
            403, "InvalidObjectState", "The operation is not valid for the object"
        ),
        "disabled.jpg": s3_error(400, "KMS.DisabledException", "The key is disabled."),
        "denied.jpg": s3_error(403, "AccessDenied", "Not authorized to perform: kms:Decrypt"),
    }
    images, answers["cold.mp4"] = list(answers), answers["cold.jpg"]
    proxy.meddle = lambda request: (
        request.method == "GET" and answers.get(request.path.split("/")[-1])
    )
    fleet.dispatcher()
    fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    for seed, key in enumerate(images):
        fleet.put(key, picture(seed))
    fleet.put("cold.mp4", b"a video")
    fleet.wait_for_counts(failed=3, skipped=1)
    codes = [fleet.record(key)["error"]["code"] for key in images]
    assert fleet.record("cold.mp4") is None
    assert codes == ["archived", "kms_key_unusable", "kms_key_unusable"]

    answers.clear()
    assert fleet.json("retry") == {"queued": 3}
    fleet.wait_for_counts(done=3, skipped=1)
    assert audit(fleet) == []


@pytest.mark.full
def test_a_rate_limit_spreads_the_work_over_time(fleet):
    fleet.dispatcher()
    fleet.worker(processes=2)
    assert fleet.json("limit", "5") == {"rate_limit": 5}
    started = time.monotonic()
    for seed in range(20):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=20)

    # A second's worth may start at once. This is a lower bound, so a slow machine passes too.
    assert time.monotonic() - started >= (20 - 5) / 5


def test_connect_keeps_the_buckets_other_notification_rules(servers, new_fleet):
    with new_fleet(servers, events=False) as fleet:
        theirs = {"QueueArn": EVENTS_ARN, "Events": ["s3:ObjectAccessed:Head"]}
        fleet.s3.put_bucket_notification_configuration(
            Bucket=fleet.images, NotificationConfiguration={"QueueConfigurations": [theirs]}
        )

        assert fleet.json("connect", EVENTS_ARN)["added"] is True
        assert fleet.json("connect", EVENTS_ARN)["added"] is False

        rules = fleet.s3.get_bucket_notification_configuration(Bucket=fleet.images)
        assert [rule["Events"] for rule in rules["QueueConfigurations"]] == [
            theirs["Events"],
            ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"],
        ]


@pytest.mark.full
def test_aws_events_arrive_through_sqs(servers, new_fleet, tmp_path):
    """moto stands in for both S3 and SQS, and sends the events itself."""
    address = Stack().with_free_ports().address("minio")
    with new_fleet(servers, events=False) as fleet:
        host, port = address.split(":")
        moto = [sys.executable, "-m", "moto.server", "-H", host, "-p", port]
        fleet.processes.append(Running(moto, fleet.variables, tmp_path / "moto.log"))
        eventually(lambda: answers(address, "/moto-api/"))
        fleet.set(AWS_ENDPOINT_URL=f"http://{address}")
        fleet.s3.close()
        fleet.s3, sqs = fleet.client(), fleet.client("sqs")
        for bucket in (fleet.images, fleet.results):
            fleet.s3.create_bucket(Bucket=bucket)
        url, other = (sqs.create_queue(QueueName=name)["QueueUrl"] for name in ("pixmill", "other"))
        arn = sqs.get_queue_attributes(QueueUrl=other, AttributeNames=["QueueArn"])["Attributes"]
        theirs = {"Id": "theirs", "QueueArn": arn["QueueArn"], "Events": ["s3:ObjectTagging:Put"]}
        fleet.s3.put_bucket_notification_configuration(
            Bucket=fleet.images, NotificationConfiguration={"QueueConfigurations": [theirs]}
        )
        fleet.set(sqs_url=url)

        assert fleet.json("connect")["added"] is True
        fleet.dispatcher()
        fleet.worker("analyze,index")
        fleet.wait_for_counts()
        sqs.send_message(QueueUrl=url, MessageBody="not JSON")
        keys = ["a b+c.jpg", "odd//../path.jpg"]
        for seed, key in enumerate(keys):
            fleet.put(key, picture(seed))
        fleet.wait_for_counts(done=2)
        fleet.delete(keys[0])
        fleet.wait_for_counts(done=1)

        assert audit(fleet) == []
        events = [one for one in fleet.json("doctor") if one["check"] == "events"]
        assert [one["level"] for one in events] == ["ok", "ok"]
        rules = fleet.s3.get_bucket_notification_configuration(Bucket=fleet.images)
        assert [rule["Id"] for rule in rules["QueueConfigurations"]] == ["theirs", "pixmill"]
        assert "s3:LifecycleExpiration:*" in rules["QueueConfigurations"][1]["Events"]
        counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        left = lambda: sqs.get_queue_attributes(QueueUrl=url, AttributeNames=counts)["Attributes"]  # noqa: E731
        eventually(lambda: set(left().values()) == {"0"})
        sqs.close()


def test_two_dispatchers_that_read_the_same_events_remove_no_others(fleet):
    redis, inbox = fleet.app.redis, RedisInbox(fleet.app.redis, "events")
    redis.rpush("events", "a", "b")
    with inbox.receive() as slow:
        with inbox.receive() as quick:
            redis.rpush("events", "c", "d", "e")
        assert slow == quick == [b"a", b"b"]
    assert redis.lrange("events", 0, -1) == ["c", "d", "e"]
