"""JPEG and MPO, decoded straight to a half, a quarter or an eighth of their size.

libjpeg paints missing data grey and only warns. Pillow drops those warnings; simplejpeg, at the
same speed, raises them. So simplejpeg decodes, and a file that it refuses goes to `jpeg_repair`.
"""

import math
from contextlib import AbstractContextManager, suppress

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from pixmill_models.decoding import dates, exif, jpeg_repair, jpeg_segments, limits
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.jpeg_segments import Parts
from pixmill_models.decoding.shrinking import factors, shrink
from pixmill_models.formats import BadImage

# By number of channels: simplejpeg's colour space, then Pillow's mode and layout for it.
_LAYOUTS = {1: ("GRAY", "L", "L"), 3: ("RGB", "RGB", "RGB"), 4: ("CMYK", "CMYK", "CMYK;I")}
_PICTURE_ENTRIES, _ENTRY_BYTES, _MULTI_FRAME_CLASS = 0xB002, 16, 0x02


def read(file: memoryview, side: int, max_pixels: int) -> Frame:
    parts = read_header(file, max_pixels)
    scale = scale_for(parts, side)
    colorspace, mode, layout = _LAYOUTS[parts.channels]
    with _lock_if_large(parts, scale):
        if (rows := _decode_sound(parts, scale, colorspace)) is None:
            stream, warning = jpeg_repair.repair(parts)
            pixels = jpeg_repair.decode_leniently(stream, scale)
        else:
            pixels, warning = Image.frombytes(mode, rows.shape[1::-1], rows, "raw", layout), None
        if rows is None or factors(pixels.size, side) != (1, 1):  # or `shrink` would only copy it
            pixels = shrink(pixels, side)
    orientation, taken_at = orientation_and_date(parts)
    return Frame(
        pixels=pixels,
        format=format_of(parts),
        size=parts.size,
        orientation=orientation,
        profile=parts.icc_profile,
        taken_at=taken_at,
        warning=warning,
    )


def read_header(file: memoryview, max_pixels: int) -> Parts:
    parts = jpeg_segments.split(file)
    limits.check_size(parts.size, max_pixels)
    return parts


def orientation_and_date(parts: Parts) -> tuple[int, str | None]:
    tags = exif.read(parts.exif)
    # Most photos have the first date, and are spared the search for the others.
    date = dates.parse(tags.original) or dates.taken_at(tags, xmp=parts.xmp, iptc=parts.iptc)
    return tags.orientation, date


def scale_for(parts: Parts, side: int) -> int:
    """The most that the decoder may divide the size by, if both axes are to keep `side` pixels."""
    shortest = min(parts.size)
    for scale in (8, 4, 2):
        if shortest >= scale * side:
            return scale
    return 1


def scaled_size(parts: Parts, scale: int) -> tuple[int, int]:
    width, height = parts.size
    return math.ceil(width / scale), math.ceil(height / scale)


def decode_into(out: NDArray[np.uint8], parts: Parts, scale: int) -> tuple[int, int]:
    """Decode a grey or colour JPEG as rows of RGB, and return the width and height written.

    `out` is flat, with room for `scaled_size`. This raises for any file that needs repair, which
    `read` may yet accept. `out` may then hold part of the picture.
    """
    with _lock_if_large(parts, scale):
        pixels = _decode_sound(parts, scale, "RGB", out)
    if pixels is None:
        raise BadImage("corrupt", "the JPEG data needs repair")
    return pixels.shape[1], pixels.shape[0]


def format_of(parts: Parts) -> str:
    return "MPO" if _has_several_views(parts.picture_index) else "JPEG"


def _lock_if_large(parts: Parts, scale: int) -> AbstractContextManager[object]:
    return limits.lock_if_large(math.prod(parts.size) // (scale**2 if parts.single_scan else 1))


def _decode_sound(
    parts: Parts, scale: int, colorspace: str, out: NDArray[np.uint8] | None = None
) -> NDArray[np.uint8] | None:
    """The pixels, in `out` if given. None if libjpeg has any complaint about them."""
    width, height = scaled_size(parts, scale) if scale > 1 else (0, 0)

    def strictly(stream: memoryview | bytes) -> NDArray[np.uint8]:
        return simplejpeg.decode_jpeg(
            stream, colorspace, min_width=width, min_height=height, buffer=out
        )

    # Nearly every file is decoded where it lies. Only a fault makes it worth copying.
    if parts.is_well_formed:
        with suppress(ValueError):
            return strictly(parts.file)
    if not (parts.is_well_formed and _has_sound_header(parts.file)):
        with suppress(ValueError):
            return strictly(parts.header + parts.compressed)
    return None


def _has_sound_header(file: memoryview) -> bool:
    """If so, the decoder did not stop at the metadata, and would fail without it too."""
    try:
        simplejpeg.decode_jpeg_header(file)
    except (ValueError, KeyError):  # KeyError: a subsampling that simplejpeg has no name for
        return False
    return True


def _has_several_views(picture_index: bytes | None) -> bool:
    """Whether this is a stereo or panorama set, not a photo with a preview or gain map after it."""
    if picture_index:
        with suppress(Exception):
            entries = exif.parse(picture_index)[_PICTURE_ENTRIES]
            class_offset = 2 if picture_index.startswith(b"II") else 1
            return _MULTI_FRAME_CLASS in entries[class_offset::_ENTRY_BYTES]
    return False
