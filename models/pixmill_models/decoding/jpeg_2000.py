"""JPEG 2000, decoded by OpenJPEG straight to a fraction of its size where that is possible."""

import io
import math
import struct
from contextlib import closing

import imagecodecs
from PIL import Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from pixmill_models.decoding import boxes, containers, dates, exif, limits, samples
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.shrinking import factors, shrink
from pixmill_models.formats import truncated

# The markers that open the codestream, give its coding style, and end it.
_START, _CODING_STYLE, _END = b"\xff\x4f\xff\x51", b"\xff\x52", b"\xff\xd9"
# A box of the kind "uuid" opens with one of these.
_EXIF = (b"JpgTiffExif->JP2", bytes.fromhex("0537cdab9d0c4431a72afa561f2a113e"))
_XMP = (bytes.fromhex("be7acfcb97a942e89c71999491e3afac"),)
_IPTC = (bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"),)
_ICC_METHODS = (b"\x02", b"\x03")


def read(data: bytes, side: int, max_pixels: int) -> Frame:
    is_bare = data.startswith(_START)
    containers.check_whole(data, "JP2")
    stream = data if is_bare else bytes(boxes.find(data, b"jp2c"))
    if _END not in stream:
        raise truncated("JPEG 2000")
    image = Jpeg2KImageFile(io.BytesIO(data))
    right, bottom, left, top, channels, depth = struct.unpack_from(">4I16xHB", stream, 8)
    size, bits = (right - left, bottom - top), (depth & 0x7F) + 1
    limits.check_size(size, max_pixels)
    limits.check_bytes(4 * math.prod(size) * channels, max_pixels)
    profile = None if is_bare else _icc_profile(data)
    # OpenJPEG holds four bytes a sample.
    with limits.lock_if_large(4 * math.prod(size)), closing(image):
        if bits > 8:  # Pillow would keep only the high byte of colour
            # Given a profile, imagecodecs would apply it before we do.
            values = imagecodecs.jpeg2k_decode(stream if profile else data)
            pixels = samples.shrink(values, side, bits=bits)
        else:
            pixels = _reduced(image, stream, side)
    tags = exif.read(_metadata(data, _EXIF))
    xmp = _metadata(data, _XMP) or bytes(boxes.find(data, b"xml "))
    return Frame(
        pixels=pixels,
        format="JP2",
        size=size,
        orientation=tags.orientation,
        profile=profile,
        taken_at=dates.taken_at(tags, xmp=xmp, iptc=_metadata(data, _IPTC)),
    )


def _reduced(image: Jpeg2KImageFile, stream: bytes, side: int) -> Image.Image:
    levels = stream[stream.index(_CODING_STYLE, 4 + int.from_bytes(stream[4:6])) + 9]
    most = min(levels, min(factors(image.size, side)).bit_length() - 1)
    if not any(stream[16:24]) and image.mode[0] != "P":  # no offset, and no palette
        # Pillow rounds the reduced size where OpenJPEG rounds it up, and fails if they differ.
        image.reduce = max(
            halvings
            for halvings in range(most + 1)
            if all(-length % 2**halvings <= 2**halvings // 2 for length in image.size)
        )
    image.load()
    image.reduce = 0  # or it would hide the method of that name
    return shrink(image, side)


def _icc_profile(data: bytes) -> bytes | None:
    colour = bytes(boxes.find(boxes.find(data, b"jp2h"), b"colr"))
    return colour[3:] if colour[:1] in _ICC_METHODS else None


def _metadata(data: bytes, names: tuple[bytes, ...]) -> bytes:
    bodies = (box.body for box in boxes.walk(data) if box.kind == b"uuid")
    return next((bytes(body[16:]) for body in bodies if bytes(body[:16]) in names), b"")
