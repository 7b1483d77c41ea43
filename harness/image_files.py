"""Image files of the kinds that no one library call writes."""

import io
import struct
import zlib
from functools import cache

import numpy as np
import tifffile
from PIL import ExifTags, Image

from pixmill_models.samples import bundled_photo

# From XYZ to linear sRGB, in ten-thousandths: the colours of a camera that sees as sRGB does.
SRGB_CAMERA = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)


@cache
def cat(size=(180, 120)):
    with Image.open(bundled_photo("chelsea.png")) as image:
        return Image.fromarray(np.asarray(image.convert("RGB").resize(size)))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def as_tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def exif_of(*, orientation=1, original=None, digitized=None):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation], tags[ExifTags.Base.DateTime] = (
        orientation,
        "2020:01:01 01:01:01",
    )
    dates = {ExifTags.Base.DateTimeOriginal: original, ExifTags.Base.DateTimeDigitized: digitized}
    if given := {tag: date for tag, date in dates.items() if date is not None}:
        tags[ExifTags.IFD.Exif] = given
    return tags.tobytes()


def box(kind, body):
    return struct.pack(">I4s", len(body) + 8, kind) + body


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_png_chunk(png, kind, body, *, at=33):
    return png[:at] + png_chunk(kind, body) + png[at:]


def dng(image, preview=None, *, orientation=1, date=None, margin=0):
    """A Bayer sensor's view of `image`, with `margin` pixels around it that are not to be shown."""
    light = np.pad((np.asarray(image) / 255) ** 2.2, [(margin, margin)] * 2 + [(0, 0)])
    rows, columns = np.indices(light.shape[:2])
    mosaic = (light[rows, columns, rows % 2 + columns % 2] * 65535).astype(np.uint16)
    camera = [
        (271, "s", 0, "Maker"),
        (272, "s", 0, "Model"),
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [part for value in SRGB_CAMERA for part in (value, 10_000)]),
        (50728, "2I", 3, (1,) * 6),
        *([(36867, "s", 0, date)] if date else []),
    ]
    sensor = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50719, "H", 2, (margin, margin)),
        (50720, "H", 2, image.size),
    ]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        if preview:
            jpeg = {"compression": "jpeg", "rowsperstrip": preview.height}
            writer.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=camera, **jpeg)
        writer.write(mosaic, photometric="cfa", extratags=sensor if preview else camera + sensor)
    return file.getvalue()


def cropped_avif(image, crop, **options):
    """With a clean aperture. It takes the place of a colour profile, so that nothing moves."""
    left, top, right, bottom = crop
    across, down = left + right - image.width, top + bottom - image.height
    clap = box(
        b"clap", struct.pack(">4IiIiI", right - left, 1, bottom - top, 1, across, 2, down, 2)
    )
    data = saved(image, "AVIF", icc_profile=bytes(28), quality=90, speed=10, **options)
    data = bytearray(data.replace(box(b"colr", b"prof" + bytes(28)), clap))
    # A reader must be told that the property is essential. The one item's links follow their count.
    number, start = 1, data.index(b"ipco") + 4
    while data[start + 4 : start + 8] != b"clap":
        number, start = number + 1, start + int.from_bytes(data[start : start + 4])
    data[data.index(number, data.index(b"ipma") + 15)] |= 0x80
    return bytes(data)
