"""`run`, `up`, `env` and `down`, as a person uses them."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import boto3
import httpx
import psutil
import pytest
from redis import Redis

from harness.metrics import query_prometheus
from harness.pictures import picture
from harness.rig import PIXMILL, eventually, outside_variables, require_program, run_pixmill
from pixmill.local.programs import PACKAGES
from pixmill_models.samples import bundled_photo


class Laptop:
    def __init__(self, home, **variables):
        self.home = home
        self.variables = outside_variables() | {"PIXMILL_HOME": str(home)} | variables

    def __call__(self, *arguments, stdin="", status=0):
        result = run_pixmill(self.variables, *arguments, stdin=stdin)
        assert result.returncode == status, result.stderr
        return result

    def begin(self, *arguments):
        command = [*PIXMILL, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.variables, **pipes)

    def processes(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [
            p for p in everyone if (p.info["environ"] or {}).get("PIXMILL_HOME") == str(self.home)
        ]

    def one_running(self, word):
        (process,) = [p for p in self.processes() if word in " ".join(p.info["cmdline"])]
        return process


@pytest.fixture
def new_laptop(tmp_path):
    for name in PACKAGES:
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


def save_pictures(folder, count):
    folder.mkdir()
    for seed in range(count):
        (folder / f"{seed}.jpg").write_bytes(picture(seed))
    return folder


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
    laptop = new_laptop(**small)
    laptop("up", "--no-captions")
    exports = [shlex.split(line) for line in laptop("env").stdout.splitlines()]
    env = dict(assignment.split("=", 1) for _, assignment in exports)
    assert json.loads(laptop("status", "--json").stdout)["stages"]["analyze"]["processes"] > 0

    sockets = [one for process in laptop.processes() for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} - {"::1"} == {"127.0.0.1"}
    command_lines = str([process.info["cmdline"] for process in laptop.processes()])
    assert env["AWS_SECRET_ACCESS_KEY"] not in command_lines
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
    assert other.processes() != []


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
    laptop("down")
    assert laptop.processes() == []
