"""The orientation and the date in EXIF. If the EXIF is damaged, the picture is read without."""

import re
import struct
import warnings
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

_DATE = re.compile(r"\s*(\d{4})[:/-](\d\d)[:/-](\d\d)[ T](\d\d):(\d\d):(\d\d)")
_FIRST_PHOTOGRAPH = 1826

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION, _EXIF_DIRECTORY, _DATE_TAKEN = 0x0112, 0x8769, 0x9003
_ASCII, _SHORT, _LONG = 2, 3, 4
_WANTED_TYPES = {_ORIENTATION: _SHORT, _EXIF_DIRECTORY: _LONG, _DATE_TAKEN: _ASCII}
# The bytes in one value, by TIFF's number for its type.
_VALUE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4), start=1))

# Pillow warns of each damaged EXIF block, and a large collection has thousands.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


def read(block: bytes | None) -> tuple[int, str | None]:
    """`orientation` and `taken_at`. Pillow decodes every tag, so it gets only unusual blocks."""
    if not block:
        return 1, None
    try:
        return _read_well_formed(block)
    except (LookupError, ValueError, struct.error):
        tags = parse(block)
        return orientation(tags), taken_at(tags)


def parse(block: bytes | None) -> Image.Exif:
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(block or b"")
    return tags


def orientation(tags: Image.Exif) -> int:
    """1 to 8, where 1 is upright."""
    with suppress(Exception):
        value = tags[ExifTags.Base.Orientation]
        if value in range(1, 9):
            return int(value)
    return 1


def taken_at(tags: Image.Exif) -> str | None:
    """DateTimeOriginal in ISO 8601, or None if it is absent or implausible."""
    with suppress(Exception):
        tag = ExifTags.Base.DateTimeOriginal
        return _plausible_date(tags.get_ifd(ExifTags.IFD.Exif).get(tag) or tags[tag])
    return None


def _plausible_date(text: str) -> str | None:
    if match := _DATE.match(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*match.groups()))
            if _FIRST_PHOTOGRAPH <= moment.year <= datetime.now().year + 1:
                return moment.isoformat()
    return None


def _read_well_formed(block: bytes) -> tuple[int, str | None]:
    """Raises unless the block is laid out as the standard says."""
    order = _BYTE_ORDERS[block[:4]]
    tags = _directory(block, order, *struct.unpack_from(f"{order}I", block, 4))
    turn, date = 1, tags.get(_DATE_TAKEN)
    if (value := tags.get(_ORIENTATION)) is not None:
        (turn,) = struct.unpack(f"{order}H", value)
    if (value := tags.get(_EXIF_DIRECTORY)) is not None:
        tags = _directory(block, order, *struct.unpack(f"{order}I", value))
        date = tags.get(_DATE_TAKEN, b"").removesuffix(b"\0") or date
    return turn if 1 <= turn <= 8 else 1, _plausible_date(date.decode("latin-1")) if date else None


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
