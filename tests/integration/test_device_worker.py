"""A batch through a real spawned worker that decodes on its device."""

import numpy as np
import pytest

from harness.metrics import scrape, total
from harness.pictures import picture, sha256
from pixmill.results.vectors import decode_vector

JPEGS = {f"{seed}.jpg": picture(seed, size=(160, 120)) for seed in range(20)}
# It passes for whole, and only a decoder finds that a table is wrong.
BAD_TABLE = picture(30).replace(b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\x01\x00", 1)
OTHERS = {"a.png": picture(31, format="PNG"), "cut.jpg": picture(32)[:-100], "table.jpg": BAD_TABLE}


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=pytest.mark.cuda)],
)
def test_its_records_are_those_of_a_worker_that_decodes_on_the_cpu(fleet, device):
    fleet.dispatcher()
    for prefix, settings in (("cpu/", {}), ("device/", {"device": device, "decoder": "device"})):
        fleet.decode_log.unlink(missing_ok=True)
        for key, data in (JPEGS | OTHERS).items():
            fleet.put(prefix + key, data)
        worker, rounds = (
            fleet.worker(precision="fp32" if device == "cpu" else "auto", **settings),
            len(fleet.processes) - 1,
        )
        fleet.wait_for_counts(done=21 * rounds, failed=2 * rounds, seconds=300)
        process, *_ = fleet.app.workers.alive()
        metrics = scrape(process.metrics)
        worker.terminate()

    assert sorted(fleet.decoded()) == sorted(map(sha256, OTHERS.values()))
    for key in JPEGS | OTHERS:
        theirs, ours = (fleet.record(prefix + key) for prefix in ("cpu/", "device/"))
        assert [ours.get(part) for part in ("image", "error")] == [
            theirs.get(part) for part in ("image", "error")
        ]
        assert (ours.keys(), ours["source"]["sha256"]) == (
            theirs.keys(),
            theirs["source"]["sha256"],
        )
        if "error" not in ours:
            vectors = [decode_vector(one["embeddings"][0]["vector"]) for one in (ours, theirs)]
            assert np.dot(*vectors) > 0.98
    assert total(metrics, "pixmill_step_seconds_count", step="device") > 0
    if device == "cuda":
        assert total(metrics, "pixmill_gpu_memory_used_bytes") > 0
