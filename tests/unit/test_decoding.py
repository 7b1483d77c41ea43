"""The model sees what a person sees."""

import io
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

from harness.image_files import as_tiff
from pixmill_models.decoding import decode
from pixmill_models.decoding.long_images import grid

pillow_heif.register_heif_opener()

FORMATS = ["JPEG", "PNG", "WEBP", "HEIC", "AVIF", "TIFF", "GIF", "BMP"]
WITH_METADATA = FORMATS[:6]
RED, GREEN, BLUE, YELLOW = (200, 30, 30), (30, 200, 30), (30, 30, 200), (220, 220, 30)
WHITE, DARK = (255, 255, 255), (32, 32, 32)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, "HEIF" if kind == "HEIC" else kind, **options)
    return file.getvalue()


def flat(colour, mode="RGB"):
    return Image.new(mode, (64, 64), colour)


def quarters(size=(96, 64)):
    colours = np.array([[RED, GREEN], [BLUE, YELLOW]], dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.NEAREST)


def seen(data, x=0.5, y=0.5):
    pixels = decode(data, side=224).pixels
    assert pixels.mode == "RGB"
    return pixels.getpixel((int(x * pixels.width), int(y * pixels.height)))


def assert_quarters(data, within=8):
    corners = [seen(data, x, y) for y in (0.25, 0.75) for x in (0.25, 0.75)]
    np.testing.assert_allclose(corners, [RED, GREEN, BLUE, YELLOW], atol=within)


def exif_block(orientation=1, date=None):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if date is not None:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: date}
    return exif.tobytes()


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def red_for_blue_profile():
    """sRGB with its red and blue primaries exchanged."""
    swapped = srgb_profile().replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ")
    return swapped.replace(b"####", b"bXYZ")


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_its_pixels_and_size(kind):
    data = encoded(quarters(), kind)
    picture = decode(data, side=224)
    assert (picture.format, picture.width, picture.height) == (kind, 96, 64)
    assert picture.taken_at is None
    assert_quarters(data)


@pytest.mark.parametrize("kind", FORMATS)
def test_one_pixel_is_enough(kind):
    data = encoded(Image.new("RGB", (1, 1), RED), kind)
    assert decode(data, side=224).pixels.size == (1, 1)
    assert seen(data) == pytest.approx(RED, abs=8)


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
@pytest.mark.parametrize("size", [(2001, 1793), (447, 449), (3001, 100), (230, 9000)])
@pytest.mark.parametrize("side", [224, 512])
def test_each_axis_is_reduced_but_never_below_the_side(kind, size, side):
    picture = decode(encoded(quarters(size), kind), side=side)
    assert (picture.width, picture.height) == size
    for before, after, parts in zip(size, picture.pixels.size, grid(size), strict=True):
        assert min(before, parts * side) <= after <= min(before, 3 * parts * side)


@pytest.mark.parametrize("mode", ["P", "RGBA"])
def test_a_picture_reduced_in_bands_has_no_seams(mode):
    image = quarters((1500, 1500)).convert(mode, palette=Image.Palette.ADAPTIVE)
    small = decode(encoded(image, "TIFF"), side=100).pixels
    assert small.tobytes() == quarters((150, 150)).tobytes()


def test_a_jpeg_with_rare_subsampling_is_read():
    # Mid-grey blocks are all alike, so 15 of them can be declared as three groups of 3 + 1 + 1.
    data = bytearray(encoded(Image.new("RGB", (40, 8), (128, 128, 128)), "JPEG", keep_rgb=True))
    frame = data.index(b"\xff\xc0")
    data[frame + 8], data[frame + 11] = 72, 0x31
    assert decode(bytes(data), side=224).pixels.size == (72, 8)
    assert seen(bytes(data), x=0.99) == (128, 128, 128)


def test_fine_black_and_white_detail_averages_to_grey():
    stripes = Image.fromarray(np.tile(np.array([True, False]), (700, 350)))
    assert seen(encoded(stripes, "PNG")) == pytest.approx((128,) * 3, abs=1)


