"""Workers die, freeze and choke. No image is lost, and none is counted twice."""

import signal
from collections import Counter

import psutil
import pytest

from harness.audit import audit
from harness.pictures import picture, sha256
from harness.rig import eventually
from pixmill.state.worker_registry import ready

pytestmark = pytest.mark.full


def hold_a_batch(fleet, images):
    """Have the one worker claim all of `images` together. Its first batch is a single image."""
    fleet.put("first.jpg", picture(1000))
    fleet.wait_for_counts(done=1)
    fleet.app.configure(lambda config: config.with_intake(paused=True))
    for key, image in images.items():
        fleet.put(key, image)
    eventually(lambda: fleet.status().pending == len(images))
    fleet.app.configure(lambda config: config.with_intake(paused=False))


def wait_until_decoding(fleet, count):
    """That batch has its files, and has begun on the first."""
    eventually(lambda: len(fleet.decoded()) > 1)
    assert fleet.status().stages["analyze"].running == count


def test_a_killed_workers_images_are_taken_up_within_30_seconds_by_default(fleet):
    del fleet.variables["PIXMILL_LEASE_SECONDS"]
    fleet.dispatcher()
    doomed = fleet.worker()
    hold_a_batch(fleet, {f"{seed}.jpg": picture(seed, mark="gate:open") for seed in range(6)})
    eventually(lambda: fleet.status().stages["analyze"].running == 6)
    fleet.worker()

    doomed.kill()
    (fleet.folder / "open").touch()
    fleet.wait_for_counts(done=7, seconds=30)

    assert audit(fleet) == []
    assert fleet.outcomes() == {"done": 7}


