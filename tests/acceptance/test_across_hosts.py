"""Workers on other hosts, with only the documented settings."""

import json

import pytest

from harness.network import Network
from harness.pictures import picture, sha256
from harness.rig import PIXMILL, eventually, outside_variables, require_program

pytestmark = pytest.mark.full

IMAGES = 200
PASSWORD = "a-password-for-this-test"
SETTINGS = {
    "PIXMILL_REDIS_URL": f"redis://:{PASSWORD}@servers:6379/0",
    "PIXMILL_IMAGE_BUCKET": "images",
    "PIXMILL_RESULTS_BUCKET": "results",
    "PIXMILL_LEASE_SECONDS": "3",
    "PIXMILL_PROCESSES": "1",
    "PIXMILL_DEVICE": "cpu",
    "AWS_ENDPOINT_URL": "http://servers:9000",
    "AWS_ACCESS_KEY_ID": "pixmill",
    "AWS_SECRET_ACCESS_KEY": PASSWORD,
}


def start_servers(network, folder):
    for bucket in ("images", "results"):
        (folder / "minio" / bucket).mkdir(parents=True)
    redis = [require_program("redis-server"), "--dir", folder, "--requirepass", PASSWORD]
    network.start("servers", redis, outside_variables())
    minio = [require_program("minio"), "server", "--certs-dir", folder / "certs", folder / "minio"]
    root = {"MINIO_ROOT_USER": "pixmill", "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off"}
    network.start("servers", minio, outside_variables() | root)


def test_a_batch_finishes_although_a_link_is_cut_and_restored(tmp_path, small_backbone):
    variables = outside_variables() | SETTINGS | {"PIXMILL_BACKBONE": str(small_backbone)}
    # Slow to decode, so that each worker is in the middle of a batch at any moment.
    large, files = picture(1, format="PNG", size=(2400, 1800)), {}
    (tmp_path / "photos").mkdir()
    for number in range(IMAGES):
        files[f"photos/{number}.png"] = large + str(number).encode()
        (tmp_path / f"photos/{number}.png").write_bytes(files[f"photos/{number}.png"])

    with Network(tmp_path, "servers", "near", "far") as network:

        def pixmill(*arguments):
            result = network.run("servers", [*PIXMILL, *arguments], variables)
            assert result.returncode == 0, result.stderr
            return result.stdout

        def status():
            return json.loads(pixmill("status", "--json"))

        def wait_until(condition, seconds=60):
            eventually(lambda: condition(status()), seconds=seconds, what=network.logs)

        start_servers(network, tmp_path)
        eventually(lambda: not network.run("far", [*PIXMILL, "status"], variables).returncode)
        dispatcher = network.start("servers", [*PIXMILL, "dispatcher", "--no-captions"], variables)
        near, far = (
            network.start(host, [*PIXMILL, "worker", "--queues", "analyze,index"], variables)
            for host in ("near", "far")
        )
        wait_until(lambda now: now["stages"].get("analyze", {}).get("processes") == 2)
        pixmill("pause")
        pixmill("upload", tmp_path / "photos")
        pixmill("resume")
        wait_until(lambda now: now["done"] > 4)

        network.cut("far")
        pixmill("limit", "1")  # so that work is left for it when it is back
        wait_until(lambda now: now["workers"] == 1)
        assert "The lease of batch far-" in dispatcher.log.read_text()
        network.restore("far")
        assert near.terminate() == 0
        assert 0 < status()["pending"] < IMAGES
        pixmill("limit", "off")
        wait_until(lambda now: now["done"] == IMAGES, seconds=240)

        rows = [json.loads(line) for line in pixmill("export").splitlines()]
        assert sorted((row["key"], row["sha256"]) for row in rows if row["vector"]) == sorted(
            (key, sha256(data)) for key, data in files.items()
        )
        assert far.process.poll() is None
