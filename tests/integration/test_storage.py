"""Two S3 clients stand behind a bucket, and must agree."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pixmill.errors import Unavailable
from pixmill.storage import Conflict, Missing, obstore_client
from pixmill.storage.concurrency import run
from pixmill.storage.keys import is_plain

KEYS = st.text([*"aZ0 %+#?&=*~^[]{}<>|\"'`\\.:;@é猫😀/", "\u00a0"], min_size=1, max_size=10)


@settings(max_examples=150, suppress_health_check=[HealthCheck.too_slow])
@given(key=st.one_of(KEYS, st.sampled_from(["%2F", "%25", "%2e%2e/a", "a%20b"])).filter(is_plain))
def test_each_reads_what_the_other_wrote_under_any_plain_key(module_fleet, key):
    fleet = module_fleet
    quick = obstore_client.ObstoreClient(fleet.images, fleet.app.images.access)
    etag = fleet.put(key, b"by boto3")
    version, body = run(quick.read(key, most=100))
    assert (version.etag, version.size, body, run(quick.version(key))) == (
        etag,
        8,
        b"by boto3",
        version,
    )

    new = run(quick.write(key, b"by obstore", replacing=etag, content_type="text/plain"))
    assert fleet.listing(fleet.images) == {key: new}
    fleet.delete(key)
    with pytest.raises(Missing):
        run(quick.read(key, most=100))


@pytest.mark.parametrize("key", ["plain", "not\tplain"])
def test_a_write_over_another_version_is_refused_by_either(module_fleet, key):
    bucket = module_fleet.app.results
    etag = run(bucket.write_async(key, b"first", replacing=None))
    for other in (None, "0" * 32):
        with pytest.raises(Conflict):
            run(bucket.write_async(key, b"lost", replacing=other))
    assert run(bucket.write_async(key, b"second", replacing=etag)) == bucket.version(key).etag


@pytest.mark.parametrize("key", ["start", "odd\tstart"])
@pytest.mark.parametrize("size", [0, 3, 100])
def test_either_reads_only_the_start_or_nothing_of_an_object_that_is_too_large(
    module_fleet, key, size
):
    module_fleet.put(key, b"x" * size)
    bucket = module_fleet.app.images
    version, start = run(bucket.read_start_async(key, 10))
    assert (version.size, start) == (size, b"x" * min(size, 10))
    assert run(bucket.read_async(key, most=10)) == (version, None if size > 10 else b"x" * size)
    module_fleet.delete(key)


def test_a_large_object_and_its_digest_come_through_either(module_fleet, monkeypatch):
    bucket = module_fleet.app.results
    bucket.write("large", bytes(2000), replacing=None, sha256="digest")
    quickly = bucket.read("large")
    monkeypatch.setattr(obstore_client, "MOST_BYTES", 1000)
    assert bucket.read("large") == quickly == (bucket.version("large"), bytes(2000))
    assert quickly[0].sha256 == "digest"


def test_a_bucket_that_is_gone_is_not_taken_for_an_object_that_is(module_fleet):
    module_fleet.s3.create_bucket(Bucket="short-lived")
    bucket = module_fleet.open_app(image_bucket="short-lived").images
    bucket.access()
    module_fleet.s3.delete_bucket(Bucket="short-lived")
    for ask in (bucket.read, bucket.version):
        with pytest.raises(Unavailable, match="no bucket"):
            ask("a.jpg")
