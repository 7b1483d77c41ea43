"""A TIFF's strips or tiles may be whole images, which state a size of their own."""

import io
import math
from collections.abc import Callable
from typing import Any

from PIL import Image
from tifffile import COMPRESSION

from pixmill_models.decoding import jpeg_segments, jpeg_xl
from pixmill_models.formats import BadImage

_SizeOf = Callable[[bytes], tuple[int, int]]


def _through_pillow(segment: bytes) -> tuple[int, int]:
    with Image.open(io.BytesIO(segment), formats=["PNG", "WEBP", "JPEG2000"]) as image:
        return image.size


_SIZES: dict[str, _SizeOf] = {
    "JPEGXL": jpeg_xl.size_of,
    "JPEG2000": _through_pillow,
    "JPEG_2000": _through_pillow,
    "JP2000": _through_pillow,
    "PNG": _through_pillow,
    "WEBP": _through_pillow,
    "JPEG": jpeg_segments.size_of,
}
# These are decompressed into a buffer of the size that the tags give.
_BOUNDED = ("NONE", "LZW", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")
# JPEG pads a strip to whole blocks, and some writers state that size.
_PADDING = 32


def can_check(page: Any) -> bool:
    return any(name in COMPRESSION(page.compression).name for name in (*_SIZES, *_BOUNDED))


def check_sizes(page: Any, data: bytes) -> None:
    """Their decoders believe that size, and the limit on pixels was applied only to the tags'."""
    name = COMPRESSION(page.compression).name
    size_of = next((size_of for kind, size_of in _SIZES.items() if kind in name), None)
    if size_of is None:
        return
    sides = (page.tilewidth or page.imagewidth, page.tilelength or page.imagelength)
    most = math.prod(side + _PADDING for side in sides)
    for at, count in zip(page.dataoffsets, page.databytecounts, strict=False):
        if count and math.prod(size_of(data[at : at + count])) > most:
            raise BadImage("corrupt", "a part of the TIFF is larger than its tags say")
