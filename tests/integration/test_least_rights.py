"""The set-up of docs/aws.md, as far as it runs here: its policy on MinIO, and Redis with TLS."""

import json
import subprocess

import httpx
import pytest

from harness.collection import fill, indexed, start_web
from harness.pictures import picture
from harness.rig import ROOT, Running, eventually, require_program
from harness.users import user_with
from pixmill.local.home import Stack

pytestmark = pytest.mark.full


def test_the_policy_is_enough_for_all_the_work(fleet, servers):
    text = (ROOT / "deploy/aws/policy.json").read_text()
    text = text.replace("IMAGE_BUCKET", fleet.images).replace("RESULTS_BUCKET", fleet.results)
    statements = [one for one in json.loads(text)["Statement"] if one["Sid"] != "TakeEvents"]
    fleet.set(**user_with(servers, statements))

    fill(fleet, {f"{seed}.jpg": picture(seed) for seed in range(3)})
    thumbnail = httpx.get(f"{start_web(fleet)}/api/thumbnail?key=0.jpg", trust_env=False)
    assert thumbnail.is_success
    fleet.delete("0.jpg")
    indexed(fleet, done=2)
    fleet.json("reindex")

    assert [hit["key"] for hit in fleet.json("search", "--like", "1.jpg", "--weak")] == ["2.jpg"]
    assert fleet.listing(fleet.results, "thumbnails/") == {}
    assert [one["check"] for one in fleet.json("doctor") if one["level"] != "ok"] == ["events"]
    assert "AccessDenied" not in fleet.logs()


def test_redis_with_tls_and_a_user_serves_the_ledger_and_celery(fleet, tmp_path):
    port, certificate, key = Stack().with_free_ports().ports["redis"], "ca.pem", "key.pem"
    subprocess.run(
        f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} "
        "-subj /CN=redis -addext subjectAltName=IP:127.0.0.1".split(),
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    config = tmp_path / "redis.conf"
    config.write_text(f"""
        bind 127.0.0.1
        port 0
        dir {tmp_path}
        tls-port {port}
        tls-cert-file {certificate}
        tls-key-file {key}
        tls-auth-clients no
        user default off
        user pixmill on >p@ss/word ~* +@all -@admin
    """)
    redis = Running([require_program("redis-server"), config], {}, tmp_path / "redis.log")
    fleet.processes.append(redis)
    eventually(lambda: "Ready to accept" in redis.log.read_text(), what=redis.log.read_text)
    url = f"rediss://pixmill:p%40ss%2Fword@127.0.0.1:{port}/0"

    assert "Cannot reach Redis" in fleet.cli("status", redis_url=url).stderr
    fleet.set(redis_url=f"{url}?ssl_ca_certs={tmp_path / certificate}")
    fleet.app.redis.close()
    fleet.app = fleet.open_app()
    fleet.dispatcher()
    fleet.worker()
    fleet.put("a.jpg", picture(1))
    fleet.list_now()
    fleet.wait_for_counts(done=1)
