"""The main job on a second S3 server, which sends no events."""

import json
import os
import socket
from contextlib import ExitStack

import pyarrow as pa
import pytest

from harness.audit import audit
from harness.pictures import picture
from harness.rig import Fleet, Running, eventually, outside_variables, require_program
from pixmill.index.store import Index
from pixmill.local.servers import answers
from pixmill.storage.concurrency import run
from pixmill.storage.obstore_client import ObstoreClient
from pixmill_models.samples import bundled_photo

pytestmark = pytest.mark.full


def free_ports(names):
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: one.getsockname()[1] for name, one in zip(names, listeners, strict=True)}


@pytest.fixture
def seaweed_url(servers, tmp_path):
    keys = {"accessKey": servers.stack.access_key, "secretKey": servers.stack.secret_key}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = free_ports(
        [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
    )
    command = [
        require_program("weed", "seaweedfs"),
        "server",
        f"-dir={tmp_path}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=16",
        "-volume.max=50",
        "-master.telemetry=false",
        "-s3",
        "-s3.port.iceberg=0",
        f"-s3.config={tmp_path / 's3.json'}",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    server = Running(command, outside_variables(), tmp_path / "weed.log")
    try:
        eventually(
            lambda: answers(f"127.0.0.1:{ports['s3.port']}", "/status"), what=server.log.read_text
        )
        yield f"http://127.0.0.1:{ports['s3.port']}"
    finally:
        server.kill()


def test_the_main_job_passes_on_seaweedfs_by_listing_alone(servers, seaweed_url, tmp_path):
    settings = {"AWS_ENDPOINT_URL": seaweed_url, "listing_interval": 1, "device": "cpu"}
    with Fleet(servers, tmp_path, events=False, **settings) as fleet:
        fleet.dispatcher()
        fleet.worker("analyze,caption")
        fleet.put("pets/a cat+1.png", bundled_photo("chelsea.png").read_bytes())
        fleet.put("changes.jpg", picture(1))
        fleet.put("goes.jpg", picture(2))
        fleet.put("broken.jpg", b"not a photo")
        fleet.put("notes.txt", b"nor is this")
        fleet.wait_for_counts(done=3, failed=1, skipped=1, seconds=300)

        fleet.put("changes.jpg", bundled_photo("rocket.jpg").read_bytes())
        fleet.delete("goes.jpg")
        fleet.list_now()
        fleet.wait_for_counts(done=2, failed=1, skipped=1, seconds=300)

        assert audit(fleet, captions=True) == []
        assert fleet.outcomes()["done"] == 4
        for key, subject in (("pets/a cat+1.png", "cat"), ("changes.jpg", "rocket")):
            record = fleet.record(key)
            assert record["tags"]["items"][0]["label"] == subject
            assert subject in record["caption"]["text"].lower()


def test_the_index_and_its_large_files_are_written_with_checksums(servers, seaweed_url, tmp_path):
    with Fleet(servers, tmp_path, events=False, AWS_ENDPOINT_URL=seaweed_url) as fleet:
        index, large = Index(fleet.app), os.urandom(12 * 2**20).hex()
        index.publish(table := index.create())
        table.add(pa.Table.from_pylist([{"key": "a.jpg", "record": large}], table.schema))
        assert index.open().to_arrow()["record"].to_pylist() == [large]
        assert any("-" in etag for etag in fleet.listing(fleet.results, "index/").values())

        quick = ObstoreClient(fleet.results, fleet.app.results.access)
        assert run(quick.write("record", b"{}", replacing=None, content_type="text/plain"))
        assert fleet.app.results.read("record")[1] == b"{}"
