"""A damaged picture fails with its cause, and damage beside the picture costs nothing."""

import io
import random
import re
import struct
import zlib
from contextlib import suppress
from functools import cache

import numpy as np
import pillow_heif
import pytest
import skimage.data
from PIL import ExifTags, Image

from harness.image_files import png_chunk
from pixmill_models.decoding import decode, exif, jpeg
from pixmill_models.formats import BadImage

pillow_heif.register_heif_opener()

END_OF_IMAGE = b"\xff\xd9"
JPEGS = {
    "baseline": {"format": "JPEG"},
    "optimised": {"format": "JPEG", "optimize": True},
    "progressive": {"format": "JPEG", "progressive": True},
    "restarts": {"format": "JPEG", "restart_marker_rows": 1},
}
KINDS = {
    **JPEGS,
    "png": {"format": "PNG"},
    "webp": {"format": "WEBP", "quality": 95},
    "heic": {"format": "HEIF", "quality": 60, "enc_params": {"preset": "ultrafast"}},
    "avif": {"format": "AVIF", "quality": 90, "speed": 10},
    "lzw": {"format": "TIFF", "compression": "tiff_lzw"},
    "gif": {"format": "GIF"},
    "tiff": {"format": "TIFF"},
    "bmp": {"format": "BMP"},
}
UNCOMPRESSED = ("tiff", "bmp")


@cache
def photo(kind, **options):
    file = io.BytesIO()
    Image.fromarray(skimage.data.astronaut()).reduce(2).save(file, **KINDS[kind], **options)
    return file.getvalue()


def refusal(data):
    with pytest.raises(BadImage) as caught:
        decode(data, side=224)
    return caught.value.code


def assert_unharmed(data, kind):
    picture = decode(data, side=224)
    assert picture.pixels.tobytes() == decode(photo(kind), side=224).pixels.tobytes()
    assert picture.warning is None


def warning_of(data, kind):
    """Of a picture whose upper half is as it should be."""
    picture, whole = decode(data, side=224), decode(photo(kind), side=224)
    difference = np.asarray(picture.pixels, int) - whole.pixels
    assert np.abs(difference[:128]).mean() < 0.5
    return picture.warning


def overwritten(data, at, replacement):
    return data[:at] + replacement + data[at + len(replacement) :]


def exif_block():
    tags = Image.Exif()
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2014:07:12 18:03:11"}
    return tags.tobytes()


@pytest.mark.parametrize("data", [b"", b"hello", b"%!PS-Adobe-3.0 EPSF-3.0\n", b"P6 1 1 255 abc"])
def test_other_content_is_not_an_image_even_if_pillow_could_open_it(data):
    assert refusal(data) == "not_an_image"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.85])
def test_a_cut_file_is_truncated(kind, share):
    assert refusal(photo(kind)[: int(len(photo(kind)) * share)]) == "truncated"


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("zeros", [0, 20_000])
def test_a_cut_jpeg_with_its_end_marker_put_back_is_truncated(kind, zeros):
    half = photo(kind)[: len(photo(kind)) // 2]
    assert refusal(half + bytes(zeros) + END_OF_IMAGE) == "truncated"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in UNCOMPRESSED])
def test_a_file_whose_second_half_is_zeros_fails(kind):
    half = len(photo(kind)) // 2
    assert refusal(photo(kind)[:-half] + bytes(half)) in ("truncated", "corrupt")


