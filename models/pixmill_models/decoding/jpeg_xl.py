"""JPEG XL, decoded whole by libjxl.

imagecodecs gives only the pixels. Their number must be known before they are decoded, and their
colour profile after, so those are asked of the libjxl that it ships, through libjxl's C interface.
"""

import ctypes
import math
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
from imagecodecs import _jpegxl

from pixmill_models.decoding import boxes, containers, dates, exif, limits, samples
from pixmill_models.decoding.frame import Frame
from pixmill_models.formats import BadImage, truncated

_libjxl = ctypes.CDLL(_jpegxl.__file__)
_libjxl.JxlDecoderCreate.restype = ctypes.c_void_p
# From libjxl's decode.h: what the decoder reports, and the profile of the pixels that it gives.
_NEEDS_MORE_INPUT, _COLOUR_ENCODING, _OF_THE_PIXELS = 2, 0x100, 1
# The places of some 32-bit fields in JxlBasicInfo, which has 51.
_WIDTH, _HEIGHT, _BITS, _ORIENTATION, _COLOURS, _EXTRAS, _ALPHA_BITS = 1, 2, 3, 12, 13, 14, 15
_IS_PREMULTIPLIED = 17
_MOST_METADATA_BYTES = 4 * 2**20


@dataclass(frozen=True, kw_only=True)
class _Header:
    # Before `orientation` is applied.
    size: tuple[int, int]
    orientation: int
    # Channels of colour, and of every kind.
    colours: int
    channels: int
    bits: int
    has_alpha: bool
    is_premultiplied: bool
    icc_profile: bytes


def read(data: bytes, side: int, max_pixels: int) -> Frame:
    containers.check_whole(data, "JXL")
    header = _header(data)
    limits.check_size(header.size, max_pixels)
    containers.check_tail(data, "JXL", header.size, None)
    # libjxl may hold four bytes a sample.
    limits.check_bytes(4 * math.prod(header.size) * header.channels, max_pixels)
    with limits.lock_if_large(math.prod(header.size) * header.channels):
        colour, alpha = _first_frame(data, header)
        pixels = samples.shrink_planes(
            colour, alpha, side, bits=header.bits, is_premultiplied=header.is_premultiplied
        )
    # The box opens with the number of bytes to pass over.
    block = _metadata(data, b"Exif")
    tags = exif.read(block[4 + int.from_bytes(block[:4]) :])
    return Frame(
        pixels=pixels,
        format="JXL",
        size=header.size,
        orientation=header.orientation,
        profile=header.icc_profile or None,
        taken_at=dates.taken_at(tags, xmp=_metadata(data, b"xml ")),
    )


def size_of(data: bytes) -> tuple[int, int]:
    return _header(data).size


def _first_frame(data: bytes, header: _Header) -> tuple[samples.Samples, samples.Samples | None]:
    """Its colour, and its alpha if it has any."""
    try:
        values = imagecodecs.jpegxl_decode(data, 0, keeporientation=True, numthreads=1)
    except imagecodecs.JpegxlError as error:
        if "NEED_MORE_INPUT" in str(error):
            raise truncated("JPEG XL") from error
        raise
    if header.channels != header.colours + header.has_alpha:
        message = "JPEG XL with CMYK or other extra channels is not read; export it as RGB"
        raise BadImage("unsupported_format", message)
    values = values.reshape(*header.size[::-1], header.channels)
    return values[..., : header.colours], values[..., -1] if header.has_alpha else None


def _header(data: bytes) -> _Header:
    decoder = ctypes.c_void_p(_libjxl.JxlDecoderCreate(None))
    if not decoder:
        raise MemoryError
    try:
        _libjxl.JxlDecoderSetKeepOrientation(decoder, 1)
        _libjxl.JxlDecoderSubscribeEvents(decoder, _COLOUR_ENCODING)
        _libjxl.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        status = _libjxl.JxlDecoderProcessInput(decoder)
        if status == _NEEDS_MORE_INPUT:
            raise truncated("JPEG XL")
        if status != _COLOUR_ENCODING:
            raise BadImage("corrupt", "the JPEG XL header is damaged")
        info, length = (ctypes.c_uint32 * 64)(), ctypes.c_size_t()
        _libjxl.JxlDecoderGetBasicInfo(decoder, info)
        _libjxl.JxlDecoderGetICCProfileSize(decoder, _OF_THE_PIXELS, ctypes.byref(length))
        profile = ctypes.create_string_buffer(length.value)
        _libjxl.JxlDecoderGetColorAsICCProfile(decoder, _OF_THE_PIXELS, profile, length)
    finally:
        _libjxl.JxlDecoderDestroy(decoder)
    return _Header(
        size=(info[_WIDTH], info[_HEIGHT]),
        orientation=info[_ORIENTATION],
        colours=info[_COLOURS],
        channels=info[_COLOURS] + info[_EXTRAS],
        bits=info[_BITS],
        has_alpha=info[_ALPHA_BITS] > 0,
        is_premultiplied=bool(info[_IS_PREMULTIPLIED]),
        icc_profile=profile.raw,
    )


def _metadata(data: bytes, kind: bytes) -> bytes:
    """The body of the box of this kind, which may be wrapped in one compressed by Brotli."""
    for box in boxes.walk(data):
        if box.kind == kind:
            return bytes(box.body)
        if box.kind == b"brob" and box.body[:4] == kind:
            with suppress(imagecodecs.BrotliError):
                packed = bytes(box.body[4:])
                return bytes(imagecodecs.brotli_decode(packed, out=_MOST_METADATA_BYTES))
    return b""
