"""`status` neither hides unfinished work nor promises too early an end."""

import threading

import pytest

from harness.pictures import picture
from harness.rig import eventually

pytestmark = pytest.mark.full


def test_waiting_tells_of_cancelled_images_and_fails_if_they_were_waited_for(fleet):
    fleet.dispatcher()
    fleet.put("a.jpg", picture(1))
    eventually(lambda: fleet.status().pending)
    waiting = fleet.start("status", "--wait")
    eventually(lambda: "No worker is ready" in waiting.log.read_text())
    fleet.json("cancel")
    assert waiting.process.wait(60) == 1
    assert "Cancelled, and not processed: 1 image" in waiting.log.read_text()

    later = fleet.cli("status", "--wait", "--json")
    assert (later.returncode, "Cancelled, and not processed" in later.stderr) == (0, True)


def test_time_left_comes_from_decoded_images_and_is_unknown_while_storage_hangs(fleet, proxy):
    fleet.dispatcher()
    fleet.worker(AWS_ENDPOINT_URL=proxy.url, batch_seconds=0.5)
    for number in range(20):
        fleet.put(f"bad{number}.jpg", b"no image")
    fleet.wait_for_counts(failed=20)
    fleet.json("pause")
    for seed in range(40):
        fleet.put(f"{seed}.jpg", picture(seed, mark="sleep:0.5"))
    eventually(lambda: fleet.status().pending == 40)
    fleet.json("resume")
    status = eventually(lambda: (now := fleet.status()).seconds_left and now)
    # At most three batches sleep at once.
    assert status.seconds_left >= 0.5 * status.pending / 3

    is_over = threading.Event()
    proxy.meddle = lambda _: is_over.wait(60) and None
    try:
        eventually(lambda: fleet.status().seconds_left is None, seconds=30)
    finally:
        is_over.set()