@pytest.mark.parametrize("kind", WITH_METADATA)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_exactly_once(kind, orientation):
    upright = quarters()
    upright.getexif()[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(upright)))
    data = encoded(stored, kind, exif=exif_block(orientation))
    picture = decode(data, side=224)
    assert (picture.width, picture.height) == picture.pixels.size == (96, 64)
    assert not picture.pixels.getexif()
    assert_quarters(data)


@pytest.mark.parametrize("kind", WITH_METADATA)
def test_the_date_comes_from_exif(kind):
    data = encoded(flat(RED), kind, exif=exif_block(date="2014:07:12 18:03:11"))
    assert decode(data, side=224).taken_at == "2014-07-12T18:03:11"


@pytest.mark.parametrize(
    "date", ["0000:00:00 00:00:00", "    :  :     :  :  ", "9999:01:01 00:00:00", "", "noon"]
)
def test_a_nonsense_date_is_left_out(date):
    assert decode(encoded(flat(RED), "JPEG", exif=exif_block(date=date)), side=224).taken_at is None


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("buffer", [bytearray, lambda data: memoryview(b"before" + data)[6:]])
def test_any_buffer_is_read_as_bytes_are(kind, buffer):
    data = encoded(quarters(), kind)
    assert decode(buffer(data), side=224) == decode(data, side=224)


def test_a_sound_jpeg_is_not_copied():
    data = encoded(Image.effect_noise((2000, 2000), 60), "JPEG", exif=exif_block(6))
    tracemalloc.start()
    try:
        decode(memoryview(data), side=224)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(data) / 4


@pytest.mark.parametrize("kind", WITH_METADATA)
def test_an_icc_profile_is_applied(kind):
    data = encoded(flat(RED), kind, icc_profile=red_for_blue_profile())
    assert seen(data) == pytest.approx(BLUE, abs=4)


def test_an_icc_profile_may_span_several_jpeg_segments():
    data = encoded(flat(RED), "JPEG", icc_profile=red_for_blue_profile() + bytes(150_000))
    assert seen(data) == pytest.approx(BLUE, abs=4)


def test_an_srgb_profile_changes_nothing():
    data = encoded(quarters(), "PNG", icc_profile=srgb_profile())
    assert decode(data, side=224).pixels.tobytes() == quarters().tobytes()


def test_a_profile_for_another_colour_model_is_ignored():
    assert seen(encoded(flat(90, "L"), "JPEG", icc_profile=srgb_profile())) == (90, 90, 90)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_becomes_rgb(kind):
    assert_quarters(encoded(quarters().convert("CMYK"), kind))


def test_lab_becomes_rgb():
    lab = quarters((900, 900)).convert("LAB")
    assert_quarters(encoded(lab, "TIFF"), within=16)  # 8-bit Lab is coarse in vivid colours


@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "shown"),
    [
        (12, 13, (234, 51, 35), (255, 0, 0)),  # sRGB's red, as Display P3 writes it
        (9, 16, (97, 97, 97), (101, 101, 101)),  # the reference grey of PQ, 26 nits
        (9, 18, (96, 96, 96), (101, 101, 101)),  # the reference grey of HLG, 26 nits
    ],
)
def test_wide_gamut_and_hdr_codes_are_applied(kind, primaries, transfer, stored, shown):
    data = encoded(flat(stored), kind, quality=100)
    at = data.index(b"colrnclx") + 8
    data = data[:at] + struct.pack(">HH", primaries, transfer) + data[at + 4 :]
    assert seen(data) == pytest.approx(shown, abs=10)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("<u2", 0, 65535),
        (">u2", 0, 65535),
        ("<u2", 0, 16383),
        ("<u2", 0, 4095),
        ("<u2", 0, 1023),
        ("<i2", -1000, 3000),
        ("<i4", 0, 2**30),
        ("<f4", 0, 1),
        ("<f4", 0, 255),
        ("<f4", 0, 0.001),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(dtype, black, white):
    ramp = np.linspace(black, white, 5).astype(dtype)[None]
    pixels = np.asarray(decode(as_tiff(ramp), side=224).pixels)
    assert pixels[0, :, 0] == pytest.approx([0, 64, 128, 191, 255], abs=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "HEIC"])
