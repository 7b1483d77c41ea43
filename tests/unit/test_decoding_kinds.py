"""Every way to store one photo gives that photo: TIFF's layouts, JPEG XL, JPEG 2000 and RAW."""

import io
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from harness.image_files import as_tiff, box, cat, cropped_avif, dng, exif_of, saved, with_png_chunk
from pixmill_models.decoding import decode
from pixmill_models.formats import BadImage

RGB, GREY, CMYK = (np.asarray(cat().convert(mode)) for mode in ("RGB", "L", "CMYK"))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
# What each orientation stores, for the picture to be upright when it is applied.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
DEPTHS = {
    "8 bits": lambda values: values,
    "16 bits": lambda values: values.astype(np.uint16) * 257,
    "12 in 16 bits": lambda values: values.astype(np.uint16) << 4,
    "float": lambda values: values.astype(np.float32) / 255,
}


def assert_shows(data, expected=RGB, *, within=1.0, side=224):
    picture = decode(data, side=side)
    expected = Image.fromarray(np.asarray(expected)).convert("RGB")
    assert (picture.width, picture.height, picture.warning) == (*expected.size, None)
    expected = expected.resize(picture.pixels.size, Image.Resampling.BOX)
    assert np.abs(np.asarray(picture.pixels, int) - expected).mean() <= within
    return picture


def refusal(data, **options):
    with pytest.raises(BadImage) as caught:
        decode(data, side=224, **options)
    return caught.value.code


def with_alpha(values, alpha=255):
    return np.dstack([values, np.full(values.shape[:2], alpha, np.uint8)])


def stored(image, orientation):
    return image.transpose(STORED[orientation]) if orientation in STORED else image


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("planar", [False, True], ids=["interleaved", "planar"])
@pytest.mark.parametrize("alpha", [None, "assocalpha", "unassalpha", "unspecified"])
@pytest.mark.parametrize("colour", ["minisblack", "rgb", "separated"])
def test_a_tiff_of_any_colour_depth_and_layout_is_read(colour, alpha, planar, depth):
    if colour == "separated" and depth == "12 in 16 bits":
        depth = "16 bits"  # little ink is a pale picture, not a narrow range
    values = np.atleast_3d({"minisblack": GREY, "rgb": RGB, "separated": CMYK}[colour])
    values = DEPTHS[depth](with_alpha(values) if alpha else values)
    options = {"extrasamples": [alpha]} if alpha else {}
    if values.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    values = (np.moveaxis(values, 2, 0) if planar else values).squeeze()
    data = as_tiff(values, photometric=colour, **options)
    assert_shows(data, GREY if colour == "minisblack" else RGB)


@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"bigtiff": True, "byteorder": "<", "tile": (32, 48)},
        {"compression": "lzw", "predictor": True, "byteorder": ">", "rowsperstrip": 7},
        *({"compression": name} for name in ("zlib", "packbits", "zstd", "lzma", "jpeg2000")),
    ],
    ids=str,
)
def test_a_tiff_in_any_container_is_read(options):
    assert_shows(as_tiff(DEPTHS["16 bits"](RGB), photometric="rgb", **options))


