"""`run`, `up`, `env` and `down`, as a person uses them."""

import json
import os
import shlex
import shutil
import signal
import socket
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import httpx
import pytest
from prometheus_client import CollectorRegistry
from redis import Redis

from harness.laptop import Laptop, save_pictures
from harness.metrics import query_prometheus
from harness.pictures import picture
from harness.rig import ROOT, eventually, require_program
from pixmill.local.programs import OPTIONAL, PACKAGES, grafana_plugins
from pixmill.runtime.endpoints import serve
from pixmill.settings import Settings
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.samples import bundled_photo


@pytest.fixture
def new_laptop(tmp_path):
    for name in PACKAGES.keys() - OPTIONAL:
        require_program(name)
    laptops = []

    def make(name="my home", **variables):
        laptops.append(Laptop(tmp_path / name, **variables))
        return laptops[-1]

    yield make
    for laptop in laptops:
        laptop("down")


@pytest.fixture
def small(small_backbone, small_captioner):
    return {"PIXMILL_BACKBONE": str(small_backbone), "PIXMILL_CAPTIONER": str(small_captioner)}


def assert_no_leak(ports, env):
    """No listener lets another site read it, and none gives images or keys without a password."""
    redis, web = (urlsplit(env[f"PIXMILL_{name}_URL"]).port for name in ("REDIS", "WEB"))
    storage = urlsplit(env["AWS_ENDPOINT_URL"]).port
    paths = ["/", "/metrics", "/api/v1/query?query=up", "/api/images", "/images", "/results"]
    assert len(ports) == 6, "Redis, MinIO, Prometheus, the page, and two sources of metrics"
    with httpx.Client(headers={"Origin": "https://site.example"}, trust_env=False) as client:
        for port in ports - {redis}:
            for path in paths:
                reply = client.get(f"http://127.0.0.1:{port}{path}")
                assert "access-control-allow-origin" not in reply.headers, reply.url
    for port, path, status in (
        (web, "/api/images", 401),
        (storage, "/images", 403),
        (storage, "/minio/v2/metrics/cluster", 403),
    ):
        assert httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False).status_code == status


def test_run_tags_and_captions_real_photos_and_stops_what_it_started(new_laptop, tmp_path):
    # The trial must not use these, and would fail if it did.
    others = {"AWS_SESSION_TOKEN": "not-for-minio", "CELERY_BROKER_URL": "memory://"}
    laptop = new_laptop(AWS_PROFILE="no-such-profile", **others)
    (tmp_path / "broken.jpg").write_bytes(b"not a photo")
    photos = [bundled_photo("chelsea.png"), bundled_photo("rocket.jpg"), tmp_path / "broken.jpg"]

    result = laptop("run", *photos, "--out", tmp_path / "out.jsonl", status=1)

    cat, rocket, broken = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    for record, subject in ((cat, "cat"), (rocket, "rocket")):
        assert record["tags"]["items"][0]["label"] == subject
        assert subject in record["caption"]["text"].lower()
        assert record["caption"]["text"] in result.stdout
    assert broken["error"]["code"] == "not_an_image"
    assert result.stdout.index("chelsea.png  tags: cat") < result.stdout.index(
        "chelsea.png  caption"
    )
    assert laptop.processes() == []


@pytest.mark.full
def test_up_serves_any_client_on_loopback_and_prometheus_counts(new_laptop, small):
    require_program("prometheus")
    laptop = new_laptop(**small)
    printed = laptop("up", "--no-captions").stdout
    exports = [shlex.split(line) for line in laptop("env").stdout.splitlines()]
    env = dict(assignment.split("=", 1) for _, assignment in exports)
    assert json.loads(laptop("status", "--json").stdout)["stages"]["analyze"]["processes"] > 0

    sockets = [one for process in laptop.processes() for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} - {"::1"} == {"127.0.0.1"}
    command_lines = str([process.info["cmdline"] for process in laptop.processes()])
    assert env["AWS_SECRET_ACCESS_KEY"] not in command_lines
    token = urlsplit(env["PIXMILL_WEB_URL"]).password
    assert f"http://127.0.0.1:{urlsplit(env['PIXMILL_WEB_URL']).port}/#token={token}\n" in printed
    assert token not in command_lines
    assert not [log for log in (laptop.home / "stack-logs").iterdir() if token in log.read_text()]
    assert_no_leak({one.laddr.port for one in sockets if one.status == "LISTEN"}, env)
    assert (laptop.home / "stack.json").stat().st_mode & 0o077 == 0
    with Redis.from_url(env["PIXMILL_REDIS_URL"], decode_responses=True) as redis:
        assert redis.config_get("appendonly") == {"appendonly": "yes"}

    s3 = boto3.Session(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"]).client(
        "s3", endpoint_url=env["AWS_ENDPOINT_URL"]
    )
    for seed in range(30):
        s3.put_object(Bucket=env["PIXMILL_IMAGE_BUCKET"], Key=f"{seed}.jpg", Body=picture(seed))
    s3.close()
    assert json.loads(laptop("status", "--wait", "--json").stdout)["done"] == 30

    expected = {
        'sum(pixmill_images_total{stage="analyze", outcome="done"})': 30,
        'sum(pixmill_step_seconds_count{step="decode"})': 30,
        "sum(pixmill_batch_size_sum)": 30,
        "sum(pixmill_upload_to_record_seconds_count)": 30,
        "sum(pixmill_read_bytes_total)": sum(len(picture(seed)) for seed in range(30)),
        "sum(pixmill_backlog_images)": 0,
        "max(pixmill_backlog_oldest_seconds)": 0,
        "pixmill_workers_alive": 1,
    }

    def measured():
        return {query: query_prometheus(env["PIXMILL_PROMETHEUS_URL"], query) for query in expected}

    eventually(lambda: measured() == expected, what=measured)

    assert httpx.get(f"{env['PIXMILL_WEB_URL']}/api/images", trust_env=False).json()["total"] == 30

    laptop("down")
    assert laptop.processes() == []
    assert json.loads(laptop("up", "--json").stdout)["captions"] is False
    assert json.loads(laptop("env", "--json").stdout) == env
    laptop.variables["AWS_SESSION_TOKEN"] = "for-a-real-account"
    assert laptop("env").stdout.endswith("unset AWS_SESSION_TOKEN\n")
    assert json.loads(laptop("status", "--wait", "--json").stdout)["done"] == 30


