"""The default models on real photos, from Python and with no servers."""

import io

import numpy as np
import pytest
from PIL import Image

from pixmill_models.backbone import load_backbone
from pixmill_models.captioner import load_captioner
from pixmill_models.decoding import decode
from pixmill_models.samples import bundled_photo, sample_photos
from pixmill_models.tagger import WordTagger
from pixmill_models.text import prompts


@pytest.fixture(scope="module")
def backbone():
    return load_backbone(device="cpu")


def fit(model, *files):
    return [model.square.fit(decode(data, side=model.square.side)) for data in files]


def vector_of(backbone, name):
    return backbone.embed(fit(backbone, bundled_photo(name).read_bytes()))[0]


def labels(tagger, vector):
    return [tag.label for tag in tagger.tag(vector)]


def test_the_best_builtin_tag_names_the_subject(backbone):
    tagger = WordTagger()
    tags = [tagger.tag(vector_of(backbone, path.name)) for path in sample_photos()]

    assert [found[0].label for found in tags] == ["astronaut", "cat", "coffee", "rocket"]
    assert len({len(found) for found in tags}) > 1
    for found in tags:
        scores = [tag.score for tag in found]
        assert scores == sorted(scores, reverse=True)
        assert 0.5 <= scores[-1] <= scores[0] <= 1


def test_a_users_word_gets_the_same_score_in_any_list_and_none_where_it_is_absent(backbone):
    cat, rocket = (vector_of(backbone, name) for name in ("chelsea.png", "rocket.jpg"))
    few = WordTagger(["cat", "coffee"])

    assert few.tag(cat) == WordTagger().tag(cat)[:1]
    assert few.tag(rocket) == []


def test_near_synonyms_do_not_crowd_out_other_things(backbone):
    synonyms = ["coffee", "espresso", "black coffee", "hot coffee", "espresso coffee", "ristretto"]
    synonyms += ["fresh coffee", "strong coffee", "italian coffee", "espresso shot", "coffee drink"]
    tagger = WordTagger([*synonyms, "spoon", "saucer"], max_tags=8)

    assert {"spoon", "saucer"} & set(labels(tagger, vector_of(backbone, "coffee.png")))


def test_a_picture_gets_only_one_of_mutually_exclusive_words(backbone):
    cat = vector_of(backbone, "chelsea.png")
    assert labels(WordTagger(["cat", "kitten"]), cat) == ["cat", "kitten"]
    assert labels(WordTagger(["kitten / cat"]), cat) == ["cat"]


def test_labels_from_a_file_are_read_as_words_and_come_back_as_they_are(backbone):
    tagger = WordTagger(["cup_of_coffee", "cat / kitten"], are_labels=True)
    coffee = vector_of(backbone, "coffee.png")
    assert labels(tagger, vector_of(backbone, "chelsea.png")) == ["cat / kitten"]
    assert tagger.tag(coffee)[0].score == WordTagger(["cup of coffee"]).tag(coffee)[0].score


def test_int8_stays_close_to_fp32_on_photos_it_was_not_calibrated_on(backbone):
    names = ["motorcycle_left.png", "coins.png", "brick.png", "moon.png", "retina.jpg", "ihc.png"]
    pixels = fit(backbone, *(bundled_photo(name).read_bytes() for name in names))
    exact = load_backbone(device="cpu", precision="fp32").embed(pixels)

    cosines = (backbone.embed(pixels) * exact).sum(axis=1)

    assert cosines.mean() > 0.98
    assert cosines.min() > 0.93


def test_a_vector_does_not_depend_on_its_batch(backbone):
    cat, rocket = fit(
        backbone, *(bundled_photo(n).read_bytes() for n in ("chelsea.png", "rocket.jpg"))
    )
    assert np.array_equal(backbone.embed([cat])[0], backbone.embed([rocket, cat, 0 * cat])[1])


def test_a_photo_stored_on_its_side_gives_the_upright_vector(backbone):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    with Image.open(bundled_photo("coffee.png")) as photo:
        photo.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)
    turned = backbone.embed(fit(backbone, file.getvalue()))[0]
    assert turned @ vector_of(backbone, "coffee.png") > 0.99


def test_a_caption_is_one_sentence_about_the_picture_whatever_shares_its_batch():
    captioner = load_captioner(device="cpu")
    cat, rocket = fit(
        captioner, *(bundled_photo(n).read_bytes() for n in ("chelsea.png", "rocket.jpg"))
    )

    together = captioner.caption([rocket, cat])

    assert together[1:] == captioner.caption([cat])
    for text, subject in zip(together, ["rocket", "cat"], strict=True):
        assert subject in text.lower()
        assert text[0].isupper()
        assert text.index(".") == len(text) - 1


@pytest.mark.full
def test_a_caption_names_the_subject_and_is_no_title():
    captioner = load_captioner(device="cpu")
    subjects = {"motorcycle_left.png": "motorcycle", "coins.png": "coins", "camera.png": "camera"}
    pixels = fit(captioner, *(bundled_photo(name).read_bytes() for name in subjects))

    for text, subject in zip(captioner.caption(pixels), subjects.values(), strict=True):
        assert subject in text
        assert text.split()[0] in prompts.OPENINGS
        assert 6 <= len(text.split()) <= 20


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(backbone):
    photos = [path.read_bytes() for path in sample_photos()]
    pixels = fit(backbone, *photos)
    exact = load_backbone(device="cpu", precision="fp32").embed(pixels)
    assert (load_backbone(device="cuda").embed(pixels) * exact).sum(axis=1).min() > 0.995
    captioner = load_captioner(device="cuda")
    assert "cat" in captioner.caption(fit(captioner, *photos))[1].lower()
