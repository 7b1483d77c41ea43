"""JPEG and MPO, decoded straight to a half, a quarter or an eighth of their size.

libjpeg paints missing data grey and only warns. Pillow drops those warnings; simplejpeg, at the
same speed, raises them. So simplejpeg decodes, and Pillow is used only when the warning is known to
be harmless. `read` and `decode_into` share `_decode`, so they accept and refuse the same files.
"""

import io
import math
import re
from contextlib import AbstractContextManager, suppress

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from pixmill_models.decoding import exif, jpeg_segments, limits
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.jpeg_segments import END_MARKER, Parts
from pixmill_models.decoding.shrinking import factors, shrink
from pixmill_models.formats import BadImage, truncated

# By number of channels: simplejpeg's colour space, then Pillow's mode and layout for it.
_LAYOUTS = {1: ("GRAY", "L", "L"), 3: ("RGB", "RGB", "RGB"), 4: ("CMYK", "CMYK", "CMYK;I")}
# Many cameras leave a few bytes after the last block. Many more mean the decoder lost its place.
_MOST_SPARE_BYTES_AT_END, _MOST_SPARE_BYTES_WITHIN = 1024, 16
_PICTURE_ENTRIES, _ENTRY_BYTES, _MULTI_FRAME_CLASS = 0xB002, 16, 0x02


def read(file: memoryview, side: int, max_pixels: int) -> Frame:
    parts = read_header(file, max_pixels)
    scale = scale_for(parts, side)
    colorspace, mode, layout = _LAYOUTS[parts.channels]
    with _lock_if_large(parts, scale):
        pixels = _decode(parts, scale, colorspace)
        if isinstance(pixels, Image.Image):
            pixels = shrink(pixels, side)
        else:
            pixels = Image.frombytes(mode, pixels.shape[1::-1], pixels, "raw", layout)
            if factors(pixels.size, side) != (1, 1):  # or `shrink` would only copy it
                pixels = shrink(pixels, side)
    orientation, taken_at = orientation_and_date(parts)
    return Frame(
        pixels=pixels,
        format=format_of(parts),
        size=parts.size,
        orientation=orientation,
        profile=parts.icc_profile,
        taken_at=taken_at,
    )


def read_header(file: memoryview, max_pixels: int) -> Parts:
    parts = jpeg_segments.split(file)
    limits.check_size(parts.size, max_pixels)
    return parts


def orientation_and_date(parts: Parts) -> tuple[int, str | None]:
    return exif.read(parts.exif)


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

    `out` is flat, with room for `scaled_size`. If this raises, it may hold part of the picture.
    """
    with _lock_if_large(parts, scale):
        pixels = _decode(parts, scale, "RGB", out)
        if isinstance(pixels, Image.Image):
            pixels = np.asarray(pixels.convert("RGB"))
            out[: pixels.size] = pixels.ravel()
    return pixels.shape[1], pixels.shape[0]


def format_of(parts: Parts) -> str:
    return "MPO" if _has_several_views(parts.picture_index) else "JPEG"


def _lock_if_large(parts: Parts, scale: int) -> AbstractContextManager[object]:
    return limits.lock_if_large(math.prod(parts.size) // (scale**2 if parts.single_scan else 1))


def _decode(
    parts: Parts, scale: int, colorspace: str, out: NDArray[np.uint8] | None = None
) -> NDArray[np.uint8] | Image.Image:
    """An array from the strict decoder, in `out` if given, or an image from the lenient one."""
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
            return strictly(parts.stream)
    # Zero padding or a lost end marker is harmless if the picture is whole without them.
    end = parts.stream.find(END_MARKER, parts.scan_offset)
    unpadded = (parts.stream if end < 0 else parts.stream[:end]).rstrip(b"\0")
    stream = unpadded + b"\0\0" + END_MARKER  # real data may end in a zero or two as well
    try:
        return strictly(stream)
    except ValueError as error:
        complaint = str(error)
    if "Insufficient memory" in complaint:
        raise MemoryError(complaint)
    if _is_harmless(complaint) and end >= 0:
        return _decode_leniently(stream, scale)
    if end < 0 or "premature end" in complaint.lower():
        raise truncated("JPEG")
    raise BadImage("corrupt", f"the JPEG data is damaged ({complaint})")


def _has_sound_header(file: memoryview) -> bool:
    """If so, the decoder did not stop at the metadata, and would fail without it too."""
    try:
        simplejpeg.decode_jpeg_header(file)
    except (ValueError, KeyError):  # KeyError: a subsampling that simplejpeg has no name for
        return False
    return True


def _decode_leniently(stream: bytes, scale: int) -> Image.Image:
    image = JpegImageFile(io.BytesIO(stream))
    image.draft(None, (image.width // scale, image.height // scale))
    return image


def _is_harmless(complaint: str) -> bool:
    if spare := re.search(r"(\d+) extraneous bytes", complaint):
        at_end = "marker 0xd9" in complaint
        return int(spare[1]) <= (_MOST_SPARE_BYTES_AT_END if at_end else _MOST_SPARE_BYTES_WITHIN)
    return "subsampling" in complaint or "Adobe color transform" in complaint


def _has_several_views(picture_index: bytes | None) -> bool:
    """Whether this is a stereo or panorama set, not a photo with a preview or gain map after it."""
    if picture_index:
        with suppress(Exception):
            entries = exif.parse(picture_index)[_PICTURE_ENTRIES]
            class_offset = 2 if picture_index.startswith(b"II") else 1
            return _MULTI_FRAME_CLASS in entries[class_offset::_ENTRY_BYTES]
    return False