@pytest.mark.full
def test_two_homes_run_side_by_side_and_survive_kills(new_laptop, small, tmp_path):
    one, other = new_laptop("one", **small), new_laptop("other", **small)
    one("up", "--no-captions")
    other("up", "--no-captions")

    copy = new_laptop("copy")
    copy.home.mkdir()
    shutil.copy(other.home / "stack.json", copy.home)
    assert "was not running" in copy("down").stdout

    one.one_running("pixmill.local.daemon").kill()
    one("down")
    assert one.processes() == []

    for name in ("redis-server", "pixmill dispatcher", "pixmill worker"):
        other.one_running(name).kill()
    result = other("run", save_pictures(tmp_path / "photos", 3), "--json")
    assert [record["source"]["key"] for record in json.loads(result.stdout)] == [
        f"photos/{seed}.jpg" for seed in range(3)
    ]
    assert "Captions are off" in result.stderr
    assert urlsplit(other.json("env")["PIXMILL_WEB_URL"]).password in result.stderr
    assert other.processes() != []

    (other.home / "stack.json").write_text('{"format": 1, "id')
    other("down")
    assert other.processes() == []


@pytest.mark.full
def test_up_restarts_the_stack_of_another_release_with_the_port_and_token_asked_for(
    new_laptop, small, tmp_path
):
    laptop, token = new_laptop(**small), "my:own/token@of#20+letters%"
    laptop("up", "--no-captions")
    old = laptop.one_running("pixmill.local.daemon")
    stored = json.loads((laptop.home / "stack.json").read_text())
    for added_since in ("release", "is_set_up", "web_token"):
        del stored[added_since]
    (laptop.home / "stack.json").write_text(json.dumps(stored))

    for command in (["status"], ["run", save_pictures(tmp_path / "photos", 1)]):
        assert "`pixmill up` restarts it" in laptop(*command, status=1).stderr
    assert "PIXMILL_REDIS_URL" in laptop.json("env")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "PIXMILL_WEB_PORT" in laptop("up", status=1, PIXMILL_WEB_PORT=port).stderr
    assert old not in laptop.processes()
    web = laptop.json("up", PIXMILL_WEB_PORT=port, PIXMILL_WEB_TOKEN=token)["web"]

    assert web == laptop.json("env")["PIXMILL_WEB_URL"]
    assert httpx.get(f"{web}/api/status", trust_env=False).is_success
    bearer = {"Authorization": f"Bearer {token}"}
    assert httpx.get(
        f"http://127.0.0.1:{port}/api/status", headers=bearer, trust_env=False
    ).is_success


@pytest.mark.full
def test_the_stack_runs_without_a_prometheus_that_cannot_be_installed(new_laptop, small, tmp_path):
    programs, cache = tmp_path / "bin", tmp_path / "cache"
    programs.mkdir(), cache.mkdir()
    for name in PACKAGES.keys() - OPTIONAL:
        (programs / name).symlink_to(require_program(name))
    for built in set(cache_folder().iterdir()) - {cache_folder() / "servers"}:
        (cache / built.name).symlink_to(built)
    laptop = new_laptop(**small, PATH=str(programs), PIXMILL_CACHE=str(cache))

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        laptop.variables |= {"https_proxy": proxy, "HTTPS_PROXY": proxy, "no_proxy": "127.0.0.1"}
        laptop.variables["NO_PROXY"] = "127.0.0.1"
        first = laptop("up", "--no-captions", "--json")
        again = laptop("run", save_pictures(tmp_path / "photos", 1))

    assert json.loads(first.stdout)["prometheus"] is None
    assert "PIXMILL_PROMETHEUS_URL" not in laptop.json("env")
    assert "Cannot install prometheus" in first.stderr
    assert "Cannot install" not in again.stderr
    assert "Running without Prometheus" in again.stderr
    assert "0.jpg  tags:" in again.stdout


