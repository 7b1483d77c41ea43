"""The manifests, validated by a real API server. No node runs them."""

import json
import subprocess
import uuid

import httpx
import pytest
import yaml

from harness.rig import ROOT, Running, eventually, require_program
from pixmill.local.home import Stack
from pixmill.stages import Queue
from pixmill.web.guard import PUBLIC

pytestmark = pytest.mark.full

# The API path of each kind. KEDA's kind does not exist without KEDA.
GROUPS = {"v1": "api/v1", "apps/v1": "apis/apps/v1"}


def built(name):
    command = [
        require_program("kustomize", "kustomize"),
        "build",
        ROOT / "deploy/kubernetes" / name,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return list(yaml.safe_load_all(result.stdout))


def by_name(objects, kind):
    return {one["metadata"]["name"]: one["spec"] for one in objects if one["kind"] == kind}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), uuid.uuid4().hex
    clients, peers, port, *_ = Stack().with_free_ports().ports.values()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    etcd = [
        require_program("etcd", "etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls=http://127.0.0.1:{clients}",
        f"--advertise-client-urls=http://127.0.0.1:{clients}",
        f"--listen-peer-urls=http://127.0.0.1:{peers}",
    ]
    server = [
        require_program("kube-apiserver", "kubernetes-server"),
        f"--etcd-servers=http://127.0.0.1:{clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder / 'tokens'}",
        f"--service-account-key-file={folder / 'key'}",
        f"--service-account-signing-key-file={folder / 'key'}",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    running = [
        Running(one, {"ETCD_UNSUPPORTED_ARCH": "arm64"}, folder / f"{n}.log")
        for n, one in enumerate((etcd, server))
    ]
    headers = {"Authorization": f"Bearer {token}"}
    options = {"headers": headers, "verify": False, "trust_env": False, "timeout": 30}
    try:
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as client:
            eventually(
                lambda: "Serving securely" in running[1].log.read_text(),
                what=running[1].log.read_text,
            )
            # The server then warns of any pod that the strictest standard would refuse.
            labels = {"pod-security.kubernetes.io/warn": "restricted"}
            namespace = {"metadata": {"name": "pixmill", "labels": labels}}
            eventually(lambda: client.post("api/v1/namespaces", json=namespace).is_success)
            yield client
    finally:
        for process in running:
            process.kill()


def submit(cluster, one):
    path = f"{GROUPS[one['apiVersion']]}/namespaces/pixmill/{one['kind'].lower()}s"
    return cluster.post(path, json=one, params={"dryRun": "All", "fieldValidation": "Strict"})


@pytest.mark.parametrize("name", ["base", "gpu", "monitoring"])
def test_the_api_server_accepts_them_with_no_warning(cluster, name):
    for one in built(name):
        if one["kind"] != "ScaledObject":
            reply = submit(cluster, one)
            assert (reply.status_code, reply.headers.get("warning")) == (201, None), reply.text


def test_the_api_server_refuses_a_misspelling(cluster):
    deployment = next(one for one in built("base") if one["kind"] == "Deployment")
    misspelt = json.loads(json.dumps(deployment).replace("livenessProbe", "livelinessProbe"))
    assert submit(cluster, misspelt).status_code == 400


def test_each_queue_has_its_workers_which_scale_from_zero_by_its_backlog():
    objects = built("gpu")
    deployments, scaled = by_name(objects, "Deployment"), by_name(objects, "ScaledObject")
    (port,) = by_name(objects, "Service")["dispatcher"]["ports"]
    for queue in Queue:
        (container,) = deployments[queue]["template"]["spec"]["containers"]
        (trigger,) = scaled[queue]["triggers"]
        assert container["args"] == ["worker", "--queues", queue]
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) is (queue != "index")
        assert (scaled[queue]["scaleTargetRef"]["name"], scaled[queue]["minReplicaCount"]) == (
            queue,
            0,
        )
        assert trigger["metadata"]["url"].endswith(f":{port['port']}/backlog")
        assert trigger["metadata"]["valueLocation"] == queue


def test_the_page_gets_its_token_from_a_secret_and_prometheus_allows_no_other_site():
    (web,) = by_name(built("base"), "Deployment")["web"]["template"]["spec"]["containers"]
    sources = {variable["name"]: variable.get("valueFrom") for variable in web["env"]}
    assert sources["PIXMILL_WEB_TOKEN"] == {"secretKeyRef": {"name": "web", "key": "token"}}
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert PUBLIC.fullmatch(web[probe]["httpGet"]["path"])
    pod = by_name(built("monitoring"), "Deployment")["prometheus"]["template"]["spec"]
    assert "--web.cors.origin=none" in pod["containers"][0]["args"]
