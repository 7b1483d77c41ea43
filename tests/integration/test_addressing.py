"""obstore and Lance ask where boto3 asks, and sign for the region that it signs for."""

import os
import re
from dataclasses import replace
from unittest import mock

import pyarrow as pa
import pytest
from botocore.awsrequest import AWSResponse

from harness.proxy import Proxy
from harness.rig import Servers, outside_variables
from pixmill.index.store import Index
from pixmill.local import servers
from pixmill.storage.concurrency import run
from pixmill.storage.objects import Address
from pixmill.storage.obstore_client import ObstoreClient
from pixmill.storage.opening import open_buckets

FIPS, DUAL = {"AWS_USE_FIPS_ENDPOINT": "true"}, {"AWS_USE_DUALSTACK_ENDPOINT": "true"}
ELSEWHERE = {"AWS_ENDPOINT_URL": "https://store.test:9000"}


def signed_region(authorization):
    return re.search(r"/\d{8}/([^/]+)/s3/", str(authorization))[1]


def address_of(name, region, variables):
    """Nothing is sent: each request is answered here, as for a bucket in `region`."""

    def answer(request, **_):
        is_right = signed_region(request.headers["Authorization"]) == region
        status = 200 if is_right or "amazonaws" not in request.url else 301
        body = mock.Mock(stream=lambda: [])
        return AWSResponse(request.url, status, {"x-amz-bucket-region": region}, body)

    keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    variables = outside_variables() | keys | {"AWS_DEFAULT_REGION": "us-east-2"} | variables
    with mock.patch.dict(os.environ, {k: v for k, v in variables.items() if v}, clear=True):
        (bucket,) = open_buckets(name)
        bucket._s3.meta.events.register("before-send", answer)
        return bucket.access().address


@pytest.mark.parametrize(
    ("name", "region", "variables", "url"),
    [
        ("photos", "us-east-2", {}, "photos.s3.us-east-2.amazonaws.com"),
        ("photos", "eu-west-1", {}, "photos.s3.eu-west-1.amazonaws.com"),
        ("photos", "us-east-1", {"AWS_DEFAULT_REGION": None}, "photos.s3.amazonaws.com"),
        ("photos", "eu-west-1", {"AWS_DEFAULT_REGION": None}, "photos.s3.eu-west-1.amazonaws.com"),
        ("my.photos", "eu-west-1", {}, "s3.eu-west-1.amazonaws.com/my.photos"),
        ("photos", "us-west-2", FIPS, "photos.s3-fips.us-west-2.amazonaws.com"),
        ("photos", "us-east-2", DUAL, "photos.s3.dualstack.us-east-2.amazonaws.com"),
        ("photos", "us-east-2", FIPS | DUAL, "photos.s3-fips.dualstack.us-east-2.amazonaws.com"),
        (
            "photos",
            "cn-north-1",
            {"AWS_DEFAULT_REGION": "cn-northwest-1"},
            "photos.s3.cn-north-1.amazonaws.com.cn",
        ),
    ],
)
def test_on_aws_a_bucket_is_addressed_in_its_own_region(name, region, variables, url):
    assert address_of(name, region, variables) == Address(url=f"https://{url}", region=region)


def test_the_region_that_another_store_reports_is_not_signed_for():
    expected = Address(url="https://store.test:9000/photos", region="us-east-2")
    assert address_of("photos", "rack-7", ELSEWHERE) == expected


def use_all_three_clients(app):
    index, quick = Index(app), ObstoreClient(app.results.name, app.results.access)
    index.publish(table := index.create())
    table.add(pa.Table.from_pylist([{"key": "a.jpg"}], table.schema))
    assert index.dataset(index.open()).to_table()["key"].to_pylist() == ["a.jpg"]
    assert run(quick.write("a", b"x", replacing=None, content_type="text/plain"))


def test_all_clients_use_a_path_on_another_store_whatever_the_variables_say(
    fleet, proxy, monkeypatch
):
    # Lance and obstore read this variable too, and it has no bucket in it.
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
    proxy.meddle = lambda one: one.method == "HEAD" and (200, b"", {"x-amz-bucket-region": "odd"})
    use_all_three_clients(fleet.open_app(AWS_ENDPOINT_URL_S3=proxy.url))
    assert {one.path.split("/")[1] for one in proxy.requests} == {fleet.results}
    assert {signed_region(one.headers["authorization"]) for one in proxy.requests} == {"us-east-1"}


@pytest.mark.full
def test_all_clients_name_the_bucket_in_the_host_if_boto3_does(new_fleet, tmp_path, monkeypatch):
    """As an HTTP proxy, ours gets requests for names under `localhost` without any look-up."""
    config = tmp_path / "aws-config"
    config.write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    minio_command = servers.minio_command

    def with_domain(*given):
        command = minio_command(*given)
        return replace(command, variables=command.variables | {"MINIO_DOMAIN": "s3.localhost"})

    monkeypatch.setattr(servers, "minio_command", with_domain)
    with (
        Servers(tmp_path / "servers") as own,
        Proxy(own.stack.address("minio")) as proxy,
        new_fleet(own) as fleet,
    ):
        through = {"HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
        for name, value in through.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.lower(), value)
            fleet.variables |= {name: value, name.lower(): value}
        host = f"s3.localhost:{own.stack.ports['minio']}"
        use_all_three_clients(
            fleet.open_app(AWS_ENDPOINT_URL=f"http://{host}", AWS_CONFIG_FILE=config)
        )
        assert {one.headers["host"] for one in proxy.requests} == {f"{fleet.results}.{host}"}
        assert len({one.headers["user-agent"].split("/")[0] for one in proxy.requests}) > 1