@pytest.mark.full
def test_ctrl_c_stops_cleanly_and_the_same_command_resumes(new_laptop, small, tmp_path):
    laptop, photos = new_laptop(**small), save_pictures(tmp_path / "photos", 40)
    with laptop.begin("run", photos) as interrupted:
        assert "tags:" in interrupted.stdout.readline()
        interrupted.send_signal(signal.SIGINT)
        _, remarks = interrupted.communicate()
    assert interrupted.returncode == 130
    assert "Traceback" not in remarks
    assert laptop.processes() == []

    for options, wants_captions in (["--no-captions"], False), ([], True):
        records = json.loads(laptop("run", photos, "--json", *options).stdout)
        assert len(records) == 40
        assert all("caption" in record for record in records) is wants_captions


@pytest.mark.full
def test_a_killed_run_takes_its_stack_with_it_and_wipe_asks_first(new_laptop, small, tmp_path):
    laptop = new_laptop(**small)
    with laptop.begin("run", save_pictures(tmp_path / "photos", 40)) as doomed:
        assert "tags:" in doomed.stdout.readline()
        doomed.kill()
    eventually(lambda: laptop.processes() == [])

    (laptop.home / "mine.txt").write_text("Someone else's file.")
    for answer in ("n\n", ""):
        assert str(laptop.home) in laptop("down", "--wipe", stdin=answer, status=1).stderr
        assert (laptop.home / "minio-data").exists()
    laptop("down", "--wipe", stdin="y\n")
    assert [path.name for path in laptop.home.iterdir()] == ["mine.txt"]


def test_an_up_that_dies_halfway_leaves_no_partial_stack(new_laptop, small):
    laptop = new_laptop(**small)
    with laptop.begin("up") as doomed:
        eventually(lambda: "redis-server" in str([p.info["cmdline"] for p in laptop.processes()]))
        doomed.kill()
    eventually(lambda: laptop.processes() == [])


@pytest.mark.full
def test_a_run_says_so_when_its_stack_is_stopped_under_it(new_laptop, small, tmp_path):
    laptop = new_laptop(**small)
    with laptop.begin("run", save_pictures(tmp_path / "photos", 300)) as run:
        assert "tags:" in run.stdout.readline()
        laptop.variables["PIXMILL_BATCH_SIZE"] = "a bad setting must not keep it from stopping"
        laptop("down")
        _, remarks = run.communicate()
    assert (run.returncode, "The stack was stopped" in remarks) == (1, True)


@pytest.mark.full
def test_up_starts_a_grafana_that_is_on_path_with_the_dashboard(new_laptop, small, tmp_path):
    """A script stands in for Grafana, which the tests cannot install."""
    require_program("prometheus")
    script = tmp_path / "grafana" / "bin" / "grafana"
    script.parent.mkdir(parents=True)
    script.write_text("#!/bin/sh\nsleep 600\n")
    script.chmod(0o755)
    laptop = new_laptop(**small, PATH=f"{script.parent}:{os.environ['PATH']}")

    addresses = json.loads(laptop("up", "--no-captions", "--json").stdout)

    grafana = laptop.one_running("--homepath")
    given = grafana.info["environ"]
    assert grafana.info["cmdline"][-2:] == ["server", f"--homepath={tmp_path / 'grafana'}"]
    assert addresses["grafana"] == f"http://127.0.0.1:{given['GF_SERVER_HTTP_PORT']}"
    assert (given["GF_SERVER_HTTP_ADDR"], given["PROMETHEUS_URL"]) == (
        "127.0.0.1",
        addresses["prometheus"],
    )
    assert Path(given["GF_PATHS_PROVISIONING"], "dashboards/pixmill.json").exists()
    # As from a deb or rpm. An archive has them in its own folder.
    assert given["GF_PATHS_BUNDLED_PLUGINS"] == "/var/lib/grafana/plugins-bundled"
    (own := tmp_path / "grafana/data/plugins-bundled").mkdir(parents=True)
    assert grafana_plugins(tmp_path / "grafana") == own
    laptop("down")
    assert laptop.processes() == []


def test_the_version_is_that_of_the_package(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert Laptop(tmp_path)("--version").stdout == f"pixmill {project['version']}\n"


def test_serving_metrics_on_loopback_looks_up_no_name(monkeypatch):
    """On macOS the look-up can take 35 s."""
    for name in ("getfqdn", "gethostbyaddr"):
        monkeypatch.setattr(socket, name, lambda *_: pytest.fail("It looked up a name."))
    settings = Settings(metrics_host="127.0.0.1", metrics_port=0)
    address = serve(settings, CollectorRegistry(), {"/live": lambda: "ok"})
    assert httpx.get(f"http://{address}/live", trust_env=False).json() == "ok"
