"""What users stored with an earlier release opens whole, and no model runs on an image.

stored/format-1.zip has every object of both buckets as commit 907f381 left them, and its export:
three made-up pictures and a file that is none, under the default models, and a tagger named
"colours" that was trained on made-up pictures, with its hidden layer narrowed to keep it small.
"""

import json
import zipfile
from pathlib import Path

import pytest

from harness.audit import audit, audit_index
from harness.collection import indexed
from harness.damage import back_up, restore
from harness.rig import Fleet, Servers

pytestmark = pytest.mark.full


def objects(archive, bucket):
    names = (name for name in archive.namelist() if name.startswith(f"{bucket}/"))
    return {name.removeprefix(f"{bucket}/"): archive.read(name) for name in names}


def by_key(export):
    return {row["key"]: row for row in map(json.loads, export.splitlines())}


def test_format_1_of_records_config_trained_models_and_the_index(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        images, results = objects(archive, "images"), objects(archive, "results")
        exported = by_key(archive.read("export.jsonl"))
    options = {"suffix": "", "events": False, "device": "cpu", "processes": 1}
    with Servers(tmp_path / "servers") as servers, Fleet(servers, tmp_path, **options) as fleet:
        restore(fleet, "images", images)
        restore(fleet, "results", results)
        # From the stored index as it is: nothing runs that could build another.
        (hit,) = fleet.json("search", "--since", "2014", "--until", "2014")
        assert (hit["key"], hit["caption"]) == ("photos/red.jpg", exported[hit["key"]]["caption"])

        fleet.dispatcher()
        fleet.worker("analyze,index")
        indexed(fleet, done=3, failed=1)
        for prefix in ("records/", "config/", "models/"):
            stored = {name: body for name, body in results.items() if name.startswith(prefix)}
            assert back_up(fleet, "results", prefix) == stored
        for key, row in by_key(fleet.cli("export").stdout).items():
            assert row.items() >= exported.pop(key).items()
        assert exported == {}
        assert fleet.json("search", "--weak", "red")[0]["key"] == "photos/red.jpg"
        assert audit(fleet, captions=True) + audit_index(fleet) == []

        fleet.json("models", "use", "colours")
        indexed(fleet, done=3, failed=1)
        for key, colour in {"photos/red.jpg": "red", "photos/blue.png": "blue"}.items():
            assert fleet.record(key)["tags"]["items"][0]["label"] == colour
        assert fleet.decoded() == []
