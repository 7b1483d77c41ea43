"""The orientation and the dates in EXIF. If the EXIF is damaged, the picture is read without."""

import struct
import warnings
from contextlib import suppress
from typing import NamedTuple

from PIL import ExifTags, Image

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION, _EXIF_DIRECTORY, _ORIGINAL, _DIGITIZED = 0x0112, 0x8769, 0x9003, 0x9004
_ASCII, _SHORT, _LONG = 2, 3, 4
_WANTED_TYPES = {
    _ORIENTATION: _SHORT,
    _EXIF_DIRECTORY: _LONG,
    _ORIGINAL: _ASCII,
    _DIGITIZED: _ASCII,
}
# The bytes in one value, by TIFF's number for its type.
_VALUE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4), start=1))

# Pillow warns of each damaged EXIF block, and a large collection has thousands.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class Exif(NamedTuple):
    # 1 to 8, where 1 is upright.
    orientation: int = 1
    # When the picture was taken, and when it was stored as a file: the text as it stands.
    original: str = ""
    digitized: str = ""


def read(block: bytes | None) -> Exif:
    """Pillow decodes every tag, so it gets only unusual blocks."""
    if not block:
        return Exif()
    try:
        return _read_well_formed(block)
    except (LookupError, ValueError, struct.error):
        return _read_leniently(parse(block))


def parse(block: bytes | None) -> Image.Exif:
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(block or b"")
    return tags


def _orientation(tags: Image.Exif) -> int:
    with suppress(Exception):
        value = tags[ExifTags.Base.Orientation]
        if value in range(1, 9):
            return int(value)
    return 1


def _read_leniently(tags: Image.Exif) -> Exif:
    return Exif(_orientation(tags), _text(tags, _ORIGINAL), _text(tags, _DIGITIZED))


def _text(tags: Image.Exif, tag: int) -> str:
    with suppress(Exception):
        value = tags.get_ifd(_EXIF_DIRECTORY).get(tag) or tags[tag]
        return value if isinstance(value, str) else value.decode("latin-1")
    return ""


def _read_well_formed(block: bytes) -> Exif:
    """Raises unless the block is laid out as the standard says."""
    order = _BYTE_ORDERS[block[:4]]
    outer = _directory(block, order, *struct.unpack_from(f"{order}I", block, 4))
    turn, inner = 1, {}
    if (value := outer.get(_ORIENTATION)) is not None:
        (turn,) = struct.unpack(f"{order}H", value)
    if (value := outer.get(_EXIF_DIRECTORY)) is not None:
        inner = _directory(block, order, *struct.unpack(f"{order}I", value))

    def text(tag: int) -> str:
        value = inner.get(tag, b"").removesuffix(b"\0") or outer.get(tag, b"").removesuffix(b"\0")
        return value.decode("latin-1")

    return Exif(turn if 1 <= turn <= 8 else 1, text(_ORIGINAL), text(_DIGITIZED))


def _directory(block: bytes, order: str, start: int) -> dict[int, bytes]:
    """The value of each wanted tag in the directory at `start`."""
    (entries,) = struct.unpack_from(f"{order}H", block, start)
    values, at, total = {}, start + 2, 0
    for tag, kind, count, offset in struct.iter_unpack(
        f"{order}HHII", block[at : at + 12 * entries]
    ):
        size = count * _VALUE_BYTES[kind]
        if size > 4:
            total += size
            if offset + size > len(block) or total > len(block):
                raise ValueError("a value lies outside the block")
        else:
            offset = at + 8  # a short value is stored in place of its offset
        if tag in _WANTED_TYPES:
            if kind != _WANTED_TYPES[tag] or tag in values:
                raise ValueError("a tag is repeated or has an unusual type")
            values[tag] = block[offset : offset + size]
        at += 12
    return values
