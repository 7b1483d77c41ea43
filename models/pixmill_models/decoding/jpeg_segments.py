"""Reading a JPEG's header, without copying or scanning the compressed pixels that follow it."""

import re
import struct
from dataclasses import dataclass

from pixmill_models.formats import BadImage

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_START_OF_IMAGE = b"\xff\xd8"
START_OF_SCAN = 0xDA
_APP0, _APP1, _APP2, _APP13, _APP14 = 0xE0, 0xE1, 0xE2, 0xED, 0xEE
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC9)
_READABLE_FRAMES = (*_SEQUENTIAL_FRAMES, 0xC2, 0xCA)  # the other two are progressive
_LOSSLESS_AND_HIERARCHICAL_FRAMES = (0xC3, 0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF, 0xF7)
_ALL_COEFFICIENTS = b"\x00\x3f\x00"

# The marker and the body of each.
_Segments = list[tuple[int, memoryview]]
END_MARKER = b"\xff\xd9"


@dataclass(frozen=True, kw_only=True)
class Parts:
    """A JPEG file taken apart. It refers to the file's bytes, so do not keep it."""

    file: memoryview
    # Up to and including the header of the first scan.
    segments: _Segments
    # Everything after those segments.
    compressed: memoryview
    # False if the header has stray bytes or needed repair, so that `header` must replace it.
    is_well_formed: bool
    size: tuple[int, int]
    is_progressive: bool
    # 1 for grey, 3 for colour, 4 for CMYK.
    channels: int
    # False if the decoder must hold the whole picture at full size until the last scan.
    single_scan: bool
    exif: bytes | None
    icc_profile: bytes | None
    # The body of the segment that lists a multi-picture file's pictures.
    picture_index: bytes | None

    @property
    def header(self) -> bytes:
        """All before `compressed`, but for the metadata, whose damage stops a strict decoder."""
        needed = [
            struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
            for marker, body in self.segments
            if _is_needed(marker, body)
        ]
        return b"".join([_START_OF_IMAGE, *needed])

    @property
    def xmp(self) -> bytes:
        return b"".join(_bodies(self.segments, _APP1, b"http://ns.adobe.com/"))

    @property
    def iptc(self) -> bytes:
        return b"".join(_bodies(self.segments, _APP13, b"Photoshop 3.0\0"))


def split(file: memoryview | bytes) -> Parts:
    file = memoryview(file)
    segments, end, is_well_formed = _walk(file)
    frame_marker, width, height, channels = _frame_header(segments)
    sequential, scan_header = frame_marker in _SEQUENTIAL_FRAMES, segments[-1][1]
    if sequential and scan_header[-3:] != _ALL_COEFFICIENTS:
        # Some phones leave these unused fields zero, which a strict decoder refuses.
        segments[-1] = (START_OF_SCAN, memoryview(bytes(scan_header[:-3]) + _ALL_COEFFICIENTS))
        is_well_formed = False
    # Each piece of a profile opens with its number and the count of pieces.
    icc_pieces = sorted(_bodies(segments, _APP2, b"ICC_PROFILE\0"))
    return Parts(
        file=file,
        segments=segments,
        compressed=file[end:],
        is_well_formed=is_well_formed,
        size=(width, height),
        is_progressive=not sequential,
        channels=channels,
        single_scan=sequential and scan_header[0] == channels,
        exif=next(iter(_bodies(segments, _APP1, b"Exif\0\0")), None),
        icc_profile=b"".join([piece[2:] for piece in icc_pieces]) or None,
        picture_index=next(iter(_bodies(segments, _APP2, b"MPF\0")), None),
    )


def size_of(file: bytes) -> tuple[int, int]:
    """The width and height of any kind of JPEG."""
    frames = (*_READABLE_FRAMES, *_LOSSLESS_AND_HIERARCHICAL_FRAMES)
    header = next(body for marker, body in _walk(memoryview(file))[0] if marker in frames)
    height, width = struct.unpack_from(">xHH", header)
    return width, height


def _walk(file: memoryview) -> tuple[_Segments, int, bool]:
    """The segments up to the first scan, their end, and whether each begins where the last ends."""
    segments, end, is_well_formed = [], len(_START_OF_IMAGE), True
    while (match := _MARKER.search(file, end)) and (start := match.end()) + 2 <= len(file):
        marker, length = file[start - 1], file[start] << 8 | file[start + 1]
        if start != end + 2 or length < 2:
            is_well_formed, length = False, max(2, length)
        end = start + length
        if end > len(file):
            break
        segments.append((marker, file[start + 2 : end]))
        if marker == START_OF_SCAN:
            return segments, end, is_well_formed
    raise BadImage("truncated", "the JPEG file ends before its picture begins")


def _frame_header(segments: _Segments) -> tuple[int, int, int, int]:
    for marker, body in segments:
        if marker in _READABLE_FRAMES:
            bits, height, width, channels = struct.unpack_from(">BHHB", body)
            if bits == 12:
                raise BadImage("unsupported_format", "12-bit JPEG files are not read")
            return marker, width, height, channels
    if any(marker in _LOSSLESS_AND_HIERARCHICAL_FRAMES for marker, _ in segments):
        raise BadImage("unsupported_format", "lossless and hierarchical JPEG files are not read")
    raise BadImage("corrupt", "the JPEG file has no frame header")


def _is_needed(marker: int, body: memoryview) -> bool:
    """Decoding needs the tables, the headers, and the two segments that name the colour space."""
    if marker == _APP0:
        return bytes(body[:6]) == b"JFIF\0\x01" and len(body) >= 14
    if marker == _APP14:
        return bytes(body[:5]) == b"Adobe" and len(body) >= 12
    return marker < _APP0


def _bodies(segments: _Segments, wanted: int, label: bytes) -> list[bytes]:
    """What follows `label` in each segment that has the marker `wanted` and opens with it."""
    return [
        bytes(body[len(label) :])
        for marker, body in segments
        if marker == wanted and body[: len(label)] == label
    ]
