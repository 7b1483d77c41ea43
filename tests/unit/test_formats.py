import io
import pickle
import struct
import subprocess
import sys

import pillow_heif
import pytest
from PIL import Image

from pixmill_models.formats import HEAD_BYTES, BadImage, identify, named_like_image, screen


def encoded(kind):
    file, image = io.BytesIO(), Image.new("RGB", (64, 64), "teal")
    if kind == "HEIC":
        pillow_heif.from_pillow(image).save(file)
    else:
        image.save(file, kind)
    return file.getvalue()


def boxed(*brands):
    body = b"ftyp" + brands[0] + bytes(4) + b"".join(brands[1:])
    return struct.pack(">I", len(body) + 4) + body + b"\0\0\0\x08free"


def refusal(name, head):
    with pytest.raises(BadImage) as caught:
        screen(name, head)
    return caught.value


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIC", "AVIF", "TIFF", "GIF", "BMP"])
def test_an_image_is_told_by_content_whatever_its_name(kind):
    head = encoded(kind)[:HEAD_BYTES]
    assert identify(head) == kind
    assert all(screen(name, head) for name in ("a.jpg", "a.txt", "a.mp4", "a.svg", "a"))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("clip.mp4", boxed(b"isom", b"iso2", b"avc1", b"mp41")),
        ("IMG_1.MOV", boxed(b"qt  ", b"qt  ")),
        ("clip.avi", b"RIFF\0\0\1\0AVI LIST"),
        ("trip/.DS_Store", b"\0\0\0\1Bud1" + bytes(100)),
        ("trip/._beach.jpg", b"\0\5\x16\7\0\2\0\0Mac OS X"),
        ("beach.jpg.xmp", b'<?xpacket begin=""?><x:xmpmeta xmlns:x="adobe:ns:meta/">'),
        ("cars.txt", b"BMW, Audi and Volvo were all on the list, in that order."),
        ("paper.pdf", b"%PDF-1.7\n"),
        ("page.html", b"<!DOCTYPE html><html><body><svg width='3'></svg>"),
        ("notes.xml", b"<!-- a --> " * 350),
        ("album.jpg/", b""),
        ("empty.txt", b""),
    ],
)
def test_other_files_are_skipped(name, head):
    assert screen(name, head) is False


@pytest.mark.parametrize("head", [b"", b"<html>404</html>", boxed(b"qt  ")])
def test_a_file_named_like_an_image_that_is_not_one_fails(head):
    assert refusal("beach.JPG", head).code == "not_an_image"


@pytest.mark.parametrize(
    ("head", "named"),
    [
        (b"8BPS\0\1" + bytes(20), "Photoshop"),
        (b'<?xml version="1.0"?>\n<!-- logo -->\n<svg xmlns="">', "SVG"),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "a"])
def test_a_format_we_do_not_read_is_named_from_its_content(name, head, named):
    error = refusal(name, head)
    assert error.code == "unsupported_format"
    assert named in str(error)


@pytest.mark.parametrize(
    ("head", "found"),
    [
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JXL"),
        (b"\xff\x0a\xfa\x7f", "JXL"),
        (b"\0\0\0\x0cjP  \r\n\x87\n", "JP2"),
        (b"\xff\x4f\xff\x51", "JP2"),
        (b"II*\0\x10\0\0\0CR\2\0", "RAW"),
        (b"FUJIFILMCCD-RAW 0201", "RAW"),
        (b"IIRO\x08\0\0\0", "RAW"),
        (b"IIU\0\x18\0\0\0", "RAW"),
        (boxed(b"crx ", b"crx ", b"isom"), "RAW"),
    ],
)
def test_rarer_formats_are_told_by_their_first_bytes(head, found):
    assert identify(head) == found
    assert screen("a", head)


def test_the_name_decides_where_content_cannot():
    assert refusal("a.tga", b"\0\0\2\0").code == "unsupported_format"
    assert screen("a.nef", encoded("TIFF"))


def test_a_jpeg_that_is_named_like_raw_is_a_jpeg():
    assert screen("a.NEF", encoded("JPEG"))
    assert screen("a.dng", encoded("JPEG"))


def test_names_are_judged_by_their_last_extension_in_any_case():
    assert all(map(named_like_image, ["a.JPG", "b/c.d.HeIc", "a.cr3", "a.psd", ".hidden.png"]))
    assert not any(map(named_like_image, ["jpg", "a.jpg.xmp", "a.jpg/b", "b/._a.jpg", "a.mov"]))


def test_an_error_is_one_line_and_survives_pickling():
    error = pickle.loads(pickle.dumps(BadImage("corrupt", "bad\nblock")))
    assert (error.code, str(error)) == ("corrupt", "bad block")


def test_telling_formats_imports_no_image_library():
    check = "import sys, pixmill_models.formats; assert not {'PIL', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