def test_killing_only_a_workers_first_process_leaves_none_of_the_others(fleet):
    fleet.dispatcher()
    worker = fleet.worker()
    family = worker.family()

    worker.process.kill()

    def is_dead(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(family) >= 3
    eventually(lambda: all(map(is_dead, family)))


def test_a_healthy_task_that_outlasts_several_leases_is_started_once(fleet):
    fleet.dispatcher()
    fleet.worker(processes=2)
    fleet.put("slow.jpg", picture(1, mark="sleep:10"))
    fleet.wait_for_counts(done=1)

    assert len(fleet.decoded()) == 1
    assert fleet.outcomes() == {"done": 1}


def test_a_frozen_workers_late_writes_replace_nothing_and_bring_nothing_back(fleet):
    fleet.dispatcher()
    sleeper = fleet.worker()
    keys = ["overwritten.jpg", "deleted.jpg", "untouched.jpg"]
    hold_a_batch(fleet, {key: picture(seed, mark="gate:open") for seed, key in enumerate(keys)})
    wait_until_decoding(fleet, 3)
    sleeper.freeze()
    (fleet.folder / "open").touch()
    fleet.put("overwritten.jpg", picture(50))
    fleet.delete("deleted.jpg")
    fleet.worker()
    fleet.wait_for_counts(done=3)
    records = fleet.listing(fleet.results, "records/")

    sleeper.thaw()
    sleeper.terminate()
    fleet.list_now()
    fleet.wait_for_counts(done=3)

    assert fleet.listing(fleet.results, "records/") == records
    assert audit(fleet) == []
    assert fleet.outcomes()["done"] == 3


def test_writes_that_arrive_long_after_their_worker_died_are_refused_or_undone(fleet, proxy):
    fleet.dispatcher()
    doomed = fleet.worker(AWS_ENDPOINT_URL=proxy.url)
    held, gate = [], fleet.folder / "open"

    def delay_writes(request):
        if request.method == "PUT" and "first" not in request.path:
            held.append(request.path)
            eventually(gate.exists)

    proxy.meddle = delay_writes
    hold_a_batch(fleet, {"overwritten.jpg": picture(1), "deleted.jpg": picture(2)})
    eventually(lambda: len(held) == 2)
    doomed.kill()
    fleet.put("overwritten.jpg", picture(3))
    fleet.delete("deleted.jpg")
    fleet.worker()
    fleet.wait_for_counts(done=2)

    gate.touch()
    eventually(lambda: fleet.record("deleted.jpg"))
    # The first listing spares it, as it may be the start of a restore.
    for missing in (1, 0):
        fleet.list_now()
        fleet.wait_for_counts(done=2, missing=missing)

    assert fleet.record("deleted.jpg") is None
    assert audit(fleet) == []


@pytest.mark.parametrize("mark", ["crash", "hang", "raise"])
def test_an_image_that_wrecks_its_process_fails_alone_after_a_few_tries(fleet, mark):
    fleet.set(time_limit=2, attempts=2, lease_seconds=2)
    fleet.dispatcher()
    fleet.worker()
    images = {f"{seed}.jpg": picture(seed) for seed in range(7)}
    images["3.jpg"] = picture(3, mark=mark)
    hold_a_batch(fleet, images)
    fleet.wait_for_counts(done=7, failed=1, seconds=90)

    assert fleet.record("3.jpg")["error"]["code"] == "crashed"
    assert fleet.decoded().count(sha256(images["3.jpg"])) == 3  # in its batch, then twice alone
    assert audit(fleet) == []

    fleet.app.redis.flushall()
    fleet.wait_for_counts(done=7, failed=1)
    assert fleet.decoded().count(sha256(images["3.jpg"])) == 3


def test_an_image_whose_download_never_ends_fails_and_new_bytes_get_their_own_tries(
    servers, new_fleet, proxy
):
    with new_fleet(servers, events=False, time_limit=2, attempts=1, lease_seconds=2) as fleet:
        downloads, gate = Counter(), fleet.folder / "open"

        def hang(request):
            key = request.path.rpartition("/")[2]
            if request.method == "GET" and key.endswith(".jpg"):
                downloads[key] += 1
                if key == "replaced.jpg" and downloads[key] == 2:
                    fleet.put(key, picture(3))
                eventually(lambda: downloads[key] > 2 or gate.exists(), seconds=120)

        proxy.meddle = hang
        fleet.put("stuck.jpg", picture(1))
        fleet.put("replaced.jpg", picture(2))
        fleet.dispatcher()
        fleet.json("scan")
        fleet.worker(AWS_ENDPOINT_URL=proxy.url)
        fleet.wait_for_counts(done=1, failed=1, seconds=90)
        gate.touch()

        assert fleet.record("stuck.jpg")["error"]["code"] == "crashed"
        assert fleet.record("replaced.jpg")["source"]["sha256"] == sha256(picture(3))


def test_a_batch_that_runs_out_of_memory_is_split(fleet):
    fleet.dispatcher()
    worker = fleet.worker(IMAGES_THAT_FIT=3, batch_seconds=60)
    hold_a_batch(fleet, {f"{seed}.jpg": picture(seed) for seed in range(16)})
    fleet.wait_for_counts(done=17)

    assert "Out of memory with 16 images" in worker.log.read_text()
    assert len(fleet.decoded()) == 17
    assert audit(fleet) == []


def test_a_batch_whose_squares_do_not_fit_is_claimed_again_in_halves(fleet):
    fleet.dispatcher()
    fleet.worker(SQUARES_THAT_FIT=3, batch_seconds=60)
    hold_a_batch(fleet, {f"{seed}.jpg": picture(seed) for seed in range(16)})
    fleet.wait_for_counts(done=17)
    assert audit(fleet) == []


@pytest.mark.parametrize("step", ["decode", "infer"])
def test_a_batch_that_proves_slow_keeps_what_it_has_and_hands_back_the_rest(fleet, step):
    fleet.set(time_limit=4, batch_seconds=0.5, attempts=1)
    fleet.dispatcher()
    worker = fleet.worker(SLOW_AFTER_GATE=fleet.folder / "slow" if step == "infer" else "never")
    for seed in range(100, 130):
        fleet.put(f"{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=30)
    (fleet.folder / "slow").touch()
    mark = "sleep:0.6" if step == "decode" else None
    fleet.json("pause")
    for seed in range(12):
        fleet.put(f"{seed}.jpg", picture(seed, mark=mark))
    eventually(lambda: fleet.status().pending == 12)
    fleet.json("resume")
    fleet.wait_for_counts(done=42)

    assert "time limit" not in worker.log.read_text().lower()
    assert fleet.outcomes() == {"done": 42}


def test_a_new_upload_does_not_wait_for_the_batches_of_a_backfill(fleet):
    fleet.dispatcher()
    fleet.list_now()
    for seed in range(8):
        fleet.put(f"{seed}.jpg", picture(seed, mark="gate:open"))
    eventually(lambda: fleet.status().pending == 8)
    fleet.app.ledger.demote_waiting()
    fleet.worker()
    eventually(lambda: len(fleet.decoded()) == 2)

    fleet.put("new.jpg", picture(99))
    eventually(lambda: fleet.record("new.jpg"), seconds=10)
    (fleet.folder / "open").touch()
    fleet.wait_for_counts(done=9)


def test_sigterm_lets_a_short_batch_finish(fleet):
    fleet.dispatcher()
    worker = fleet.worker()
    hold_a_batch(fleet, {f"{seed}.jpg": picture(seed, mark="sleep:2") for seed in range(3)})
    wait_until_decoding(fleet, 3)

    assert worker.terminate() == 0

    assert (fleet.status().done, fleet.status().workers) == (4, 0)
    assert audit(fleet) == []


def test_sigterm_hands_back_a_batch_that_outlasts_the_grace_period(fleet):
    fleet.set(lease_seconds=600)
    fleet.dispatcher()
    worker = fleet.worker(grace_seconds=1)
    hold_a_batch(fleet, {f"{seed}.jpg": picture(seed, mark="gate:open") for seed in range(3)})
    wait_until_decoding(fleet, 3)

    worker.process.send_signal(signal.SIGTERM)
    assert worker.process.wait(20) == 0

    assert fleet.status().stages["analyze"].waiting == 3
    assert ready(fleet.app.workers.alive(), "analyze", fleet.app.ledger.models_digest()) == []
    (fleet.folder / "open").touch()
    fleet.worker()
    fleet.wait_for_counts(done=4)
    assert fleet.outcomes() == {"done": 4}
