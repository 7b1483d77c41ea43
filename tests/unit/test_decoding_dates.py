"""The date taken, from wherever a file keeps it."""

import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from harness.image_files import as_tiff, exif_of, saved, with_png_chunk
from pixmill_models.decoding import decode

pillow_heif.register_heif_opener()

IMAGE = Image.new("RGB", (24, 16), "teal")
MOMENT = "2015-06-07T08:09:10"


def taken(data):
    return decode(data, side=224).taken_at


def xmp_of(attributes="", elements=""):
    description = f"<rdf:Description {attributes}>{elements}</rdf:Description>"
    return f"<x:xmpmeta><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>".encode()


def iptc_of(day, time=""):
    return b"\x1c\x02\x37\0%c%b\x1c\x02\x3c\0%c%b" % (8, day.encode(), len(time), time.encode())


def jpeg(iptc=b"", **options):
    body = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + len(iptc).to_bytes(4) + iptc
    return saved(IMAGE, "JPEG", extra=b"\xff\xed" + (len(body) + 2).to_bytes(2) + body, **options)


def test_the_sources_are_tried_in_order_and_the_time_of_a_change_is_none_of_them():
    original, digitized = "2011:01:01 00:00:00", "2014:01:01 00:00:00"
    xmp, iptc = xmp_of('xmp:CreateDate="2012-01-01"'), iptc_of("20130101")
    no_original = exif_of(original="0000:00:00 00:00:00", digitized=digitized)
    files = [
        jpeg(iptc, exif=exif_of(original=original, digitized=digitized), xmp=xmp),
        jpeg(iptc, exif=no_original, xmp=xmp),
        jpeg(iptc, exif=no_original, xmp=xmp_of('xmp:CreateDate="0000-00-00"')),
        jpeg(exif=no_original),
    ]
    assert [taken(data)[:4] for data in files] == ["2011", "2012", "2013", "2014"]
    assert taken(jpeg(exif=exif_of(), xmp=xmp_of(f'xmp:ModifyDate="{MOMENT}"'))) is None


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("2015:06:07 08:09", "2015-06-07T08:09:00"),
        ("2015:06:07", "2015-06-07"),
        ("2015:06:07   :  :  ", "2015-06-07"),
        ("2015:06:07 25:61:00", "2015-06-07"),
        ("2015-06-07+02:00", "2015-06-07"),
        ("2015-06-07T08:09+02:00", "2015-06-07T08:09:00"),
        ("2015-06-07T08:09:10.25Z", MOMENT),
        ("2015/6/7 8:09:10", MOMENT),
        ("2015.06.07 08.09.10", MOMENT),
        ("2015:06:07 08:09:10 PM", "2015-06-07T20:09:10"),
        ("2015:02:30 08:09:10", None),
        ("2015", None),
    ],
)
def test_a_date_may_be_written_in_many_ways(written, read):
    assert taken(jpeg(exif=exif_of(original=written))) == read


@pytest.mark.parametrize(
    "xmp",
    [
        xmp_of(f"xap:CreateDate='{MOMENT}'"),
        xmp_of(f'xmp:CreateDate="2020-01-01" photoshop:DateCreated = "{MOMENT}-07:00"'),
        xmp_of("", f"<exif:DateTimeOriginal>\n {MOMENT}\n</exif:DateTimeOriginal>"),
        xmp_of("", f'<e:DateTimeOriginal xmlns:e="http://a/">{MOMENT}</e:DateTimeOriginal>'),
    ],
)
def test_xmp_may_be_written_in_many_ways(xmp):
    assert taken(jpeg(xmp=xmp)) == MOMENT


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_each_format_gives_its_digitized_date(kind):
    assert taken(saved(IMAGE, kind, exif=exif_of(digitized="2015:06:07 08:09:10"))) == MOMENT


def test_each_format_gives_the_date_in_its_xmp():
    xmp = xmp_of(f'photoshop:DateCreated="{MOMENT}"')
    files = [saved(IMAGE, kind, xmp=xmp) for kind in ("WEBP", "HEIF", "AVIF")]
    files.append(
        with_png_chunk(saved(IMAGE, "PNG"), b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)
    )
    files.append(as_tiff(np.asarray(IMAGE), extratags=[(700, "B", len(xmp), xmp)]))
    assert [taken(data) for data in files] == [MOMENT] * 5


def test_iptc_gives_its_time_too():
    iptc = iptc_of("20150607", "080910+0200")
    tiff = as_tiff(np.asarray(IMAGE), extratags=[(33723, "B", len(iptc), iptc)])
    assert taken(jpeg(iptc)) == taken(tiff) == MOMENT


@pytest.mark.parametrize("name", [b"exif", b"APP1"])
@pytest.mark.parametrize("kind", [b"tEXt", b"zTXt"])
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after the pixels"])
def test_a_png_may_keep_its_exif_as_text(name, kind, at):
    block = exif_of(orientation=6, original="2015:06:07 08:09:10")
    text = b"\n%b\n%8d\n%b\n" % (name, len(block), block.hex("\n", 36).encode())
    body = text if kind == b"tEXt" else b"\0" + zlib.compress(text)
    data = with_png_chunk(saved(IMAGE, "PNG"), kind, b"Raw profile type %b\0" % name + body, at=at)
    picture = decode(data, side=224)
    assert (picture.width, picture.height, picture.taken_at) == (16, 24, MOMENT)
