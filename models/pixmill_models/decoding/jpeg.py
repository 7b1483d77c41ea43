"""JPEG and MPO, decoded straight to a half, a quarter or an eighth of their size.

libjpeg paints missing data grey and only warns. Pillow drops those warnings; simplejpeg, at the
same speed, raises them. So simplejpeg decodes, and Pillow takes the harmless oddities it refuses.
"""

import io
import math
import re
from contextlib import suppress

import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from pixmill_models.decoding import exif, jpeg_segments, limits
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.shrinking import shrink
from pixmill_models.formats import BadImage, truncated

# By number of channels: simplejpeg's colour space, then Pillow's mode and layout for it.
_LAYOUTS = {1: ("GRAY", "L", "L"), 3: ("RGB", "RGB", "RGB"), 4: ("CMYK", "CMYK", "CMYK;I")}
# Many cameras leave a few bytes after the last block. Many more mean the decoder lost its place.
_MOST_SPARE_BYTES_AT_END, _MOST_SPARE_BYTES_WITHIN = 1024, 16
_PICTURE_ENTRIES, _ENTRY_BYTES, _MULTI_FRAME_CLASS = 0xB002, 16, 0x02


def read(data: bytes, side: int, max_pixels: int) -> Frame:
    parts = jpeg_segments.split(data)
    limits.check_size(parts.size, max_pixels)
    scale = next((scale for scale in (8, 4, 2) if min(parts.size) >= scale * side), 1)
    with limits.lock_if_large(math.prod(parts.size) // (scale**2 if parts.single_scan else 1)):
        pixels = shrink(_decode(parts, scale), side)
    tags = exif.parse(parts.exif)
    return Frame(
        pixels=pixels,
        format="MPO" if _has_several_views(parts.picture_index) else "JPEG",
        size=parts.size,
        orientation=exif.orientation(tags),
        profile=parts.icc_profile,
        taken_at=exif.taken_at(tags),
    )


def _decode(parts: jpeg_segments.Parts, scale: int) -> Image.Image:
    with suppress(ValueError):
        return _decode_strictly(parts.stream, parts, scale)
    # Zero padding or a lost end marker is harmless if the picture is whole without them.
    end = parts.stream.find(jpeg_segments.END_MARKER, parts.scan_offset)
    unpadded = (parts.stream if end < 0 else parts.stream[:end]).rstrip(b"\0")
    stream = (
        unpadded + b"\0\0" + jpeg_segments.END_MARKER
    )  # real data may end in a zero or two as well
    try:
        return _decode_strictly(stream, parts, scale)
    except ValueError as error:
        complaint = str(error)
    if "Insufficient memory" in complaint:
        raise MemoryError(complaint)
    if _is_harmless(complaint) and end >= 0:
        return _decode_leniently(stream, scale)
    if end < 0 or "premature end" in complaint.lower():
        raise truncated("JPEG")
    raise BadImage("corrupt", f"the JPEG data is damaged ({complaint})")


def _decode_strictly(stream: bytes, parts: jpeg_segments.Parts, scale: int) -> Image.Image:
    colorspace, mode, layout = _LAYOUTS[parts.channels]
    width, height = (math.ceil(length / scale) if scale > 1 else 0 for length in parts.size)
    array = simplejpeg.decode_jpeg(stream, colorspace, min_width=width, min_height=height)
    return Image.frombytes(mode, (array.shape[1], array.shape[0]), array, "raw", layout)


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
