import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from pixmill_models.decoding import decode
from pixmill_models.duplicates import copies
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.samples import bundled_photo, sample_photos


def photo(name="coffee.png"):
    with Image.open(bundled_photo(name)) as file:
        return Image.fromarray(np.asarray(file.convert("RGB")))


def saved(image, format="JPEG", *, scale=1, **options):
    file = io.BytesIO()
    size = (round(image.width * scale), round(image.height * scale))
    image.resize(size, Image.Resampling.LANCZOS).save(file, format, **options)
    return file.getvalue()


def groups_of(files):
    pictures = [decode(data, side=224) for data in files]
    prints = np.stack([np.frombuffer(fingerprint(one.pixels), np.uint8) for one in pictures])
    sides = np.array([min(one.width, one.height) for one in pictures])
    pairs = copies.candidates(copies.sketch(prints))
    return [sorted(group) for group in copies.groups(prints, sides, pairs)]


def test_resized_and_recompressed_copies_join_their_own_original():
    originals = [photo(path.name) for path in sample_photos()]
    ways = [
        {"format": "PNG"},
        {"quality": 20},
        {"scale": 0.25, "quality": 60},
        {"scale": 2.5, "quality": 85},
        {"format": "WEBP", "scale": 0.6, "quality": 40},
    ]
    groups = groups_of([saved(image, **way) for image in originals for way in ways])
    assert groups == [list(range(start, start + 5)) for start in range(0, 20, 5)]


def test_a_copy_that_is_rotated_by_its_exif_is_a_copy():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = photo().transpose(Image.Transpose.ROTATE_90)
    assert groups_of([saved(photo()), saved(turned, exif=exif)]) == [[0, 1]]


def moved(image):
    image.paste(image.crop((250, 100, 300, 200)), (330, 100))
    return image


@pytest.mark.parametrize(
    "another_shot",
    [
        lambda image: image.crop((18, 0, image.width, image.height - 12)),
        lambda image: image.rotate(2, Image.Resampling.BICUBIC),
        lambda image: image.point(lambda value: value * 1.15),
        lambda image: Image.merge("RGB", image.split()[::-1]),
        moved,
    ],
    ids=["panned", "tilted", "brighter", "another colour", "something moved"],
)
def test_another_shot_of_the_scene_is_not_a_copy(another_shot):
    assert groups_of([saved(photo()), saved(another_shot(photo()))]) == []


def test_the_two_views_of_a_stereo_camera_are_not_copies():
    assert groups_of([saved(photo(f"motorcycle_{eye}.png")) for eye in ("left", "right")]) == []


def test_pages_of_print_and_plain_colours_are_not_copies_of_each_other():
    def page(seed):
        image, chance = Image.new("RGB", (850, 1100), "white"), np.random.default_rng(seed)
        for line in range(60):
            text = "".join(chance.choice(list("etaoin shrdlu  mw"), 150))
            ImageDraw.Draw(image).text((70, 70 + 16 * line), text, "black")
        return image

    plain = [Image.new("RGB", (300, 200), colour) for colour in ("white", "black", "gray", "red")]
    assert groups_of([saved(image) for image in [*map(page, range(5)), *plain]]) == []


def test_a_time_lapse_is_not_one_group():
    frames = [saved(photo().point(lambda value, k=k: value + 2 * k), "PNG") for k in range(10)]
    assert max(map(len, groups_of(frames))) == 2


def test_few_pairs_are_compared_and_the_near_ones_are_among_them():
    chance = np.random.default_rng(0)
    bits = chance.integers(0, 2, (50_000, copies.BITS), np.uint8)
    bits[-500:] = bits[:500] ^ (chance.random((500, copies.BITS)) < 0.05)
    pairs = copies.candidates(np.packbits(bits, axis=1).view(np.uint64))
    assert pairs.tolist() == [[row, 49_500 + row] for row in range(500)]
