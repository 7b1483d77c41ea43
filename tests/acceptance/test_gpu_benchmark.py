"""`make bench-gpu`, small and on a CPU, so that it is known to work when a GPU is at hand."""

import hashlib
import io
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
from PIL import Image

from benchmarks.isolation import can_isolate
from benchmarks.photos import made_distinct, mixed_web_jpegs
from harness.rig import ROOT

pytestmark = pytest.mark.full


def run_module(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=800)


def test_it_measures_every_contender_that_is_installed(small_backbone, small_captioner):
    result = run_module(
        "benchmarks.gpu",
        *("--device", "cpu", "--skip-trials", "--worker-cores", "1"),
        *("--workloads", "camera=4", "web=48", "web-captions=4"),
        *("--set", f"PIXMILL_BACKBONE={small_backbone}", f"PIXMILL_CAPTIONER={small_captioner}"),
    )
    output = result.stdout
    assert result.returncode == 0, output + result.stderr
    assert output.count("every image has a record, and none failed") == 3
    assert "analyze/infer" in output
    assert "a lone upload has its caption after" in output
    for package, title in (("ray", "Ray Data"), ("daft", "Daft")):
        if find_spec(package) and can_isolate():
            assert re.search(rf"web +{title} +\d", output)
            assert output.count("times the faster peer") == 2
        else:
            assert f"{title} is left out" in output


@pytest.mark.parametrize("peer", ["ray", "daft"])
def test_a_peer_refuses_to_run_outside_the_network_namespace(peer):
    assert "only in a network namespace" in run_module(f"benchmarks.{peer}_peer", "[]").stderr


def test_web_jpegs_are_mixed_and_every_object_is_distinct():
    jpegs = mixed_web_jpegs(None)
    images = [Image.open(io.BytesIO(jpeg)) for jpeg in jpegs]
    assert sum("icc_profile" in image.info for image in images) == len(images) // 8
    assert {image.mode for image in images} == {"RGB", "L"}
    assert any(image.info.get("progressive") for image in images)
    assert any(image.height > image.width for image in images)

    copies = [made_distinct(jpegs[0], key) for key in ("a", "b")]
    assert len({hashlib.sha256(copy).digest() for copy in copies}) == 2
    assert Image.open(io.BytesIO(copies[0])).tobytes() == images[0].tobytes()
