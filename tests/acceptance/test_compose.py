"""The Compose file, with no engine: its validator, and its commands run as plain processes."""

import json
import re
import subprocess
import sys

import pytest

from harness.network import Network
from harness.pictures import picture
from harness.rig import PIXMILL, ROOT, eventually, outside_variables, require_program
from pixmill.local.programs import program

pytestmark = pytest.mark.full

PASSWORDS = ("MINIO_PASSWORD", "REDIS_PASSWORD", "WEB_TOKEN", "GRAFANA_PASSWORD")
SECRETS = {name: f"secret-for-{name.lower()}" for name in PASSWORDS}
# Prints a reply's headers and body.
GET = """
import json, sys, urllib.request as r
reply = r.urlopen(r.Request(sys.argv[1], headers=json.loads(sys.argv[2])))
print(reply.headers, reply.read().decode())
"""


def config(variables, *options):
    compose = [require_program("docker-compose", "docker-compose"), "--env-file", "/dev/null"]
    command = [
        *compose,
        "--file",
        ROOT / "deploy/compose.yaml",
        *options,
        "config",
        "--format=json",
    ]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def services(*options):
    result = config(SECRETS, *options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def test_it_is_valid_pinned_and_only_on_loopback():
    everything = services("--profile", "gpu")
    assert set(everything) - set(services()) == {"gpu-worker"}
    ports = [port for one in everything.values() for port in one.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for image in {one["image"] for one in everything.values()} - {"pixmill-cpu", "pixmill-cuda"}:
        assert re.search(r":\D*\d+[.-]\d+[.-]\d+", image)


@pytest.mark.parametrize("name", PASSWORDS)
def test_no_password_has_a_default(name):
    result = config(SECRETS | {name: ""})
    assert result.returncode != 0
    assert name in result.stderr


def image_variables():
    """What the Dockerfile sets for Pixmill, except the cache."""
    pairs = re.findall(r"(PIXMILL_\w+)=(\S+)", (ROOT / "deploy/Dockerfile").read_text())
    return {name: value for name, value in pairs if name != "PIXMILL_CACHE"}


def as_process(name, service, folder):
    """Its command with this machine's programs, and with folders in place of its volumes."""
    mc = require_program("mc", "minio-client")
    variables = (
        outside_variables() | service.get("environment", {}) | {"MC_CONFIG_DIR": str(folder)}
    )
    variables["PATH"] += f":{mc.parent}"
    words = service["command"]
    if service["image"] == "pixmill-cpu":
        return [*PIXMILL, *words], image_variables() | variables
    for volume in service.get("volumes", []):
        source = folder / volume["source"]
        source.mkdir(exist_ok=True)
        words = [re.sub(f"(^|=){volume['target']}", rf"\1{source}", word) for word in words]
    if name == "redis":
        return [program(words[0]), *words[1:]], variables
    return [*(service["entrypoint"] or [program(name)]), *words], variables


def test_its_services_work_together_each_on_a_host_of_its_own(tmp_path, small_backbone):
    wanted = {name: one for name, one in services().items() if name != "grafana"}
    commands = {name: as_process(name, one, tmp_path) for name, one in wanted.items()}
    # As in pixmill.env.
    commands["dispatcher"][1].update(PIXMILL_BACKBONE=str(small_backbone), PIXMILL_CAPTIONS="false")
    (tmp_path / "a.jpg").write_bytes(picture(1))

    with Network(tmp_path, *wanted) as network:

        def succeeds(host, *arguments):
            result = network.run(host, arguments, commands[host][1])
            return result.returncode == 0 and (result.stdout or True)

        def get(host, url, **headers):
            return succeeds(host, sys.executable, "-c", GET, url, json.dumps(headers))

        redis = network.start("redis", *commands["redis"])
        eventually(lambda: "Ready to accept" in redis.log.read_text(), what=network.logs)
        network.start("minio", *commands["minio"])
        for _ in range(2):  # as at every `up`
            result = network.run("buckets", *commands["buckets"])
            assert result.returncode == 0, result.stderr
        for name in ("dispatcher", "worker", "web", "prometheus"):
            network.start(name, *commands[name])
        for name in ("dispatcher", "worker", "web"):
            _, _, *check = wanted[name]["healthcheck"]["test"]
            eventually(lambda: succeeds(name, sys.executable, *check), what=network.logs)  # noqa: B023

        assert succeeds("dispatcher", *PIXMILL, "upload", tmp_path / "a.jpg")
        assert "1 done" in succeeds("dispatcher", *PIXMILL, "status", "--wait")
        assert "0 problems, 0 warnings" in succeeds("worker", *PIXMILL, "doctor", "--upload")
        query = "http://prometheus:9090/api/v1/query?query=sum(up)"
        eventually(lambda: '"2"]' in (get("web", query) or ""), what=network.logs)
        assert "Allow-Origin" not in get("web", query, Origin="https://site.example")
        images, bearer = "http://web:8465/api/images", f"Bearer {SECRETS['WEB_TOKEN']}"
        assert not get("worker", images)
        eventually(lambda: "a.jpg" in (get("worker", images, Authorization=bearer) or ""))
        assert [secret for secret in SECRETS.values() if secret in network.logs()] == []
