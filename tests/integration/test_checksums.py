"""Every write has a checksum, which a bucket with Object Lock demands."""

import io
import os
import uuid

import pyarrow as pa
import pytest

from harness.collection import fill
from harness.pictures import picture
from harness.proxy import s3_error
from pixmill.index.store import Index
from pixmill.storage.concurrency import run

NO_CHECKSUM = s3_error(400, "InvalidRequest", "Content-MD5 OR x-amz-checksum- is required.")


def demand_a_checksum(request):
    """As AWS does under a default retention. MinIO checks one that is there, but demands none."""
    has_one = request.headers.keys() & {"content-md5", "x-amz-checksum-sha256"}
    return request.method == "PUT" and not has_one and NO_CHECKSUM


@pytest.fixture
def locked(fleet, proxy):
    """The fleet, on two buckets with Object Lock."""
    fleet.images, fleet.results = (f"locked-{uuid.uuid4().hex[:8]}" for _ in range(2))
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    for name in (fleet.images, fleet.results):
        fleet.s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
        fleet.s3.put_object_lock_configuration(
            Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
        )
    proxy.meddle = demand_a_checksum
    fleet.set(image_bucket=fleet.images, results_bucket=fleet.results, AWS_ENDPOINT_URL=proxy.url)
    fleet.app.redis.close()
    fleet.app = fleet.open_app()
    return fleet


def refused(proxy):
    return [request for request in proxy.requests if demand_a_checksum(request)]


def test_bytes_files_and_the_parts_of_a_large_index_file_have_one(locked, proxy):
    results, file = locked.app.results, io.BytesIO(b"skipped, sent")
    file.seek(9)
    results.write("bytes", b"sent", replacing=None)
    results.write("file", file, replacing=None)
    run(results.write_async("async", b"sent", replacing=None))
    assert {results.read(key)[1] for key in ("bytes", "file", "async")} == {b"sent"}

    table, large = Index(locked.app).create(), os.urandom(12 * 2**20).hex()
    table.add(pa.Table.from_pylist([{"key": "a.jpg", "record": large}], table.schema))
    assert table.to_arrow()["record"].to_pylist() == [large]
    assert sum("partNumber" in request.query for request in proxy.requests) > 1
    assert refused(proxy) == []


@pytest.mark.full
def test_the_main_job_passes_with_object_lock_on_both_buckets(locked, proxy, tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    assert locked.json("upload", tmp_path / "a.jpg")["uploaded"] == 1
    fill(locked, {}, done=1)
    assert locked.record("a.jpg")["tags"]
    assert refused(proxy) == []
