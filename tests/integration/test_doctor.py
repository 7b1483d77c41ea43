"""`pixmill doctor` finds what is wrong with a set-up, and says how to fix it."""

import json
import shutil

import pytest

from harness.collection import fill
from harness.pictures import picture
from harness.proxy import s3_error
from harness.users import user_without
from pixmill.doctor import CHECKS, events, run_checks
from pixmill.index.rebuilding import catch_up
from pixmill.index.rows import rows_of
from pixmill.index.writer import append
from pixmill.results.records import Record, Source, Stored


def faults(fleet, check, *, upload=False, **settings):
    """The level of each thing that `check` finds wrong, and all that it says of them."""
    found = run_checks(fleet.open_app(**settings), upload=upload)
    wrong = [one for name, one in found if name == check and one.level != "ok"]
    assert all(one.remedy for one in wrong if one.level != "skipped")
    return [one.level for one in wrong], " ".join(f"{one.message} {one.remedy}" for one in wrong)


def assert_fault(found, level, *words):
    assert found[0] == [level], found
    assert all(word in found[1] for word in words), found


@pytest.mark.full
def test_a_healthy_fleet_passes_and_its_image_bucket_is_written_to_only_when_asked(fleet, proxy):
    fill(fleet, {"a.jpg": picture(1)})

    findings = fleet.json("doctor", AWS_ENDPOINT_URL=proxy.url)

    assert {one["level"] for one in findings} == {"ok"}
    assert {one["check"] for one in findings} == {check.name for check in CHECKS}
    asked = {one.method for one in proxy.requests if one.path.startswith(f"/{fleet.images}")}
    assert asked == {"GET"}

    result = fleet.cli("doctor", "--upload")
    assert (result.returncode, "An upload's event arrived" in result.stdout) == (0, True)
    assert list(fleet.listing(fleet.images)) == ["a.jpg"]
    assert fleet.listing(fleet.results, "doctor/") == {}
    fleet.wait_for_counts(done=1)


def test_one_fault_does_not_hide_the_others_and_no_password_is_shown(fleet):
    url = f"redis://:hunter2@{fleet.servers.stack.address('redis')}"
    result = fleet.cli("doctor", "--json", redis_url=url, results_bucket="nowhere")
    levels = {one["check"]: one["level"] for one in json.loads(result.stdout)}
    assert result.returncode == 1
    assert levels.items() >= {"redis": "problem", "results bucket": "problem"}.items()
    assert levels.items() >= {"image bucket": "ok", "workers": "skipped", "device": "ok"}.items()
    assert "hunter2" not in result.stdout + result.stderr


def test_redis_that_evicts_or_is_full(breakable):
    redis = breakable.app.redis
    redis.config_set("maxmemory-policy", "allkeys-lru")
    assert_fault(faults(breakable, "redis"), "problem", "allkeys-lru", "noeviction")
    redis.config_set("maxmemory-policy", "noeviction")
    redis.setrange("ballast", 50_000_000, "x")
    redis.config_set("maxmemory", int(1.1 * breakable.app.redis_memory()[0]))
    assert_fault(faults(breakable, "redis"), "warning", "of its memory")
    redis.config_set("maxmemory", 1000)
    assert_fault(faults(breakable, "redis"), "problem", "Redis is full", "maxmemory")


@pytest.mark.parametrize(
    ("check", "action", "resource", "level"),
    [
        ("image bucket", "s3:ListBucket", "{images}", "problem"),
        ("image bucket", "s3:GetObject", "{images}/*", "problem"),
        ("events", "s3:GetBucketNotification", "{images}", "warning"),
        ("results bucket", "s3:ListBucket", "{results}", "problem"),
        ("results bucket", "s3:GetObject", "{results}/*", "problem"),
        ("results bucket", "s3:PutObject", "{results}/*", "problem"),
        ("results bucket", "s3:DeleteObject", "{results}/*", "problem"),
    ],
)
@pytest.mark.full
def test_a_missing_permission_is_named(fleet, servers, check, action, resource, level):
    fleet.put("a.jpg", picture(1))
    user = user_without(servers, action, resource.format(**vars(fleet)))
    assert_fault(faults(fleet, check, **user), level, action)