@pytest.mark.parametrize("kind", [*JPEGS, "png"])
def test_noise_in_the_middle_is_corrupt(kind):
    noise = random.Random(1).randbytes(2000)
    assert refusal(overwritten(photo(kind), len(photo(kind)) // 2, noise)) == "corrupt"


@pytest.mark.parametrize("kind", [*JPEGS, "png"])
def test_a_hole_in_the_middle_fails(kind):
    damaged = overwritten(photo(kind), len(photo(kind)) // 2, bytes(3000))
    assert refusal(damaged) in ("truncated", "corrupt")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "trailer", [bytes(9000), b"\0\0\0\x18ftypmp42" + random.Random(2).randbytes(9000)], ids=len
)
def test_data_after_a_whole_picture_is_ignored(kind, trailer):
    assert_unharmed(photo(kind) + trailer, kind)


TRAILERS = {
    "nothing": b"",
    "zeros": bytes(5000),
    "text": b"<meta>a trailer</meta>" * 400,
    "video": b"\0\0\1\n\x17\0\0\0Motion_Panorama\0\0\0\x18ftypmp42"
    + random.Random(3).randbytes(9000),
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("trailer", TRAILERS)
def test_a_jpeg_with_a_trailer_in_place_of_its_end_marker_is_whole(kind, trailer):
    assert_unharmed(photo(kind)[:-2] + TRAILERS[trailer], kind)


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("trailer", TRAILERS)
def test_a_trailer_does_not_pass_for_the_rest_of_a_cut_jpeg(kind, trailer):
    assert refusal(photo(kind)[: len(photo(kind)) * 3 // 4] + TRAILERS[trailer]) == "truncated"


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("padding", [bytes(32), bytes(5000), b"\xaa" * 99, b"\xff" * 9], ids=len)
def test_a_jpeg_with_padding_before_its_markers_is_whole(kind, padding):
    header, scan, rest = photo(kind).partition(b"\xff\xda")
    padded = re.sub(rb"\xff[\xd0-\xd7\xd9]", lambda marker: padding + marker[0], rest)
    assert_unharmed(header + scan + padded, kind)


@pytest.mark.parametrize("kind", [*JPEGS, "png"])
@pytest.mark.parametrize("lost", [30, 300])
def test_a_picture_that_lacks_only_its_end_is_read_with_a_warning(kind, lost):
    assert "ends early" in warning_of(photo(kind)[:-lost], kind)


@pytest.mark.parametrize(("rows", "is_read"), [(96, True), (94, False)])
def test_95_percent_of_a_jpegs_picture_is_enough(rows, is_read):
    file = io.BytesIO()
    Image.effect_noise((64, 800), 40).point(lambda v: v // 2).save(
        file, "JPEG", restart_marker_rows=1
    )
    ends = [marker.start() for marker in re.finditer(rb"\xff[\xd0-\xd7]", file.getvalue())]
    cut = file.getvalue()[: ends[rows - 1]]
    if is_read:
        assert "about 4% of the picture is missing" in decode(cut, side=224).warning
    else:
        assert refusal(cut) == "truncated"


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        ("restarts", b"\xfe\xfd" * 4),
        ("restarts", b"abc\xff\x80def"),
        ("baseline", b"\xfe\xfd" * 100),
    ],
)
def test_a_jpeg_with_a_few_changed_bytes_is_read_with_a_warning(kind, noise):
    data = overwritten(photo(kind), len(photo(kind)) * 3 // 4, noise)
    assert "is damaged" in warning_of(data, kind)


def test_a_jpeg_that_needs_repair_is_not_decoded_into_a_buffer():
    parts = jpeg.read_header(memoryview(photo("baseline")[:-30]), 10**6)
    with pytest.raises(BadImage):
        jpeg.decode_into(np.empty(3 * 256 * 256, np.uint8), parts, 1)


def test_a_png_with_a_wrong_checksum_is_read_with_a_warning_if_its_pixels_are_right():
    data = overwritten(photo("png"), len(photo("png")) - 16, bytes(4))
    assert "checksum" in warning_of(data, "png")
    assert refusal(overwritten(data, len(data) - 100, b"changed")) == "corrupt"


def test_a_jpeg_whose_scan_header_is_left_blank_is_read_and_still_checked():
    data = overwritten(photo("baseline"), photo("baseline").index(b"\xff\xda") + 11, bytes(3))
    assert_unharmed(data, "baseline")
    assert refusal(data[:5000] + END_OF_IMAGE) == "truncated"


@pytest.mark.parametrize("kind", ["webp", "heic", "avif"])
def test_exif_padded_with_zeros_is_not_taken_for_a_lost_tail(kind):
    assert_unharmed(photo(kind, exif=exif_block() + bytes(30_000)), kind)


@pytest.mark.parametrize("options", [{"format": "WEBP"}, {"format": "WEBP", "lossless": True}])
def test_a_flat_picture_is_not_taken_for_a_lost_tail(options):
    file = io.BytesIO()
    Image.new("RGB", (2000, 2000)).save(file, **options)
    assert decode(file.getvalue(), side=224).width == 2000


@pytest.mark.parametrize("kind", ["baseline", "png", "webp", "heic", "avif"])
@pytest.mark.parametrize("offset", [0, 4, 8, 18])
def test_damaged_exif_costs_only_the_date(kind, offset):
    data = photo(kind, exif=exif_block())
    damaged = overwritten(data, data.index(exif_block()[6:]) + offset, b"\xfe" * 4)
    assert_unharmed(damaged, kind)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about the damage
@pytest.mark.parametrize("byte_order", "<>")
def test_the_quick_exif_reader_agrees_with_pillow_on_sound_and_damaged_blocks(byte_order):
    tags, dice = exif.parse(exif_block()), random.Random(0)
    tags.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.Make], tags[ExifTags.Base.Orientation] = "A maker", 6
    tags.endian = byte_order
    whole = tags.tobytes().removeprefix(b"Exif\0\0")
    assert exif.read(whole) == (6, "2014:07:12 18:03:11", "")
    blocks = [whole[:length] for length in range(len(whole))]
    for at in range(len(whole)):
        blocks += [overwritten(whole, at, bytes([new])) for new in (0, 4, dice.randrange(256))]
    for block in blocks:
        assert exif.read(block) == exif.read(b"Exif\0\0" + block)  # which only Pillow reads


def test_a_tiff_whose_exif_pointer_leads_nowhere_is_read():
    data = photo("tiff", exif=exif_block())
    pointer = data.index(struct.pack("<HHI", ExifTags.IFD.Exif, 4, 1)) + 8
    assert_unharmed(overwritten(data, pointer, b"\xfe" * 4), "tiff")


@pytest.mark.parametrize("kind", ["baseline", "png", "webp", "heic", "avif", "tiff"])
def test_a_damaged_profile_or_xmp_is_ignored(kind):
    assert_unharmed(photo(kind, icc_profile=b"no profile" * 30, xmp=b"<x:\xff\xfe"), kind)


@pytest.mark.parametrize(
    "segment",
    [
        b"\xff\xe0\0\x07JFIF\0",
        b"\xff\xe2\0\x0eICC_PROFILE\0",
        b"\xff\xe2\0\x09MPF\0bad",
        b"\xff\xee\0\x07Adobe",
        b"\xff\xfe\0\2stray bytes",
    ],
)
def test_a_damaged_jpeg_segment_is_ignored(segment):
    assert_unharmed(photo("baseline")[:2] + segment + photo("baseline")[2:], "baseline")


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"tEXt", b"Title\0beach")[:-4] + bytes(4),
        png_chunk(b"zTXt", b"Notes\0\0" + zlib.compress(bytes(5_000_000))),
        png_chunk(b"iCCP", b"name\0\x09junk"),
        png_chunk(b"pHYs", b"\0"),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after the pixels"])
def test_a_damaged_png_chunk_is_ignored(chunk, at):
    assert_unharmed(photo("png")[:at] + chunk + photo("png")[at:], "png")


@pytest.mark.parametrize("kind", KINDS)
def test_random_damage_gives_a_picture_or_bad_image_and_nothing_else(kind):
    dice = random.Random(kind)
    for _ in range(25):
        data = bytearray(photo(kind))
        for _ in range(3):
            data[dice.randrange(dice.choice([40, 400, len(data)]))] = dice.randrange(256)
        with suppress(BadImage):
            assert decode(bytes(data), side=224, max_pixels=1_000_000).pixels.mode == "RGB"
