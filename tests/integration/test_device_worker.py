"""Batches through a real worker that makes its squares on a device. In fp32 a CPU does so too."""

import numpy as np
import pytest

from harness.metrics import scrape, total
from harness.pictures import picture
from pixmill.results.vectors import decode_vector

WHOLE = picture(32, size=(160, 120))
GOOD = {f"{seed}.jpg": picture(seed, size=(160, 120)) for seed in range(20)}
GOOD["a.png"] = picture(31, format="PNG")
DAMAGED = {
    "cut.jpg": WHOLE[:-700],
    "cut, with an end marker.jpg": WHOLE[:-600] + b"\xff\xd9",
    "table.jpg": WHOLE.replace(b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\x01\x00", 1),
}


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=pytest.mark.cuda)],
)
def test_its_records_are_those_of_a_default_cpu_worker(fleet, device, small_captioner):
    fleet.dispatcher(captions=True, captioner=small_captioner)
    on_device = {"device": device, "precision": "fp32" if device == "cpu" else "auto"}
    for rounds, (prefix, settings) in enumerate({"cpu/": {}, "device/": on_device}.items(), 1):
        for key, data in (GOOD | DAMAGED).items():
            fleet.put(prefix + key, data)
        worker = fleet.worker("analyze,caption", **settings)
        fleet.wait_for_counts(done=len(GOOD) * rounds, failed=len(DAMAGED) * rounds, seconds=120)
        metrics = scrape(worker.address())
        assert worker.terminate() == 0

    for key in GOOD | DAMAGED:
        theirs, ours = (fleet.record(prefix + key) for prefix in ("cpu/", "device/"))
        assert ours.keys() == theirs.keys()
        if "image" in ours:
            sharpness = theirs["image"].pop("sharpness")
            assert ours["image"].pop("sharpness") == pytest.approx(sharpness, abs=0.02)
        for part in ("image", "error"):
            assert ours.get(part) == theirs.get(part)
        assert ours["source"]["sha256"] == theirs["source"]["sha256"]
        if "error" not in ours:
            vectors = [decode_vector(one["embeddings"][0]["vector"]) for one in (ours, theirs)]
            assert np.dot(*vectors) > 0.98
    for stage in ("analyze", "caption"):
        assert total(metrics, "pixmill_step_seconds_count", stage=stage, step="device") > 0
    if device == "cuda":
        assert total(metrics, "pixmill_gpu_memory_used_bytes") > 0