def test_a_dim_16_bit_grey_stays_dim(kind):
    grey = Image.fromarray(np.full((700, 700), 80 * 257, dtype=np.uint16))
    assert seen(encoded(grey, kind)) == pytest.approx((80, 80, 80), abs=2)


@pytest.mark.parametrize("bits", [16, 14, 12])
def test_deep_colour_is_scaled(bits):
    array = np.full((8, 8, 3), YELLOW, dtype=np.uint16) << (bits - 8)
    assert seen(as_tiff(array, photometric="rgb")) == pytest.approx(YELLOW, abs=1)


def test_gaps_in_float_data_do_not_spoil_the_rest():
    values = np.array([[np.nan, -3.4e38, np.inf, 0.4, 1]], dtype=np.float32)
    pixels = np.asarray(decode(as_tiff(values), side=224).pixels)
    assert list(pixels[0, :, 0]) == [0, 0, 0, 102, 255]


def test_a_16_bit_scan_where_zero_is_white_is_not_a_negative():
    paper = np.zeros((8, 8), dtype=np.uint16)
    paper[0, 0] = 65535
    assert seen(as_tiff(paper, photometric="miniswhite")) == WHITE


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "HEIC", "AVIF", "TIFF", "GIF"])
@pytest.mark.parametrize(("ink", "ground"), [(RED, WHITE), ((0, 0, 0), WHITE), (WHITE, DARK)])
def test_transparency_is_laid_on_white_unless_that_hides_the_picture(kind, ink, ground):
    logo = flat((0, 255, 0, 0), "RGBA")
    logo.paste((*ink, 255), (16, 16, 48, 48))
    data = encoded(logo, kind)
    assert seen(data) == pytest.approx(ink, abs=8)
    assert seen(data, 0, 0) == pytest.approx(ground, abs=8)


def test_half_transparent_pixels_are_blended():
    assert seen(encoded(flat((0, 128), "LA"), "PNG")) == (127, 127, 127)


def test_a_colour_marked_transparent_shows_white():
    assert seen(encoded(quarters(), "PNG", transparency=RED), 0, 0) == WHITE


def test_an_alpha_channel_of_zeros_is_ignored():
    assert seen(encoded(flat((*RED, 0), "RGBA"), "TIFF")) == RED


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_the_first_of_several_frames_is_used(kind):
    later = [Image.new("RGB", (96, 64), colour) for colour in (RED, GREEN)]
    assert_quarters(encoded(quarters(), kind, save_all=True, append_images=later))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_that_opens_on_a_blank_gives_its_middle_frame(kind):
    blank = Image.new("RGB", (96, 64))
    assert_quarters(encoded(blank, kind, save_all=True, append_images=[quarters(), blank]))


def test_the_primary_picture_of_a_heic_is_used():
    others = {"save_all": True, "append_images": [quarters()], "primary_index": 1}
    assert_quarters(encoded(flat(RED), "HEIC", **others))


def test_a_tiffs_preview_page_is_passed_over():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(np.asarray(flat(RED)), subfiletype=1)
        writer.write(np.asarray(quarters()))
    assert_quarters(file.getvalue())


def test_a_stereo_pair_is_an_mpo_and_a_photo_with_a_second_picture_is_a_jpeg():
    photo = encoded(quarters(), "MPO", save_all=True, append_images=[quarters()])
    primary, stereo_view = struct.pack("<I", 0x030000), struct.pack("<I", 0x020002)
    at = photo.rindex(primary, 0, photo.index(b"\xff\xdb"))
    assert decode(photo, side=224).format == "JPEG"
    assert decode(photo[:at] + stereo_view + photo[at + 4 :], side=224).format == "MPO"


def test_threads_get_the_same_pixels_as_one_caller():
    profile = red_for_blue_profile()
    files = [encoded(quarters(), kind, icc_profile=profile) for kind in WITH_METADATA] * 8

    def pixels(data):
        return decode(data, side=224).pixels.tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pixels, files)) == list(map(pixels, files))


def test_decoding_does_not_import_torch():
    check = "import sys, pixmill_models.decoding; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
