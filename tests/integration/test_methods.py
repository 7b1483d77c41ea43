"""Each method, from a file of labels to the records that a running worker writes."""

import base64
import re

import numpy as np
import pytest

from harness.colours import TEAMS, caption_of, coloured, train_and_test
from harness.rig import ROOT
from harness.small_models import trained_on_colours
from pixmill_models.checkpoints import SIGLIP2

NEW = range(2000, 2008)
full = pytest.mark.full


def finish_new_images(fleet, queues="analyze", *, most=2):
    """Returns each key's colours."""
    fleet.dispatcher()
    fleet.worker(queues)
    colours = {}
    for seed in NEW:
        data, colours[f"{seed}.png"] = coloured(seed, most=most)
        fleet.put(f"{seed}.png", data)
    fleet.wait_for_counts(done=len(NEW))
    return colours


def switch(fleet, name, *options):
    fleet.json("models", "use", name, *options)
    fleet.wait_for_counts(done=len(NEW), seconds=180)


def model_of(card):
    return f"{card['method']}:{card['name']}@{card['revision'][:12]}"


@pytest.mark.parametrize(
    ("method", "options", "reads_pixels"),
    [
        ("tagger", [], False),
        pytest.param("thresholds", [], False, marks=full),
        pytest.param("cnn-thop", ["--epochs", 4], True, marks=full),
        pytest.param("gan-w", ["--epochs", 8], False, marks=full),
        pytest.param("gan-w", ["--epochs", 8, "--condition", "inception"], True, marks=full),
    ],
)
@pytest.mark.full
def test_a_tagger_learns_and_a_running_worker_serves_it(
    fleet, tmp_path, method, options, reads_pixels
):
    if method == "gan-w":
        pytest.importorskip("gensim")
    if method == "thresholds":
        # Only the real backbone knows what a word means.
        (tmp_path / "words.txt").write_text("flag\n")
        fleet.set(backbone=SIGLIP2.source, words=tmp_path / "words.txt")
    train, test = train_and_test(tmp_path / "data", size=50)
    colours = finish_new_images(fleet)

    card = fleet.json("train", method, train, "--name", "mine", *options)
    scores = fleet.json("evaluate", "tags", test, "--model", "mine")
    switch(fleet, "mine")

    # Giving every colour to every image has an F1 of 0.6 and a CMD of 0; guessing, a CMD of 0.1.
    # On Inception's features, seeds alone move them from 0.77 to 0.87, and from 0.33 to 0.53.
    least_f1, least_cmd = (0.7, 0.2) if "inception" in options else (0.8, 0.35)
    assert scores["f1"] > least_f1
    assert scores["cmd"] > least_cmd
    tags = {key: fleet.record(key)["tags"] for key in colours}
    assert {one["model"] for one in tags.values()} == {scores["model"]} == {model_of(card)}
    assert (
        sum(tags[key]["items"][0]["label"] in colours[key] for key in tags if tags[key]["items"])
        >= 6
    )
    assert len(fleet.decoded()) == len(NEW) * (1 + reads_pixels)


@full
def test_vgg_na_learns_and_a_running_worker_adds_its_vector(fleet, tmp_path):
    train, test = train_and_test(tmp_path / "data", size=60, most=1, teams=True)
    colours = finish_new_images(fleet, most=1)
    before = {key: fleet.record(key) for key in colours}

    card = fleet.json("train", "vgg-na", train, "--name", "mine", "--size", 32, "--epochs", 2)
    scores = fleet.json("evaluate", "retrieval", test, "--gallery", train, "--model", "mine")
    switch(fleet, "mine")

    # Chance is 0.5, and ranking by colour alone gives about 0.8.
    assert scores["map"] > 0.95
    vectors = []
    for key in colours:
        first, second = fleet.record(key)["embeddings"]
        assert ([first], second["model"]) == (before[key]["embeddings"], model_of(card))
        vectors.append(np.frombuffer(base64.b64decode(second["vector"]), "<f2").astype(float))
    cosines = np.array(vectors) @ np.array(vectors).T
    teams = np.array([TEAMS[name] for (name,) in colours.values()])
    assert np.diag(cosines) == pytest.approx(1, abs=2e-3)
    assert cosines[teams == teams[:, None]].min() > cosines[teams != teams[:, None]].max()

    switch(fleet, "default-embedder")
    assert {key: fleet.record(key) for key in colours} == before


@full
def test_cnn_lstm_learns_and_is_served_and_switching_back_runs_no_model(
    fleet, tmp_path, small_captioner
):
    fleet.set(captions=True, captioner=small_captioner)
    train, test = train_and_test(tmp_path / "data", captions=True)
    colours = finish_new_images(fleet, "analyze,caption")
    first = {key: fleet.record(key)["caption"] for key in colours}

    card = fleet.json("train", "cnn-lstm", train, "--name", "mine", "--epochs", 4)
    scores = fleet.json("evaluate", "captions", test, "--model", "mine")
    switch(fleet, "mine")

    # The best single sentence for all images has a BLEU-4 under 0.7 and a CIDEr under 3.
    assert scores["bleu_4"] > 0.85
    assert scores["cider"] > 6
    written = {key: fleet.record(key)["caption"] for key in colours}
    assert {caption["model"] for caption in written.values()} == {model_of(card)}
    assert sum(written[key]["text"] == caption_of(colours[key]) for key in colours) >= 6

    switch(fleet, "default")
    for key in colours:
        record = fleet.record(key)
        assert (record["caption"], record["replaced_captions"]) == (first[key], [written[key]])
    assert fleet.outcomes("caption") == {"done": 2 * len(NEW), "restored": len(NEW)}
    # Once for the backbone, and once for the first captioner.
    assert len(fleet.decoded()) == 2 * len(NEW)


@full
def test_without_gensim_gan_w_says_why_it_cannot_train_and_is_still_served(
    fleet, tmp_path, small_backbone
):
    """As on Python 3.14."""
    (tmp_path / "gensim.py").write_text("raise ModuleNotFoundError(name='gensim')")
    labels, _ = train_and_test(tmp_path / "photos")
    refusal = fleet.cli("train", "gan-w", labels, "--name", "mine", PYTHONPATH=tmp_path)
    assert refusal.returncode == 1
    assert refusal.stderr.startswith("Error: gan-w learns its words with gensim")

    pytest.importorskip("gensim")
    trained = trained_on_colours("gan-w", tmp_path / "colours", small_backbone, epochs=1)
    fleet.app.model_store.save(trained, overwrite=False)
    assert fleet.json("models", "use", "mine", PYTHONPATH=tmp_path)["tagger"] == "mine"


def test_only_one_module_imports_gensim():
    sources = [path for folder in ("workers", "models") for path in (ROOT / folder).rglob("*.py")]
    importers = [path for path in sources if re.search(r"(import|from) gensim", path.read_text())]
    assert [path.name for path in importers] == ["word2vec.py"]