@pytest.mark.parametrize(
    ("mode", "compression", "within"),
    [
        ("1", "raw", 0),
        ("1", "group3", 0),
        ("1", "group4", 0),
        ("1", "tiff_ccitt", 0),
        ("P", "tiff_lzw", 0),
        ("YCbCr", "raw", 1),
        ("YCbCr", "tiff_lzw", 1),
        ("YCbCr", "jpeg", 5),
        ("RGB", "jpeg", 5),
        ("CMYK", "jpeg", 5),
        ("L", "jpeg", 5),
    ],
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_faxes_palettes_and_jpeg_in_tiff_are_read_upright(mode, compression, within, orientation):
    image = cat().convert(mode)
    data = saved(
        stored(image, orientation), "TIFF", compression=compression, tiffinfo={274: orientation}
    )
    assert_shows(data, image.convert("RGB"), within=within)


@pytest.mark.parametrize("bits", [4, 12])
def test_packed_samples_have_the_range_that_they_state(bits):
    values = (GREY / 2 / 255 * (2**bits - 1)).round().astype(np.uint8 if bits < 8 else np.uint16)
    assert_shows(as_tiff(values, bitspersample=bits), GREY // 2, within=5)


def test_16_bit_lab_is_read():
    lab = np.frombuffer(cat().convert("LAB").tobytes(), np.uint8).reshape(RGB.shape)
    assert_shows(as_tiff(lab.astype(np.uint16) << 8, photometric="cielab"), within=2)


@pytest.mark.parametrize("colour", ["rgb", "separated"])
@pytest.mark.parametrize("alpha", ["assocalpha", "unassalpha"])
def test_half_transparent_tiff_is_laid_on_white(colour, alpha):
    values = (RGB if colour == "rgb" else CMYK) // (2 if alpha == "assocalpha" else 1)
    data = as_tiff(with_alpha(values, 128), photometric=colour, extrasamples=[alpha])
    assert_shows(data, RGB // 2 + 127, within=1.5)


def test_a_tiffs_picture_may_lie_under_its_thumbnail():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(RGB[:20, :30], subfiletype=1, subifds=1, extratags=[(271, "s", 0, "Scanner")])
        writer.write(RGB)
    assert assert_shows(file.getvalue()).format == "TIFF"


def test_a_tiff_of_complex_numbers_is_unsupported_rather_than_corrupt():
    assert refusal(as_tiff(np.zeros((8, 8), np.complex64))) == "unsupported_format"


@pytest.mark.parametrize("compression", ["jpeg", "png", "webp", "jpeg2000", "jpegxl"])
def test_a_tiffs_strip_may_not_be_larger_than_its_tags_say(compression):
    file = io.BytesIO(as_tiff(RGB, photometric="rgb", compression=compression, rowsperstrip=999))
    assert decode(file.getvalue(), side=224).width == RGB.shape[1]
    with tifffile.TiffFile(file, mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(4)
    with pytest.raises(BadImage, match="larger than its tags say"):
        decode(file.getvalue(), side=224)


def test_a_tiff_with_too_many_channels_for_memory_is_refused():
    data = as_tiff(np.zeros((10, 10, 200), np.uint8), photometric="minisblack", planarconfig=1)
    assert refusal(data, max_pixels=1000) == "too_many_pixels"


def linear(values):
    """imagecodecs marks a JPEG XL of more than eight bits as linear light."""
    if values.dtype == np.uint8:
        return values
    top = {"u": 2 ** int(values[..., 0].max()).bit_length() - 1, "f": 1}[values.dtype.kind]
    light = np.where(
        values < 0.04045 * top, values / top / 12.92, ((values / top + 0.055) / 1.055) ** 2.4
    )
    return (np.minimum(light, 1) * (65535 if top > 1 else 1)).astype(values.dtype)


ENCODERS = {
    "PNG": imagecodecs.png_encode,
    "JXL": lambda values: imagecodecs.jpegxl_encode(linear(values), lossless=True, effort=1),
    "JP2": lambda values: imagecodecs.jpeg2k_encode(values, codecformat="jp2"),
    "bare JP2": lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
}


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("depth", list(DEPTHS)[:3])
@pytest.mark.parametrize("alpha", [False, True])
@pytest.mark.parametrize("values", [GREY, RGB], ids=["grey", "colour"])
def test_other_formats_are_read_at_any_depth(kind, depth, alpha, values):
    data = ENCODERS[kind](DEPTHS[depth](with_alpha(values) if alpha else values))
    assert assert_shows(bytes(data), values, within=1.5).format == kind[-3:]


@pytest.mark.parametrize("depth", ["8 bits", "16 bits", "float"])
def test_lossy_jpeg_xl_is_read_in_the_colours_that_it_names(depth):
    values = linear(DEPTHS[depth](RGB))
    assert_shows(bytes(imagecodecs.jpegxl_encode(values, distance=1, effort=3)), within=4)


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_jpeg_xl_keeps_the_orientation_profile_and_date_of_the_jpeg_in_it(orientation):
    swapped = stored(Image.fromarray(RGB[..., ::-1]), orientation)
    exif = exif_of(orientation=orientation, original="2015:06:07 08:09:10")
    jpeg = saved(swapped, "JPEG", quality=95, exif=exif, icc_profile=RED_FOR_BLUE)
    picture = assert_shows(bytes(imagecodecs.jpegxl_encode_jpeg(jpeg)), within=4)
    assert picture.taken_at == "2015-06-07T08:09:10"


def test_the_first_frame_of_a_jpeg_xl_animation_is_used():
    assert_shows(bytes(ENCODERS["JXL"](np.stack([RGB, 255 - RGB]))))


@pytest.mark.parametrize("size", [(400, 256), (401, 259), (407, 263)])
@pytest.mark.parametrize(
    "options", [{}, {"num_resolutions": 2}, {"tile_size": (128, 128)}], ids=str
)
def test_jpeg_2000_of_any_size_is_reduced_as_it_is_decoded(size, options):
    picture = assert_shows(saved(cat(size), "JPEG2000", **options), cat(size), side=30, within=10)
    assert all(30 <= length <= 90 for length in picture.pixels.size)


def test_jpeg_2000_keeps_its_orientation_profile_and_date():
    data = saved(stored(Image.fromarray(RGB[..., ::-1]), 6), "JPEG2000")
    start, end = data.index(b"jp2h") - 4, data.index(b"jp2c") - 4
    size, colour = data[start + 8 : start + 30], box(b"colr", b"\2\0\0" + RED_FOR_BLUE)
    exif = exif_of(orientation=6, original="2015:06:07 08:09:10")[6:]
    header = box(b"jp2h", size + colour) + box(b"uuid", b"JpgTiffExif->JP2" + exif)
    assert assert_shows(data[:start] + header + data[end:]).taken_at == "2015-06-07T08:09:10"


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("crop", [(0, 0, 90, 60), (40, 20, 180, 120), (30, 10, 131, 91)])
def test_an_avif_is_cropped_and_then_turned(crop, orientation):
    data = cropped_avif(cat(), crop, exif=exif_of(orientation=orientation))
    assert_shows(data, stored(cat().crop(crop), 8 if orientation == 6 else 1), within=4)


def test_a_png_may_name_its_colours_by_their_codes():
    red_in_p3 = saved(Image.new("RGB", (8, 8), (234, 51, 35)), "PNG")
    data = with_png_chunk(red_in_p3, b"cICP", bytes([12, 13, 0, 1]))
    assert_shows(data, Image.new("RGB", (8, 8), "red"), within=2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("has_preview", [True, False], ids=["preview", "developed"])
def test_raw_is_upright_with_its_real_size_and_date(orientation, has_preview):
    upright = cat((480, 320))
    sensor = stored(upright, orientation)
    preview = (
        sensor.resize((sensor.width * 3 // 4, sensor.height * 3 // 4)) if has_preview else None
    )
    data = dng(sensor, preview, orientation=orientation, date="2015:06:07 08:09:10", margin=16)
    picture = decode(data, side=224)
    assert (picture.format, picture.width, picture.height) == ("RAW", 480, 320)
    assert picture.pixels.size == ((360, 240) if has_preview else (240, 160))
    assert picture.taken_at == "2015-06-07T08:09:10"
    # Developing chooses its own exposure.
    expected = np.asarray(upright.resize(picture.pixels.size))
    assert np.corrcoef(np.ravel(picture.pixels), expected.ravel())[0, 1] > 0.97


@pytest.mark.parametrize("size", [(120, 80), (400, 300)], ids=["small", "another shape"])
def test_raw_is_not_read_through_a_preview_that_will_not_do(size):
    picture = decode(dng(cat((480, 320)), Image.new("RGB", size, "blue")), side=224)
    red, _, blue = np.asarray(picture.pixels).mean(axis=(0, 1))
    assert picture.pixels.size == (240, 160)
    assert red > blue


def test_a_preview_that_is_stored_upright_is_not_turned_again():
    assert_shows(dng(stored(cat(), 6), cat(), orientation=6), within=3)


def test_cut_raw_is_read_with_a_warning_only_if_its_preview_will_do():
    assert "ends early" in decode(dng(cat(), cat())[:-20_000], side=224).warning
    assert refusal(dng(cat())[:-20_000]) == "truncated"


def test_raw_from_an_unknown_camera_is_unsupported():
    assert refusal(b"II*\0\x10\0\0\0CR\x02\0" + bytes(100)) == "unsupported_format"


WHOLE = {
    **{kind: lambda kind=kind: bytes(ENCODERS[kind](RGB)) for kind in list(ENCODERS)[1:]},
    "deep JP2": lambda: bytes(ENCODERS["JP2"](DEPTHS["16 bits"](RGB))),
    "boxed JXL": lambda: bytes(imagecodecs.jpegxl_encode(RGB, usecontainer=True, effort=1)),
    "BigTIFF": lambda: as_tiff(RGB, bigtiff=True),
    "RAW": lambda: dng(cat()),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_the_limit_on_pixels_holds_and_a_cut_file_is_truncated(kind):
    data = WHOLE[kind]()
    assert decode(data, side=224, max_pixels=180 * 120).width == 180
    assert refusal(data, max_pixels=180 * 120 - 1) == "too_many_pixels"
    assert [refusal(data[: len(data) * n // 10]) for n in (1, 5, 9)] == ["truncated"] * 3


@pytest.mark.parametrize("kind", list(WHOLE)[:5])
def test_a_file_whose_second_half_is_zeros_fails(kind):
    half = len(data := WHOLE[kind]()) // 2
    assert refusal(data[:-half] + bytes(half)) in ("truncated", "corrupt")


def test_the_libraries_for_rare_formats_are_imported_only_for_those():
    check = (
        "import sys, pixmill_models.decoding;"
        "assert not {'imagecodecs', 'tifffile', 'rawpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
