"""The copies that only their files can confirm, and the files that are never called copies."""

import pytest

from harness import documents
from harness.collection import fill
from harness.image_files import cat, dng, saved
from pixmill.index.filters import Filters
from pixmill.index.store import Index
from pixmill.search import duplicates

pytestmark = pytest.mark.full

WIDE = documents.in_space(cat((300, 200)).rotate(180), "Adobe RGB")
IMAGES = {
    **{f"forms/{seed}.png": saved(documents.form(seed), "PNG") for seed in range(3)},
    "forms/2 again.jpg": saved(documents.form(2), "JPEG", quality=90),
    "wide/original.jpg": saved(WIDE, "JPEG", icc_profile=documents.profile_of("Adobe RGB")),
    "wide/stripped.jpg": saved(WIDE, "JPEG", icc_profile=None),
    "cat/whole.jpg": saved(cat((360, 240)), "JPEG"),
    "cat/cut.jpg": saved(cat((720, 480)), "JPEG")[:-12],
    "cat/sensor.dng": dng(cat((480, 320)), cat((480, 320))),
}
GROUPS = [["forms/2 again.jpg", "forms/2.png"], ["wide/original.jpg", "wide/stripped.jpg"]]


@pytest.fixture(scope="module")
def fleet(module_fleet):
    fill(module_fleet, IMAGES, done=len(IMAGES), failed=0)
    return module_fleet


def test_only_true_copies_are_grouped(fleet):
    groups = fleet.json("duplicates")
    assert sorted(sorted(one["key"] for one in group["images"]) for group in groups) == GROUPS
    assert "ends early" in fleet.record("cat/cut.jpg")["image"]["warning"]
    assert fleet.record("cat/sensor.dng")["image"]["format"] == "RAW"


def test_requests_that_run_out_of_time_say_so_and_go_on_from_there(fleet, monkeypatch):
    monkeypatch.setattr(duplicates, "COMPARING_SECONDS", 0)
    cache = duplicates.DuplicatesCache(Index(fleet.app), fleet.app.index_queue)
    answers = [cache.groups(Filters()) for _ in range(12)]
    assert (answers[0][1], answers[-1][1]) == (True, False)
    assert sorted(sorted(one.key for one in group.images) for group in answers[-1][0]) == GROUPS
