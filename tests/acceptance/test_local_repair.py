"""`up` on a home that lost files, or whose files or disk are in a bad state.

One stack is run once, and each test damages a copy of its home. A test that needs no worker starts
only Redis and MinIO, as `up` does first.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest

from harness.laptop import Laptop, save_pictures
from harness.rig import PIXMILL
from harness.small_models import trained_on_colours
from pixmill.cli.startup import bring_up
from pixmill.errors import PixmillError
from pixmill.local import stack
from pixmill.local.home import Home
from pixmill.local.repair import readable_models
from pixmill.results.config import Config, Intake, default_models
from pixmill.training import catalog
from pixmill_models.runtime.cache import cache_folder

CONFIG = "config/images.json"
full = pytest.mark.full


@contextmanager
def only_servers(laptop):
    """Redis and MinIO, and this process as their client. What is raised ends them."""

    class Done(Exception):
        pass

    with mock.patch.dict(os.environ, laptop.variables, clear=True):
        try:
            with stack.starting(Home(laptop.home), temporary=False) as app, app.redis:
                yield app
                raise Done
        except Done:
            pass


def start(laptop, *, repair=False):
    """What `up` does before it waits for a worker. Returns the config that it arrived at."""
    with mock.patch.dict(os.environ, laptop.variables, clear=True):
        try:
            app, config = bring_up(Home(laptop.home), temporary=False, may_repair=repair)
            app.redis.close()
            return config
        finally:
            stack.down(Home(laptop.home))


@pytest.fixture(scope="module")
def original(tmp_path_factory, small_backbone):
    """A home with three finished images, an exclusion and a trained tagger in use."""
    folder = tmp_path_factory.mktemp("original")
    laptop = Laptop(folder / "home", PIXMILL_PROCESSES="1")
    head = trained_on_colours("tagger", folder / "colours", small_backbone, epochs=1)
    choices = {
        "PIXMILL_BACKBONE": str(small_backbone),
        "PIXMILL_CAPTIONS": "false",
        "PIXMILL_EXCLUDE": "private/",
    }
    with only_servers(Laptop(laptop.home, **choices)) as app:
        app.model_store.save(head, overwrite=False)
        catalog.use(app.model_store, app.configure, app.configure().models, "mine", captions=None)
        config = app.stored_config()
    laptop("run", save_pictures(folder / "photos", 3))
    return laptop.home, config


@pytest.fixture
def config(original):
    return original[1]


@pytest.fixture
def laptop(original, tmp_path):
    copy = Laptop(shutil.copytree(original[0], tmp_path / "my home"), PIXMILL_PROCESSES="1")
    yield copy
    stack.down(Home(copy.home))


def results(laptop):
    return laptop.home / "minio-data" / "results"


def append_only_file(laptop):
    (path,) = (laptop.home / "redis-data").glob("appendonlydir/*.incr.aof")
    return path


def records(laptop):
    files = (results(laptop) / "records").rglob("xl.meta")
    return {str(path.relative_to(laptop.home)): path.read_bytes() for path in files}


def choices(config):
    return config.models, config.intake.exclude, config.intake.paused


@full
@pytest.mark.parametrize("lost", [["images"], ["results"], ["images", "results"]])
@pytest.mark.parametrize("by_first_release", [False, True])
def test_a_bucket_that_is_missing_is_not_made_again(laptop, lost, by_first_release):
    folders = [laptop.home / "minio-data" / bucket for bucket in lost]
    for folder in folders:
        shutil.rmtree(folder)
    if by_first_release:
        stored = json.loads((laptop.home / "stack.json").read_text())
        old = ("format", "id", "access_key", "secret_key", "redis_password", "ports")
        (laptop.home / "stack.json").write_text(json.dumps({name: stored[name] for name in old}))

    with pytest.raises(PixmillError, match="Cannot find") as refusal:
        start(laptop)

    assert shlex.split(str(refusal.value).rpartition(": ")[2]) == ["mkdir", *map(str, folders)]
    assert not any(folder.exists() for folder in folders)
    assert laptop.processes() == []


@full
def test_without_its_results_a_stack_goes_on_as_told_and_keeps_its_choices(laptop, config):
    shutil.rmtree(results(laptop))
    advice = laptop("up", status=1).stderr.rpartition(": ")[2]
    subprocess.run(advice, shell=True, check=True)

    assert choices(start(laptop, repair=True)) == choices(config)


@full
def test_after_a_power_cut_one_command_brings_everything_back(laptop, config):
    before, file = records(laptop), results(laptop) / CONFIG / "xl.meta"
    assert len(before) == 3
    with append_only_file(laptop).open("ab") as aof:
        aof.write(bytes(4096))
    os.truncate(file, 3000)
    for index in (laptop.home / "prometheus-data").glob("chunks_head"):
        (index / "000001").write_bytes(b"not a chunk" * 10)
        (index / "000003").write_bytes(b"not a chunk" * 10)

    refusal = laptop("up", status=1).stderr
    assert "ended in zeros" in refusal
    assert "is damaged. `pixmill up --repair` puts back the copy that Redis has." in refusal
    assert laptop.processes() == []
    remarks = laptop("up", "--repair").stderr

    assert "Nothing was reset." in remarks
    assert "Prometheus's data was damaged" in remarks
    (kept,) = (laptop.home / "stack-damaged").glob("config-*.json")
    assert config.model_dump_json().partition('"models"')[2][:2000] in kept.read_text()
    assert laptop.json("status", "--wait")["done"] == 3
    assert records(laptop) == before


@full
@pytest.mark.parametrize("damaged", ["*.incr.aof", "*.base.rdb", "*.manifest"])
def test_redis_starts_by_itself_whichever_of_its_files_is_damaged(laptop, config, damaged):
    (path,) = (laptop.home / "redis-data").glob(f"appendonlydir/{damaged}")
    content = bytearray(path.read_bytes())
    content[:12] = b"not Redis's\n"
    path.write_bytes(content)

    with only_servers(laptop) as app:
        assert app.ledger.config() is None
        assert choices(app.configure()) == choices(config)

    kept = laptop.home / "stack-damaged" / path.relative_to(laptop.home)
    assert kept.read_bytes() == content


@full
def test_a_config_with_no_copy_is_reset_only_when_asked_and_then_paused(laptop, config, capsys):
    with only_servers(laptop) as app:
        version, body = app.results.read(CONFIG)
        app.results.write(CONFIG, body[: body.index(b'"since"')], replacing=version.etag)
        app.redis.flushall()
    with pytest.raises(PixmillError, match=r"--repair` keeps what can be read of it"):
        start(laptop)

    repaired = start(laptop, repair=True)
    assert choices(repaired) == (config.models, [], True)
    assert not repaired.intake.covers("private/a.jpg")
    assert "were reset: PIXMILL_INCLUDE, PIXMILL_EXCLUDE" in capsys.readouterr().err

    shutil.rmtree(results(laptop) / CONFIG)
    shutil.rmtree(laptop.home / "redis-data")
    with pytest.raises(PixmillError, match=r"images.json is missing. `pixmill up --repair`"):
        start(laptop)


def test_a_config_that_ends_early_gives_each_choice_whole_or_names_it_as_reset():
    defaults = default_models()
    models = defaults.model_copy(update={"words": ["cat", "dog"], "captions": False})
    body = Config(models=models, intake=Intake(since=0)).model_dump_json().encode()
    for end in range(0, len(body), 7):
        found, lost = readable_models(body[:end] + bytes(end % 2))
        assert found.words == (defaults.words if "the words" in lost else models.words)
        assert found.captions is ("whether captions are on" in lost)
    assert readable_models(body[:-1]) == (models, [])
    of_first_release = re.sub(rb'"word_recipe":\d+,', b"", body)
    assert readable_models(of_first_release[:-1])[0].word_recipe == 1


@full
def test_a_deleted_model_comes_back_from_the_cache_or_gives_way_to_the_default(laptop, config):
    shutil.rmtree(results(laptop) / "models")
    with pytest.raises(PixmillError, match=r"'mine', cannot be loaded.*--repair` puts it back"):
        start(laptop)
    assert choices(start(laptop, repair=True)) == choices(config)

    shutil.rmtree(results(laptop) / "models")
    card = cache_folder() / "trained" / f"{config.models.chosen['tagger'].revision}.json"
    card.unlink()
    with pytest.raises(PixmillError, match=r"--repair` switches to the default tagger"):
        start(laptop)
    without = config.models.model_copy(update={"chosen": {}})
    assert choices(start(laptop, repair=True)) == (without, ["private/"], False)


@full
def test_a_full_disk_is_named(tmp_path):
    """The disk is a small file system that only this command sees."""
    script = 'mount -t tmpfs -o size=1m disk "$PIXMILL_HOME" && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *PIXMILL, "up"]
    result = subprocess.run(command, env=Laptop(tmp_path).variables, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"The disk that holds {tmp_path} is full" in result.stderr
