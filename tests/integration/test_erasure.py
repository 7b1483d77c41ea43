"""Nothing of a deleted image stays in the results bucket or in Redis's log."""

import lance
import pytest

from harness.damage import back_up
from harness.pictures import picture
from harness.rig import eventually
from pixmill.index import maintenance
from pixmill.index.maintenance import Maintenance
from pixmill.index.rebuilding import catch_up, open_writer, rebuild
from pixmill.index.store import Index

pytestmark = pytest.mark.full


def traces(fleet):
    """The files that hold the erased keys, which are too short for Lance to compress."""
    files = back_up(fleet, fleet.results)
    for path in fleet.servers.home.data("redis").rglob("*.aof"):
        files[str(path)] = path.read_bytes()
    return [name for name, body in files.items() if b"secret" in body or "secret" in name]


def test_a_deleted_image_is_erased_while_the_fleet_is_busy_and_rebuilding(breakable, monkeypatch):
    fleet, app = breakable, breakable.app
    monkeypatch.setattr(maintenance, "KEEP_SECONDS", 1)
    monkeypatch.setattr(maintenance, "ERASE_SECONDS", 2)
    fleet.dispatcher()
    fleet.worker()
    for seed in range(8):
        fleet.put(f"{'secret' if seed < 4 else 'public'}/{seed}.jpg", picture(seed))
    fleet.wait_for_counts(done=8)
    index, table = Index(app), catch_up(app)
    # What a writer that was killed before its commit leaves.
    dataset = index.dataset(table)
    lance.fragment.write_fragments(dataset.to_table(), dataset)

    def delete_meanwhile(_):
        for seed in range(4):
            fleet.delete(f"secret/{seed}.jpg")
        fleet.wait_for_counts(done=4)

    rebuild(app, delete_meanwhile)
    assert traces(fleet)

    fleet.put("busy.jpg", picture(9, mark="gate:never"))
    eventually(lambda: fleet.status().pending)
    upkeep = Maintenance(app, index, open_writer(app, index))
    eventually(lambda: upkeep.step() or not traces(fleet), what=lambda: traces(fleet))
    assert catch_up(app).count_rows() == 4
