"""Sharpness, blank images and the parts of long ones, with Pillow and on a device."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from harness.small_models import one_torch_thread
from pixmill_models.decoding.detail import MEASURED, Detail, confirmed
from pixmill_models.decoding.preprocessing import new_preprocessor
from pixmill_models.formats import MAX_PIXELS
from pixmill_models.networks.siglip.pooling import most_unusual, pooled
from pixmill_models.pixels import Square, unit
from pixmill_models.samples import SAMPLES, bundled_photo

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


@cache
def photo(name):
    with Image.open(bundled_photo(name)) as image:
        return image.convert("RGB")


def blurred(image, share=1 / 150):
    return image.filter(ImageFilter.GaussianBlur(share * image.width))


def shaken(image):
    pixels = np.asarray(image, np.float32)
    moved = [pixels[step : step - 15, step : step - 15] for step in range(15)]
    return Image.fromarray(np.mean(moved, axis=0).astype(np.uint8))


def sharp_in_the_middle(image):
    middle = Image.radial_gradient("L").resize(image.size).point(lambda level: 255 * (level < 70))
    return Image.composite(image, blurred(image, 1 / 60), blurred(middle))


def noisy(colour, deviation):
    noise = np.random.default_rng(0).normal(0, deviation, (480, 640, 3))
    return Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8))


def sky():
    rows = np.linspace((70, 120, 210), (180, 205, 240), 400)[:, None].repeat(600, axis=1)
    return Image.fromarray(rows.astype(np.uint8))


def drawn_on(size, draw):
    image = Image.new("RGB", size, "white")
    draw(ImageDraw.Draw(image))
    return image


KINDS = {
    "sharp": {
        **{name: lambda name=name: photo(name) for name in SAMPLES},
        "small": lambda: photo("coffee.png").resize((96, 64)),
        "dark": lambda: photo("coffee.png").point(lambda level: level // 6),
        "fog": lambda: photo("rocket.jpg").point(lambda level: 180 + level // 7),
        "shallow depth of field": lambda: sharp_in_the_middle(photo("chelsea.png")),
        "sky": sky,
        "one word": lambda: drawn_on((1240, 1754), lambda on: on.text((99, 9), "Hi", "black")),
        "one line": lambda: drawn_on((3000, 2000), lambda on: on.line((0, 9, 2000, 900), "black")),
    },
    "blurry": {
        **{name: lambda name=name: blurred(photo(name)) for name in SAMPLES},
        "small": lambda: blurred(photo("coffee.png"), 1 / 60).resize((150, 100)),
        "shaken": lambda: shaken(photo("astronaut.png")),
        "a real photo in motion": lambda: photo("clock_motion.png"),
    },
    "blank": {
        "white": lambda: Image.new("RGB", (640, 480), "white"),
        "one red pixel": lambda: Image.new("RGB", (1, 1), "red"),
        "a lens cap": lambda: noisy(4, 4),
        "a scan": lambda: noisy(240, 4),
        "a long strip": lambda: Image.new("RGB", (3000, 200), "black"),
    },
}


def prepared(images, device, square=MEASURED, format="JPEG"):
    with one_torch_thread():
        options = {"device": device, "fingerprints": True, "max_pixels": MAX_PIXELS}
        preprocessor = new_preprocessor([square], **options)
        for image in images:
            image.save(file := io.BytesIO(), format, quality=85)
            preprocessor.add(file.getvalue())
        return preprocessor.finish()


@on_each_device
@pytest.mark.parametrize("kind", KINDS)
def test_both_paths_tell_sharp_blurry_and_blank_images_apart(device, kind):
    images = [make() for make in KINDS[kind].values()]
    both = prepared(images, None), prepared(images, device)
    for name, pillows, ours in zip(KINDS[kind], *both, strict=True):
        for detail in (pillows.detail, ours.detail):
            assert (detail.is_blurry, detail.is_blank) == (kind == "blurry", kind == "blank"), name
        if not name.startswith("one "):
            assert ours.detail.sharpness == pytest.approx(pillows.detail.sharpness, abs=0.01), name


@pytest.mark.parametrize("device", [None, "cpu"])
def test_sharpness_does_not_depend_on_the_backbones_square(device):
    larger = Square(side=384, resample=Image.Resampling.BICUBIC)
    (usual,), (other,) = (
        prepared([photo("coffee.png")], device, one) for one in (MEASURED, larger)
    )
    assert other.detail == usual.detail
    assert list(other.squares) == [larger]


@pytest.mark.parametrize("turn", [0, 90])
@pytest.mark.parametrize("ratio", [4, 10, 40])
def test_a_long_image_is_cut_into_parts_that_keep_its_detail_and_are_not_blank(ratio, turn):
    strip = Image.new("RGB", (300 * ratio, 300), "white")
    strip.paste(photo("coffee.png").resize((300, 300)), (strip.width - 300, 0))
    (long,) = prepared([strip.rotate(-turn, expand=True)], None)
    parts = long.divided.squares[MEASURED]
    assert 1 <= len(parts) <= 2
    assert (parts[-1] < 240).any(axis=2).mean() > 0.2
    assert not long.divided.detail.is_blurry


@pytest.mark.parametrize(("stars", "is_blank"), [(300, False), (0, True)])
def test_a_starry_sky_is_not_blank_and_a_noisy_frame_is(stars, is_blank):
    chance = np.random.default_rng(0)
    sky = chance.integers(0, 24, (2000, 3000), np.uint8)
    for y, x in chance.integers(0, 1990, (stars, 2)):
        sky[y : y + 2, x : x + 2] = 255
    Image.fromarray(sky).save(file := io.BytesIO(), "JPEG", quality=90)
    detail = confirmed(Detail(sharpness=0, is_blank=True), file.getvalue(), max_pixels=MAX_PIXELS)
    assert (detail.is_blank, detail.is_blurry) == (is_blank, False)


def test_a_photo_and_a_small_banner_are_not_cut():
    images = [photo("coffee.png").resize(size) for size in ((900, 300), (280, 40))]
    assert [one.divided for one in prepared(images, None)] == [None, None]


def test_a_subject_in_one_part_outweighs_a_background_in_many():
    chance = np.random.default_rng(0)
    background, subject = unit(chance.standard_normal((2, 256)))
    parts = unit(np.array([*[background] * 7, subject]) + chance.normal(0, 0.01, (8, 256)))
    assert most_unusual(parts) == 7
    assert pooled(parts) @ subject > pooled(parts) @ background > 0.4
