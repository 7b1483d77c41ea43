"""`models use`, the stored models, and models that other packages add."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.colours import coloured
from harness.pictures import picture
from harness.proxy import s3_error
from harness.small_models import prepared_backbone, trained_on_colours
from pixmill.errors import PixmillError
from pixmill.training import catalog
from pixmill_models.runtime.errors import ModelError

DOCS = Path(__file__).parents[2] / "docs"


def use(app, name):
    before = app.stored_config().models
    return catalog.use(app.model_store, app.configure, before, name, captions=None)


@pytest.fixture(scope="module")
def head(tmp_path_factory, small_backbone):
    return trained_on_colours("tagger", tmp_path_factory.mktemp("data"), small_backbone, epochs=3)


@pytest.mark.parametrize("images", [20, pytest.param(1000, marks=pytest.mark.full)])
@pytest.mark.full
def test_switching_to_a_tagger_and_back_reads_no_image(fleet, proxy, head, images):
    for seed in range(images):
        fleet.put(f"{seed}.png", coloured(seed)[0])
    fleet.set(AWS_ENDPOINT_URL=proxy.url)
    fleet.dispatcher()
    fleet.worker()
    fleet.json("scan")
    fleet.wait_for_counts(done=images, seconds=600)
    before = fleet.record("0.png")
    fleet.app.model_store.save(head, overwrite=False)

    def downloads():
        gets = (one for one in list(proxy.requests) if one.method == "GET")
        return sum(one.path.startswith(f"/{fleet.images}/") for one in gets)

    assert downloads() == images
    assert fleet.json("models", "use", "mine")["tagger"] == "mine"
    fleet.wait_for_counts(done=images, seconds=600)
    models = {fleet.record(f"{seed}.png")["tags"]["model"] for seed in range(images)}
    assert models == {head.card.model}
    assert [one["name"] for one in fleet.json("models", "list") if one["in_use"]] == [
        "default-embedder",
        "default-captioner",
        "mine",
    ]

    fleet.json("models", "use", "default")
    fleet.wait_for_counts(done=images, seconds=600)
    assert fleet.record("0.png") == before
    assert downloads() == images


@pytest.mark.full
def test_a_choice_outlives_redis_and_a_dispatcher_that_restarts_with_its_words(
    fleet, head, tmp_path
):
    (words := tmp_path / "words.txt").write_text("cat\ndog\n")
    fleet.dispatcher(words=words).kill()
    fleet.app.model_store.save(head, overwrite=False)
    use(fleet.app, "mine")
    fleet.app.redis.flushall()

    fleet.dispatcher(words=words).kill()
    assert fleet.app.ledger.config().models.chosen["tagger"].name == "mine"

    words.write_text("cat\nowl\n")
    fleet.dispatcher(words=words)
    assert fleet.app.ledger.config().models.chosen == {}


def test_a_head_and_another_backbone_are_never_used_together(fleet, head, tmp_path, small_backbone):
    other = prepared_backbone(tmp_path / "other", seed=1)
    fleet.app.model_store.save(head, overwrite=False)
    use(fleet.app, "mine")

    changed = fleet.cli("dispatcher", backbone=other)
    assert changed.returncode == 1
    assert "'mine' was made for the backbone small-siglip@" in changed.stderr

    use(fleet.app, "default")
    fleet.dispatcher(backbone=other)
    with pytest.raises(ModelError, match="cannot run on other@"):
        use(fleet.app, "mine")
    assert fleet.app.configs.read().models.chosen == {}


def test_a_name_is_not_taken_silently_and_the_fleet_keeps_its_revision(
    fleet, head, tmp_path, small_backbone
):
    model_store = fleet.app.model_store
    later = trained_on_colours("tagger", tmp_path / "data", small_backbone, epochs=1)
    model_store.save(head, overwrite=False)
    models = use(fleet.app, "mine")

    with pytest.raises(PixmillError, match="took the name 'mine'"):
        model_store.save(later, overwrite=False)
    assert model_store.card("mine") == head.card
    model_store.save(later, overwrite=True)

    assert model_store.card("mine") == later.card
    assert model_store.load("mine", models.chosen["tagger"].revision) == head
    assert "An earlier 'mine' is in use" in fleet.cli("models", "list").stderr
    earlier = f"mine@{head.card.revision[:12]}"
    assert f"models use {earlier}` goes back" in fleet.cli("models", "use", "mine").stdout
    assert use(fleet.app, earlier) == models


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + b"\x7f", "not those that its card names"),
        ("card.json", lambda data: data.replace(b'"blue"', b'"teal"'), "not those that its card"),
        ("card.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer Pixmill"),
        ("card.json", lambda data: data[:50], "is damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_before_any_worker_loads_it(
    fleet, head, tmp_path, monkeypatch, file, damage, message
):
    fleet.app.configure()
    monkeypatch.setenv("PIXMILL_CACHE", str(tmp_path / "cache"))
    fleet.app.model_store.save(head, overwrite=False)
    key = f"models/mine/{head.card.revision}/{file}"
    fleet.s3.put_object(Bucket=fleet.results, Key=key, Body=damage(fleet.app.results.read(key)[1]))

    with pytest.raises(ModelError, match=message):
        use(fleet.app, "mine")
    assert fleet.app.configs.read().models.chosen == {}


OTHERS = '''
import numpy as np
from pixmill_models.pixels import Square

class Picky:
    """Takes two at a time, and fails on a red picture."""
    name, square, batch_size = "picky@1", Square(side=8, resample=2), 2
    def __init__(self, device): pass
    def caption(self, images):
        if any(image[0, 0, 0] > 180 for image in images):
            raise ValueError("too red")
        return ["Not red." for _ in images]

class Half:
    name, square, batch_size = "half@1", None, 8
    def __init__(self, device): pass
    def embed(self, vectors): return np.stack(vectors)[:, :16]

class Broken(Half):
    def embed(self, vectors): return np.stack(vectors) @ np.ones((768, 2))
'''
OTHER_POINTS = """
[project.entry-points."pixmill.captioners"]
picky = "pixmill_brightness:Picky"
[project.entry-points."pixmill.embedders"]
half = "pixmill_brightness:Half"
broken = "pixmill_brightness:Broken"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Where pip has installed the package of the docs, with more models in it."""
    page = (DOCS / "plugins.md").read_text()
    package, target = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("site")
    code, project = (
        re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "toml")
    )
    (package / "pixmill_brightness.py").write_text(code + OTHERS)
    (package / "pyproject.toml").write_text(project + OTHER_POINTS)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    return target


@pytest.mark.full
def test_a_package_adds_models_and_an_image_that_breaks_one_fails_alone(
    fleet, site, small_captioner
):
    fleet.set(PYTHONPATH=site, attempts=1, captioner=small_captioner)
    fleet.dispatcher()
    fleet.worker("analyze,caption", faults=False)
    for name, colour in {"dark": "#112", "bright": "#afe", "red": "#f00"}.items():
        fleet.put(f"{name}.png", picture(0, colour=colour, format="PNG"))
    fleet.wait_for_counts(done=3)

    fleet.json("models", "use", "brightness")
    fleet.json("models", "use", "half")
    fleet.json("models", "use", "picky", "--captions")
    fleet.wait_for_counts(done=2, failed=1)

    for name in ("dark", "bright"):
        record = fleet.record(f"{name}.png")
        assert record["tags"]["model"] == "brightness@1"
        assert [tag["label"] for tag in record["tags"]["items"]] == [name]
        assert record["embeddings"][1]["model"] == "half@1"
        assert record["caption"] == {"model": "picky@1", "text": "Not red."}
    assert "too red" in fleet.record("red.png")["error"]["message"]
    listed = json.loads(fleet.cli("models", "list", "--json").stdout)
    assert {one["name"] for one in listed if one["in_use"]} == {"brightness", "half", "picky"}

    fleet.json("models", "use", "default")
    fleet.wait_for_counts(done=3)
    assert "error" not in fleet.record("red.png")
    assert "fails on a blank input" in fleet.cli("models", "use", "broken").stderr


@pytest.mark.full
def test_an_image_that_only_a_pixel_model_cannot_read_recovers_after_switching_back(
    fleet, site, proxy
):
    fleet.set(PYTHONPATH=site)
    fleet.dispatcher()
    fleet.worker(faults=False, AWS_ENDPOINT_URL=proxy.url)
    fleet.put("old.jpg", picture(0))
    fleet.wait_for_counts(done=1)
    before, archived = fleet.record("old.jpg"), s3_error(403, "InvalidObjectState", "Archived.")
    proxy.meddle = lambda one: one.method == "GET" and one.path.endswith("old.jpg") and archived

    fleet.json("models", "use", "brightness")
    fleet.wait_for_counts(failed=1)
    fleet.json("models", "use", "default")
    fleet.wait_for_counts(done=1)

    assert fleet.record("old.jpg") == before


@pytest.mark.full
def test_an_image_overwritten_during_a_switch_does_not_keep_its_old_vector(fleet, site, proxy):
    fleet.set(PYTHONPATH=site)
    fleet.dispatcher()
    fleet.worker(faults=False, AWS_ENDPOINT_URL=proxy.url)
    fleet.put("a.jpg", picture(0))
    fleet.put("b.jpg", picture(1))
    fleet.wait_for_counts(done=2)
    overwrites = [picture(1)]

    def overwrite_before_the_download(request):
        if request.method == "GET" and request.path.endswith("/a.jpg") and overwrites:
            fleet.put("a.jpg", overwrites.pop())

    proxy.meddle = overwrite_before_the_download
    fleet.json("models", "use", "brightness")
    fleet.wait_for_counts(done=2)

    assert not overwrites
    assert fleet.record("a.jpg")["embeddings"] == fleet.record("b.jpg")["embeddings"]