def test_an_image_that_is_left_out_is_not_read(fleet, servers):
    fleet.put("private/a.jpg", picture(1))
    user = user_without(servers, "s3:GetObject", f"{fleet.images}/private/*")
    assert faults(fleet, "image bucket", exclude="private/", **user) == ([], "")


def test_storage_that_ignores_or_refuses_conditions(fleet, proxy):
    def meddle(request):
        if request.method == "PUT":
            # Unconditionally, as such storage would.
            _, bucket, key = request.path.split("/", 2)
            reply = fleet.s3.put_object(Bucket=bucket, Key=key, Body=str(len(proxy.requests)))
            return 200, b"", {"ETag": reply["ETag"]}
        return None

    proxy.meddle = meddle
    found = faults(fleet, "conditional writes", AWS_ENDPOINT_URL=proxy.url)
    assert_fault(found, "problem", "ignores If-None-Match and If-Match")
    proxy.meddle = lambda one: one.method == "PUT" and s3_error(501, "NotImplemented", "No.")
    found = faults(fleet, "results bucket", AWS_ENDPOINT_URL=proxy.url)
    assert_fault(found, "problem", "If-None-Match")


def test_an_index_that_only_its_own_client_cannot_reach_or_that_is_damaged(fleet, proxy):
    def refuse_all_but_boto3(request):
        is_boto3 = "botocore" in request.headers["user-agent"].lower()
        return not is_boto3 and s3_error(403, "SignatureDoesNotMatch", "No.")

    assert faults(fleet, "index") == ([], "")
    proxy.meddle = refuse_all_but_boto3
    assert_fault(faults(fleet, "index", AWS_ENDPOINT_URL=proxy.url), "problem", "Lance", "403")

    record = Record(source=Source(bucket=fleet.images, key="a.jpg", etag="1", bytes=1))
    append(catch_up(fleet.app), rows_of([Stored(record=record, etag="1")]))
    assert faults(fleet, "index") == ([], "")
    for key in fleet.listing(fleet.results, "index/"):
        if "/data/" in key:
            fleet.app.results.delete(key)
    assert_fault(faults(fleet, "index"), "problem", "pixmill reindex")


def test_events_that_are_not_configured_or_do_not_arrive(fleet, monkeypatch):
    elsewhere = fleet.app.redis_url.removesuffix("/0") + "/3"
    assert_fault(faults(fleet, "events", redis_url=elsewhere), "problem", "database 0")

    fleet.dispatcher(events_key="another-list")
    fleet.list_now()
    monkeypatch.setattr(events, "EVENT_SECONDS", 1)
    assert_fault(faults(fleet, "upload", upload=True), "problem", "PIXMILL_EVENTS_KEY")
    assert fleet.listing(fleet.images) == {}

    fleet.s3.put_bucket_notification_configuration(
        Bucket=fleet.images, NotificationConfiguration={}
    )
    assert_fault(faults(fleet, "events"), "warning", "pixmill connect")


def test_a_missing_dispatcher_worker_model_or_gpu(fleet, small_backbone, tmp_path, monkeypatch):
    assert_fault(faults(fleet, "dispatcher"), "problem", "pixmill dispatcher")

    folder = shutil.copytree(small_backbone, tmp_path / "backbone")
    fleet.dispatcher(backbone=folder)
    fleet.put("a.jpg", picture(1))
    fleet.list_now()
    levels, said = faults(fleet, "workers")
    assert (levels[0], "pixmill worker --queues analyze" in said) == ("problem", True)

    shutil.rmtree(folder)
    assert_fault(faults(fleet, "models"), "problem", str(folder), "same path")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_fault(faults(fleet, "device", device="cuda"), "problem", "no usable GPU", "nvidia-smi")
