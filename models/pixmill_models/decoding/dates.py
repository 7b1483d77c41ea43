"""When a picture was taken, from whichever of EXIF, XMP and IPTC says so."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time

from pixmill_models.decoding.exif import Exif

# With any of the usual separators or none. The zone and parts of a second are left out.
_DAY = re.compile(r"\s*(\d{4})(?:[:/.-] ?(\d\d?)[:/.-] ?(\d\d?)(?!\d)|(\d\d)(\d\d))", re.ASCII)
_TIME = re.compile(r"[ T:_]*(\d\d?)[:.]?(\d\d)(?:[:.]?(\d\d))?(?: ?([AP])M)?", re.ASCII)
_FIRST_PHOTOGRAPH = 1826
# The best first. Each may be an attribute or an element, under any prefix.
_XMP_DATES = [
    re.compile(rb":%b(?:\s*=\s*[\"']|(?:\s[^<>]{0,200})?>)\s*([^<\"']{8,40})" % name)
    for name in (b"DateTimeOriginal", b"DateCreated", b"CreateDate", b"DateTimeDigitized")
]
# The numbers of the fields for the day and the time: of creation, then of digitizing.
_IPTC_DATES = ((55, 60), (62, 63))


def taken_at(exif: Exif, *, xmp: bytes = b"", iptc: bytes = b"") -> str | None:
    """The first plausible date. When a file was last changed is never taken for it."""
    return next(filter(None, map(parse, _candidates(exif, xmp, iptc))), None)


def parse(text: str) -> str | None:
    """As in "2014-07-12T18:03:11", or "2014-07-12" with no time. None if it is implausible."""
    if match := _DAY.match(text):
        with suppress(ValueError):
            day = date(int(match[1]), int(match[2] or match[4]), int(match[3] or match[5]))
            if _FIRST_PHOTOGRAPH <= day.year <= date.today().year + 1:
                return day.isoformat() + _time(text[match.end() :])
    return None


def _time(text: str) -> str:
    if match := _TIME.match(text):
        hour = int(match[1]) % 12 + 12 * (match[4] == "P") if match[4] else int(match[1])
        with suppress(ValueError):
            return f"T{time(hour, int(match[2]), int(match[3] or 0))}"
    return ""


def _candidates(exif: Exif, xmp: bytes, iptc: bytes) -> Iterator[str]:
    yield exif.original
    for pattern in _XMP_DATES if xmp else ():
        if match := pattern.search(xmp):
            yield match[1].decode("latin-1")
    for day, moment in _IPTC_DATES if iptc else ():
        yield f"{_iptc_field(iptc, day)} {_iptc_field(iptc, moment)}"
    yield exif.digitized


def _iptc_field(iptc: bytes, number: int) -> str:
    """A short field of the application record. `iptc` may still be in Photoshop's wrapping."""
    rest = iptc.partition(bytes([0x1C, 2, number, 0]))[2]
    return rest[1 : 1 + rest[0]].decode("latin-1") if rest else ""
