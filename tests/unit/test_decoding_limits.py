"""Giant images work, and false claims of size cost nothing."""

import io
import struct
import subprocess
import sys
import zlib

import pillow_heif
import pytest
from PIL import Image

from pixmill_models.decoding import decode
from pixmill_models.decoding.long_images import grid
from pixmill_models.formats import BadImage

pillow_heif.register_heif_opener()

TEAL = (0, 128, 128)
GIGABYTE = 2**30

needs_memory_cap = pytest.mark.skipif(sys.platform != "linux", reason="only Linux obeys RLIMIT_AS")

# Decodes a file in several threads at once, with room for only so many more bytes of memory.
CAPPED_DECODE = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import psutil
from pixmill_models.decoding import decode
from pixmill_models.formats import BadImage

def outcome(data):
    try:
        picture = decode(data, side=224)
    except BadImage as error:
        return f"{error.code}: {error}"
    return f"{picture.width} {picture.height} {picture.pixels.getpixel((99, 99))[1]}"

data, threads, room = Path(sys.argv[1]).read_bytes(), int(sys.argv[2]), int(sys.argv[3])
cap = psutil.Process().memory_info().vms + room
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
with ThreadPoolExecutor(threads) as pool:
    print(*pool.map(outcome, [data] * threads), sep="\\n")
"""


def capped_decode(path, *, threads=1, room):
    command = [sys.executable, "-c", CAPPED_DECODE, path, str(threads), str(int(room))]
    return subprocess.check_output(command, text=True).splitlines()


def encoded(size, kind, **options):
    file = io.BytesIO()
    Image.new("RGB", size, TEAL).save(file, kind, **options)
    return file.getvalue()


def png_claiming(width, height, **options):
    data = encoded((8, 8), "PNG", **options)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP"])
def test_the_limit_is_exact_and_its_message_names_the_setting_and_the_size(kind):
    data = encoded((100, 80), kind)
    assert decode(data, side=224, max_pixels=8000).width == 100
    with pytest.raises(BadImage, match=r"100 x 80.*PIXMILL_MAX_PIXELS") as caught:
        decode(data, side=224, max_pixels=7999)
    assert caught.value.code == "too_many_pixels"


@needs_memory_cap
@pytest.mark.parametrize(
    "options",
    [{}, {"save_all": True, "append_images": [Image.new("RGB", (8, 8))], "disposal": 1}],
    ids=["still", "animated"],
)
def test_a_small_png_that_claims_a_giant_size_is_refused_under_a_memory_cap(tmp_path, options):
    (tmp_path / "file").write_bytes(png_claiming(60_000, 60_000, **options))
    (outcome,) = capped_decode(tmp_path / "file", room=GIGABYTE / 4)
    assert outcome.startswith("too_many_pixels: the image is 60,000 x 60,000 pixels")


@needs_memory_cap
def test_a_small_gif_with_a_giant_frame_is_refused_under_a_memory_cap(tmp_path):
    data = encoded((8, 8), "GIF", disposal=2)
    frame = b"," + struct.pack("<4H", 0, 0, 8, 8)
    (tmp_path / "file").write_bytes(data.replace(frame, frame[:5] + b"\xff" * 4))
    (outcome,) = capped_decode(tmp_path / "file", room=GIGABYTE / 4)
    assert outcome.startswith("too_many_pixels")


def test_a_kept_error_does_not_keep_the_decoders_memory():
    with pytest.raises(BadImage) as caught:
        decode(encoded((100, 80), "BMP")[:9000], side=224)
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_long_screenshot_is_read(kind):
    picture = decode(encoded((790, 37_000), kind, compress_level=1), side=224)
    assert (picture.width, picture.height) == (790, 37_000)
    for length, parts in zip(picture.pixels.size, grid((790, 37_000)), strict=True):
        assert 224 <= length / parts <= 3 * 224
    assert picture.pixels.getpixel((99, 99)) == pytest.approx(TEAL, abs=4)


@pytest.mark.full
@needs_memory_cap
@pytest.mark.parametrize(
    ("size", "kind", "options"),
    [
        ((16_320, 12_240), "JPEG", {}),
        ((16_320, 12_240), "JPEG", {"progressive": True}),
        ((16_320, 12_240), "HEIF", {"tile_size": 512, "enc_params": {"preset": "ultrafast"}}),
        ((20_000, 20_000), "PNG", {"compress_level": 1}),
        ((20_000, 20_000), "TIFF", {"compression": "tiff_adobe_deflate"}),
    ],
)
def test_three_giant_images_at_once_fit_in_the_memory_of_about_one(tmp_path, size, kind, options):
    (tmp_path / "file").write_bytes(encoded(size, kind, **options))
    outcomes = capped_decode(tmp_path / "file", threads=3, room=2.5 * GIGABYTE)
    for outcome in outcomes:
        assert [int(word) for word in outcome.split()] == pytest.approx([*size, TEAL[1]], abs=3)
    assert len(outcomes) == 3
