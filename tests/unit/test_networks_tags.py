"""Tags for a batch, in numpy and in torch, against the rule applied to one image at a time."""

import weakref

import numpy as np
import pytest
import torch

from harness.small_models import blotches, one_torch_thread, roughen, save_small_backbone
from pixmill_models import tagger as tagging
from pixmill_models.backbone import TaggingBackbone, load_backbone
from pixmill_models.checkpoints import BACKBONES, pin
from pixmill_models.decoding.detail import Detail
from pixmill_models.networks.siglip.device_tags import DeviceTags
from pixmill_models.pixels import unit
from pixmill_models.roles import Tag
from pixmill_models.runtime.errors import ModelError
from pixmill_models.tagger import STEEPNESS, THRESHOLD, WordTagger
from pixmill_models.text.selection import DISCOUNT
from pixmill_models.text.special_words import PERSON_BONUS

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
for_each_length = pytest.mark.parametrize("count", [1, 5, 900, 20_000])
WIDTH = 32


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(autouse=True)
def random_word_vectors(monkeypatch):
    def text_vectors(_backbone, texts, **_options):
        return unit(np.random.default_rng(len(texts)).standard_normal((len(texts), WIDTH)))

    monkeypatch.setattr(tagging, "text_vectors", text_vectors)


def tagger_of(count):
    """Every third line has two rivals. The second word has a bonus, and the fourth is measured."""
    words = [f"a{n} / b{n}" if n % 3 == 2 else f"a{n}" for n in range(count)]
    return WordTagger([{"a1": "Person", "a3": "blurry"}.get(word, word) for word in words])


def images_for(tagger):
    """Each is near three of the words, but for the last few, which are near none."""
    chance, words = np.random.default_rng(0), tagger.table.words
    near = words[chance.integers(len(words), size=(60, 3))].sum(axis=1)
    near[:8] += words[1:2].sum(axis=0)
    return unit(np.concatenate([near, chance.standard_normal((4, WIDTH))]))


def by_the_rule(tagger, vector):
    table, stored = tagger.table, vector.astype(np.float16).astype(float)
    ordinary = table.reference @ stored
    evidence = (table.words @ stored - ordinary.mean()) / ordinary.std()
    is_person = np.array(tagger.labels) == "Person"
    evidence += PERSON_BONUS * is_person
    evidence[np.array(tagger.labels) == "blurry"] = 0
    running, tags = np.flatnonzero(evidence >= THRESHOLD), []
    while len(running) and len(tags) < tagging.MAX_TAGS:
        best = running[evidence[running].argmax()]
        score = 1 / (1 + np.exp(STEEPNESS * (THRESHOLD - evidence[best])))
        tags.append(Tag(tagger.labels[best], round(float(score), 3)))
        running = running[table.lines[running] != table.lines[best]]
        resemblance = np.maximum(table.words[running] @ table.words[best], 0)
        resemblance[is_person[running] | is_person[best]] = 0
        evidence[running] -= DISCOUNT * resemblance * evidence[best]
        running = running[evidence[running] >= THRESHOLD]
    return tags


@for_each_length
def test_an_image_gets_the_same_tags_alone_and_in_a_batch(count):
    tagger = tagger_of(count)
    vectors = images_for(tagger)
    expected = [by_the_rule(tagger, vector) for vector in vectors]
    assert sum(map(len, expected)) >= 60
    assert tagger.tag_batch(vectors) == expected
    assert [tagger.tag(vector) for vector in vectors] == expected


def test_no_vectors_and_vectors_of_zeros_get_no_tags():
    tagger = tagger_of(5)
    assert tagger.tag_batch(np.zeros((0, WIDTH), np.float32)) == []
    assert tagger.tag_batch(np.zeros((2, WIDTH), np.float32)) == [[], []]


def test_only_the_pixels_make_an_image_blurry_or_blank():
    tagger = WordTagger(["cat", "sharp / Blurry", "blank"])
    cat, sharp, blurry, blank = tagger.table.words

    def labels(vector, sharpness, is_blank=False):
        detail = Detail(sharpness=sharpness, is_blank=is_blank)
        return {tag.label for tag in tagger.tag_image(vector, detail=detail)}

    assert labels(blurry, 0.2) == labels(blank, 0.2) == set()
    assert labels(cat, 0.05) == {"cat", "Blurry"}
    assert (labels(sharp, 0.2), labels(sharp, 0.05)) == ({"sharp"}, {"Blurry"})
    assert labels(cat, 0, is_blank=True) == {"blank"}
    assert WordTagger(["cat"]).tag_image(cat, detail=Detail(sharpness=0, is_blank=True)) == []


def test_the_first_recipe_keeps_its_name_and_treats_no_word_apart():
    first, second = (WordTagger(["person", "blurry"], recipe=recipe) for recipe in (1, 2))
    assert first.name == second.name.replace("+words2:", "+words1:") != second.name
    assert not first.table.bonus.any()
    assert [tag.label for tag in first.tag(first.table.words[1])] == ["blurry"]
    with pytest.raises(ModelError, match="no recipe 3"):
        WordTagger(["person"], recipe=3)


@on_each_device
@for_each_length
def test_torch_chooses_the_tags_that_numpy_does(device, count):
    tagger = tagger_of(count)
    vectors = images_for(tagger)
    chosen = DeviceTags(tagger.table, device)(torch.from_numpy(vectors).to(device))
    assert tagger.as_tags(*(one.cpu().numpy() for one in chosen)) == tagger.tag_batch(vectors)


@on_each_device
def test_a_backbone_tags_its_stored_vectors_and_keeps_one_set_of_graphs(device, tmp_path):
    checkpoint = pin(str(roughen(save_small_backbone(tmp_path))), BACKBONES)
    backbone = load_backbone(checkpoint, device=device, precision="fp32")
    assert isinstance(backbone, TaggingBackbone)
    pixels, old, new = blotches(backbone.batch_size + 3, 32), tagger_of(1500), tagger_of(5000)
    with_old = backbone.with_tags(old)
    results, old_graphs = [(old, with_old(pixels))], weakref.ref(backbone._shapes)
    with_new = backbone.with_tags(new)
    assert old_graphs() is None
    results += [(new, with_new(pixels)), (old, with_old(pixels))]

    for tagger, (vectors, tags) in results:
        assert vectors.dtype == np.float32
        np.testing.assert_array_equal(vectors, backbone.embed(pixels).astype(np.float16))
        assert any(tags)
        assert tags == tagger.tag_batch(vectors)
    assert with_new([])[1] == []
    assert backbone.has_graphs is (device == "cuda")
