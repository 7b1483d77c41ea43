"""A mistake gets one clear line and a non-zero exit."""

import shutil
import socket

import pytest

from pixmill_models.runtime.devices import choose_device


def assert_one_line(result, *words):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line


@pytest.fixture
def closed_port():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield unlistening.getsockname()[1]


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        ("status", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refuses the access keys"),
        ("worker", {"AWS_ACCESS_KEY_ID": "wrong"}, "refuses the access keys"),
        ("status", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "No keys"),
        ("status", {"AWS_ENDPOINT_URL": "not an address"}, "Bad AWS_* setting"),
        ("scan", {"image_bucket": "nowhere"}, "no bucket 'nowhere'"),
        ("dispatcher", {"results_bucket": "nowhere"}, "no bucket 'nowhere'"),
        ("status", {"image_bucket": ""}, "PIXMILL_IMAGE_BUCKET"),
        ("dispatcher", {"image_bucket": "same", "results_bucket": "same"}, "its own output"),
        ("worker", {"batch_size": "many"}, "PIXMILL_BATCH_SIZE"),
        ("worker", {"devise": "cpu"}, "Did you mean PIXMILL_DEVICE?"),
        ("status", {"redis_url": "localhost:6379"}, "PIXMILL_REDIS_URL"),
        ("status", {"redis_url": "", "home": "/nonexistent"}, "pixmill up"),
        ("dispatcher", {"words": "/nonexistent/words.txt"}, "word list"),
        ("worker --queues tags", {}, "no queue 'tags'"),
        ("upload /nonexistent", {}, "no file or folder"),
        ("run /nonexistent", {}, "no file or folder"),
        ("run . --out /nonexistent/out.jsonl", {}, "Cannot write"),
        ("scan s3://elsewhere/a", {}, "not 'elsewhere'"),
        ("show nothing.jpg", {}, "no record"),
        ("show \udcff.jpg", {}, "no record"),
        ("scan /usr", {}, "pixmill upload"),
        ("reprocess a.jpg --all", {}, "--all means every image"),
        ("down", {"home": "~no-such-user/stack"}, "PIXMILL_HOME"),
        ("limit fast", {}, "not 'fast'"),
    ],
)
@pytest.mark.full
def test_a_mistake_gets_one_line(fleet, command, settings, words):
    assert_one_line(fleet.cli(*command.split(), **settings), words)


def test_unreachable_servers_are_named_without_their_passwords(fleet, closed_port):
    address = f"127.0.0.1:{closed_port}"
    result = fleet.cli("status", AWS_ENDPOINT_URL=f"http://me:hunter2@{address}")
    assert_one_line(result, "storage", f"me:***@{address}")
    for where in (address, fleet.servers.stack.address("redis")):
        result = fleet.cli("status", redis_url=f"redis://:hunter2@{where}")
        assert_one_line(result, "Redis", where)
        assert "hunter2" not in result.stderr


def test_a_taken_metrics_port_is_an_error(fleet, closed_port):
    assert_one_line(fleet.cli("worker", metrics_port=closed_port), "PIXMILL_METRICS_PORT")


def test_a_captioner_is_refused_as_the_backbone(fleet, small_captioner):
    assert_one_line(fleet.cli("dispatcher", backbone=small_captioner), "not a fixed-resolution")


def test_cuda_where_there_is_none_is_an_error(fleet):
    if choose_device() == "cuda":
        fleet.set(CUDA_VISIBLE_DEVICES="")
    assert_one_line(fleet.cli("worker", device="cuda"), "no usable GPU")


def test_out_never_replaces_a_file_that_holds_no_records(fleet, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Years of notes.")
    assert_one_line(fleet.cli("run", tmp_path, "--out", notes), "other than records")
    assert notes.read_text() == "Years of notes."


@pytest.mark.full
def test_a_damaged_checkpoint_is_named(fleet, small_backbone, tmp_path):
    folder = shutil.copytree(small_backbone, tmp_path / "damaged")
    (folder / "model.safetensors").write_bytes(b"cut short")
    fleet.dispatcher(backbone=folder)
    result = fleet.cli("worker", "--queues", "analyze", PIXMILL_CACHE=tmp_path / "cache")
    assert result.returncode == 1
    assert f"Cannot load {folder}" in result.stderr.splitlines()[-1]
