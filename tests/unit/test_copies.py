import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from harness import documents
from pixmill_models.decoding import decode
from pixmill_models.duplicates import copies, detail, grouping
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


def groups_of(files, compared=None):
    """The pairs whose files are compared are added to `compared`."""
    compared = [] if compared is None else compared
    pictures = [decode(data, side=224) for data in files]
    prints = np.stack([np.frombuffer(fingerprint(one.pixels), np.uint8) for one in pictures])
    sizes = np.array([(one.width, one.height) for one in pictures])
    pairs = copies.candidates(copies.sketch(prints))

    def confirm(better, worse):
        compared.append((better, worse))
        return detail.are_same(files[better], files[worse], max_pixels=10**8)

    return sorted(sorted(group) for group in grouping.groups(prints, sizes, pairs, confirm))


def test_resized_and_recompressed_copies_join_their_own_original():
    originals = [photo(path.name) for path in sample_photos()]
    ways = [
        {"scale": 2.5, "quality": 85},
        {"format": "PNG"},
        {"quality": 20},
        {"format": "WEBP", "scale": 0.6, "quality": 40},
        {"scale": 0.25, "quality": 60},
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


@pytest.mark.parametrize("kind", documents.KINDS)
@pytest.mark.parametrize("options", [{"format": "BMP"}, {"quality": 50}], ids=str)
def test_documents_that_differ_in_a_few_characters_are_not_copies(kind, options):
    assert groups_of([saved(kind(seed), **options) for seed in (3, 8, 9)]) == []


def test_a_reduced_form_is_not_a_copy_of_one_with_another_digit():
    others = [saved(documents.form(n), scale=0.9 - n / 8, quality=85) for n in (0, 3, 5)]
    assert groups_of([saved(documents.form(8), "BMP"), *others]) == []


@pytest.mark.parametrize("kind", documents.KINDS)
def test_a_good_copy_of_a_document_joins_its_own_original(kind):
    originals = [saved(kind(seed), "BMP") for seed in (3, 8, 9)]
    assert groups_of([*originals, saved(kind(8), quality=90)]) == [[1, 3]]


@pytest.mark.parametrize("space", documents.SPACES)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_copy_that_lost_its_colour_profile_is_a_copy(space, scale):
    wide = documents.in_space(photo(), space)
    original = saved(wide, quality=90, icc_profile=documents.profile_of(space))
    assert np.abs(np.asarray(decode(original, side=600).pixels, int) - photo()).mean() < 4
    stripped = saved(wide, scale=scale, icc_profile=None)
    assert groups_of([original, stripped]) == [[0, 1]]
    # Behind an sRGB copy too, unless the loss is too slight for a fingerprint to show.
    if space != "P3":
        assert groups_of([saved(photo(), quality=95), original, stripped]) == [[0, 1, 2]]


def test_a_slide_in_another_size_is_not_a_copy_of_one_with_other_small_print():
    assert groups_of([saved(documents.slide(8)), saved(documents.slide(9), scale=0.75)]) == []


def test_files_are_not_read_for_all_of_a_long_series(monkeypatch):
    monkeypatch.setattr(grouping, "MOST_MISMATCHES", 2)
    assert groups_of([saved(documents.form(seed)) for seed in range(5)], compared := []) == []
    assert len(compared) == 2


def test_a_cameras_photos_of_two_invoices_on_one_desk_are_not_copies():
    desk, files = photo().resize((4000, 2660), Image.Resampling.BICUBIC), []
    for seed in range(2):
        desk.paste(documents.form(seed).convert("RGB").resize((1200, 1600)), (1400, 500))
        files.append(saved(desk, quality=90))
    assert groups_of(files, compared := []) == []
    assert (0, 1) in compared


def test_a_time_lapse_is_not_one_group():
    frames = [saved(photo().point(lambda value, k=k: value + 2 * k), "PNG") for k in range(10)]
    assert max(map(len, groups_of(frames))) == 2


def test_few_pairs_are_compared_and_the_near_ones_are_among_them():
    chance = np.random.default_rng(0)
    bits = chance.integers(0, 2, (50_000, copies.BITS), np.uint8)
    bits[-500:] = bits[:500] ^ (chance.random((500, copies.BITS)) < 0.05)
    pairs = copies.candidates(np.packbits(bits, axis=1).view(np.uint64))
    assert pairs.tolist() == [[row, 49_500 + row] for row in range(500)]
