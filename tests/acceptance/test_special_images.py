"""The default backbone on blank, blurry and long images, pages, people and other languages."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from pixmill.results.vectors import decode_vector
from pixmill_models.backbone import embed_picture, load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.decoding import decode
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.samples import SAMPLES, bundled_photo
from pixmill_models.sources import File, Labelled
from pixmill_models.tagger import THRESHOLD, WordTagger
from pixmill_models.text.selection import evidence_of

pytestmark = pytest.mark.full

TEXT = (
    "the committee met on monday and agreed that the new bridge will be built before the winter "
    "although the costs have risen since last year and nobody knows who should pay for them"
)


def photo(name):
    with Image.open(bundled_photo(name)) as image:
        return image.convert("RGB")


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def page():
    sheet, chance = Image.new("RGB", (1240, 1754), "white"), np.random.default_rng(0)
    for top in range(140, 1600, 40):
        line = " ".join(chance.choice(TEXT.split(), 13))
        ImageDraw.Draw(sheet).text((110, top), line, "black", font_size=26)
    return sheet


def sign():
    scene = photo("rocket.jpg")
    ImageDraw.Draw(scene).rectangle((380, 150, 620, 320), "white")
    ImageDraw.Draw(scene).text(
        (395, 165), "DANGER\nKeep out of\nthe launch area", "black", font_size=30
    )
    return scene


def panorama():
    strip, grass = Image.new("RGB", (3600, 300)), photo("grass.png")
    for left in range(0, strip.width, grass.width):
        strip.paste(grass, (left, 0))
    strip.paste(photo("chelsea.png"), (700, 0))
    return strip


def screenshot():
    strip, text = Image.new("RGB", (450, 9000)), page().resize((450, 636))
    for top in range(0, strip.height, text.height):
        strip.paste(text, (0, top))
    strip.paste(photo("chelsea.png"), (0, 5000))
    return strip


@pytest.fixture(scope="module")
def vectors():
    backbone = load_backbone(device="cpu", threads=1)
    return {
        name: embed_picture(backbone, decode(bundled_photo(name).read_bytes(), side=224))
        for name in [*SAMPLES, "camera.png", "motorcycle_left.png"]
    }


def labels(record):
    return [tag["label"] for tag in record["tags"]["items"]]


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_worker_treats_them_apart_and_gives_the_same_tags_without_reading_them(
    fleet, small_captioner, tmp_path, precision
):
    """In fp32 the squares, the sharpness and the tags are made as on a GPU."""
    images = {
        "white": Image.new("RGB", (640, 480), "white"),
        "black": Image.new("RGB", (640, 480)),
        "sharp": photo("chelsea.png"),
        "blurred": photo("chelsea.png").filter(ImageFilter.GaussianBlur(4)),
        "page": page(),
        "sign": sign(),
        "panorama": panorama(),
    } | ({"screenshot": screenshot()} if precision == "auto" else {})
    fleet.set(backbone=SIGLIP2.source, captioner=small_captioner, captions=True)
    fleet.set(precision=precision, lease_seconds=30)
    dispatcher = fleet.dispatcher()
    fleet.worker("analyze,caption")
    for name, image in images.items():
        fleet.put(f"{name}.jpg", jpeg(image))
    fleet.wait_for_counts(done=len(images), seconds=600)
    records = {name: fleet.record(f"{name}.jpg") for name in images}

    for name in ("white", "black"):
        assert (records[name]["image"]["blank"], labels(records[name])) == (True, ["blank"])
        assert records[name]["caption"]["text"] == f"A blank {name} image."
    assert [name for name in images if "blurry" in labels(records[name])] == ["blurred"]
    assert records["sharp"]["image"]["sharpness"] > 2 * records["blurred"]["image"]["sharpness"]
    pages = {name for name in images if "page of text" in records[name]["caption"]["text"]}
    assert pages == {"page", "screenshot"} & set(images)
    assert "text" in labels(records["page"])
    for name in {"sharp", "blurred", "panorama", "screenshot"} & set(images):
        assert "cat" in labels(records[name])
    table, stored = WordTagger(["cat"]).table, records["panorama"]["embeddings"][0]["vector"]
    assert evidence_of(decode_vector(stored), table.words, table.reference) > THRESHOLD

    reads = len(fleet.decoded())
    (tmp_path / "words.txt").write_text("Cat\nblurry\n")
    for words in (tmp_path / "words.txt", "builtin"):
        dispatcher.terminate()
        dispatcher = fleet.dispatcher(words=words)
        fleet.wait_for_counts(done=len(images), seconds=600)
        if words != "builtin":
            assert set(labels(fleet.record("blurred.jpg"))) == {"Cat", "blurry"}
            assert labels(fleet.record("panorama.jpg")) == ["Cat"]
            assert labels(fleet.record("white.jpg")) == []
    assert {name: fleet.record(f"{name}.jpg") for name in images} == records
    assert len(fleet.decoded()) == reads


def test_training_gets_the_vector_of_a_long_image_that_a_worker_stores(tmp_path):
    files = {tmp_path / "long.jpg": jpeg(panorama()), tmp_path / "sign.jpg": jpeg(sign())}
    for path, data in files.items():
        path.write_bytes(data)
    images, context = [Labelled(name=path.name, source=File(path)) for path in files], Context()
    prepared = prepare(images, Extractor.of_backbone(SIGLIP2, context), context)
    backbone = load_backbone(device="cpu", threads=1)
    for one, data in zip(prepared, files.values(), strict=True):
        assert one.input @ embed_picture(backbone, decode(data, side=224)) > 0.999


def test_photos_of_a_person_get_that_tag_and_no_others_do(vectors):
    tagger = WordTagger()
    found = [
        name for name, one in vectors.items() if "person" in [x.label for x in tagger.tag(one)]
    ]
    assert found == ["astronaut.png", "camera.png"]


def test_words_in_other_languages_find_what_the_english_ones_find(vectors):
    names = ["chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"]
    for words in (["Katze", "Tasse", "Rakete", "Motorrad"], ["猫", "杯子", "火箭", "摩托车"]):
        tagger = WordTagger(words)
        found = [[tag.label for tag in tagger.tag(vectors[name])] for name in names]
        assert found == [[word] for word in words]


def test_english_words_that_are_not_built_in_keep_their_vectors():
    words = ["tabby cat", "espresso machine", "launch tower"]
    first, second = (WordTagger(words, recipe=recipe).table.words for recipe in (1, 2))
    np.testing.assert_allclose(first, second, atol=1e-6)
