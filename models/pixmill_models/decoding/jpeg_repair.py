"""Reading a JPEG that libjpeg complains of, if nearly all of its picture is there.

The file is rebuilt without what is no part of the picture: a trailer, padding and stray markers.
If libjpeg still complains, the share of the picture that is lost decides.
"""

import io
import re
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import simplejpeg
from PIL import Image, ImageChops
from PIL.JpegImagePlugin import JpegImageFile

from pixmill_models.decoding import damage
from pixmill_models.decoding.jpeg_segments import END_MARKER, START_OF_SCAN, Parts
from pixmill_models.formats import BadImage, truncated

# Within compressed data, 0xFF is followed by zero unless it opens a marker.
_MARKER = re.compile(rb"\xff[^\0\xff]")
_RESTARTS = range(0xD0, 0xD8)
_RESTART_INTERVAL = b"\xff\xdd\0\x04"
_AFTER_SCAN = (START_OF_SCAN, END_MARKER[1])
# What may stand between two scans: tables, a restart interval, metadata and comments.
_BETWEEN_SCANS = (0xC4, 0xCC, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE)
# How libjpeg says that it met the end marker, and that a scan may have stopped short.
_AT_END = "marker 0xd9"
_RAN_OUT = re.compile(f"premature end|{_AT_END}")
# Complaints about files that are not damaged.
_UNUSUAL = re.compile("subsampling|Adobe color transform")
_TEXT = bytes([0, 9, 10, 13, *range(32, 127)])
# Real data may end in a few bytes that look like padding, so this many of them are kept.
_KEPT_BYTES = 16
# Cameras leave up to this many bytes after the last block, however small the picture.
_SPARE_BYTES = 1024


@dataclass(frozen=True)
class _Scan:
    # The segments between the last scan and this one's data.
    header: bytes
    # The body of the last of them: which components, coefficients and bits this scan has.
    contents: bytes
    # Each restart interval's data, and the marker after it, if any.
    intervals: list[tuple[bytes, bytes]]

    @property
    def data(self) -> bytes:
        return b"".join(data + marker for data, marker in self.intervals)


def repair(parts: Parts) -> tuple[bytes, str | None]:
    """A stream to decode leniently, and a warning unless it is whole. Raises `BadImage`."""
    scans, rest = _scans(parts)
    has_end = rest.startswith(END_MARKER)
    # An end marker further on means that damage, not the end of the file, stopped the scans.
    is_interrupted = not has_end and rest.rstrip(b"\0").endswith(END_MARKER)
    if not _covers_picture(scans, parts):
        raise _refusal("a stray marker", ends_early=not is_interrupted)
    bare = _unpadded(scans, keep=0)
    for tidied in (scans, bare) if has_end or _is_complete(scans, parts) else ():
        if not _complaint(tidied, parts):
            return _stream(tidied), None

    padding = len(_stream(scans)) - len(_stream(bare))
    scans = _unpadded(scans, keep=_KEPT_BYTES)
    complaint = _complaint(scans, parts)
    if _UNUSUAL.search(complaint):  # which hides any other complaint
        if not has_end and (not parts.single_scan or _lost_share(scans, parts)):
            raise truncated("JPEG")
        return _stream(scans), None
    spare = int(match[1]) if (match := re.search(r"(\d+) extraneous", complaint)) else 0
    is_filled = bool(spare) and _AT_END in complaint and _fills_picture(scans, parts, spare)
    lost = 0.0 if is_filled else _lost_share(scans, parts)
    is_padded = 0 < spare <= min(padding, _KEPT_BYTES) and has_end
    has_trailer = is_filled and not has_end and not is_interrupted
    if not lost and (is_padded or has_trailer):
        return _stream(scans), None

    ends_early = (
        not is_interrupted and not is_filled and bool(not complaint or _RAN_OUT.search(complaint))
    )
    lost += _garbled_share(scans, spare)
    if lost > damage.MOST_MISSING:
        raise _refusal(complaint, ends_early=ends_early or not (has_end or is_interrupted))
    describe = damage.cut_short if ends_early and not has_end else damage.damaged
    return _stream(scans), describe("JPEG", lost)


def decode_leniently(stream: bytes, scale: int, mode: str | None = None) -> Image.Image:
    """As viewers do, with grey for what is missing."""
    image = JpegImageFile(io.BytesIO(stream))
    image.draft(mode, (max(1, image.width // scale), max(1, image.height // scale)))
    return image


def _scans(parts: Parts) -> tuple[list[_Scan], bytes]:
    """The scans up to the first thing that is none, and the rest of the file."""
    data, scans = bytes(parts.compressed), []
    header, contents, at = parts.header, bytes(parts.segments[-1][1]), 0
    while True:
        intervals, at = _intervals(data, at)
        scans.append(_Scan(header, contents, intervals))
        if parts.single_scan or not (following := _next_header(data, at)):
            return scans, data[at:]
        header, contents = following
        at += len(header)


def _intervals(data: bytes, start: int) -> tuple[list[tuple[bytes, bytes]], int]:
    """The restart intervals of the scan whose data begins at `start`, and where it ends."""
    intervals: list[tuple[bytes, bytes]] = []
    while marker := _MARKER.search(data, start):
        end, code, due = marker.start(), marker[0][1], _RESTARTS[len(intervals) % 8]
        if code != due:
            # If restarts go on, this marker is damage. Otherwise the scan ends here.
            following = _MARKER.search(data, marker.end())
            expected = _RESTARTS if code in _RESTARTS else (due,)
            if not following or following[0][1] not in expected or code in _AFTER_SCAN:
                return [*intervals, (data[start:end].rstrip(b"\xff"), b"")], end
            marker = marker if code in _RESTARTS else following
        intervals.append((data[start:end].rstrip(b"\xff"), marker[0]))
        start = marker.end()
    return [*intervals, (data[start:].rstrip(b"\xff"), b"")], len(data)


def _next_header(data: bytes, start: int) -> tuple[bytes, bytes] | None:
    """The `header` and `contents` of the scan at `start`, if there is one."""
    at = start
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == START_OF_SCAN and at + 4 < end <= len(data):
            is_sound = end - at == 8 + 2 * data[at + 4]
            return (data[start:end], data[at + 4 : end]) if is_sound else None
        if marker not in _BETWEEN_SCANS:
            return None
        at = end
    return None


def _finished(scans: list[_Scan], parts: Parts) -> set[tuple[int, int]]:
    """The component and number of each coefficient whose last bit is in one of the scans."""
    done: set[tuple[int, int]] = set()
    for scan in scans:
        components, (first, last, bits) = scan.contents[1:-3:2], scan.contents[-3:]
        if not parts.is_progressive:
            done.update(product(components, range(64)))
        elif bits & 0x0F == 0:
            done.update(product(components, range(first, last + 1)))
    return done


def _is_complete(scans: list[_Scan], parts: Parts) -> bool:
    return len(_finished(scans, parts)) >= 64 * parts.channels


def _covers_picture(scans: list[_Scan], parts: Parts) -> bool:
    """Whether the scans have all of the brightness, and at least the colour of each block."""
    done, brightness = _finished(scans, parts), scans[0].contents[1]
    has_colours = sum(number == 0 for _, number in done) >= parts.channels
    return parts.single_scan or (has_colours and all((brightness, n) in done for n in range(64)))


def _unpadded(scans: list[_Scan], *, keep: int) -> list[_Scan]:
    return [
        replace(scan, intervals=[(_trimmed(data, keep), marker) for data, marker in scan.intervals])
        for scan in scans
    ]


def _trimmed(data: bytes, keep: int) -> bytes:
    """Without a long run of text at its end, or a run of one byte, but for `keep` bytes of it."""
    end = len(data.rstrip(data[-1:]))
    if len(data) - end < 2 and not data.endswith(b"\0"):
        end = len(data)
    if keep and end - len(data.rstrip(_TEXT)) > 2 * keep:
        end = len(data.rstrip(_TEXT))
    return data[: end + (keep or data.endswith(b"\xff", 0, end))]


def _stream(scans: list[_Scan]) -> bytes:
    return b"".join([*(scan.header + scan.data for scan in scans), END_MARKER])


def _complaint(scans: list[_Scan], parts: Parts) -> str:
    """The first thing that libjpeg has to say. Empty if nothing."""
    colorspace = "CMYK" if parts.channels == 4 else "GRAY"
    try:
        simplejpeg.decode_jpeg(_stream(scans), colorspace, min_width=1, min_height=1)
    except ValueError as error:
        if "Insufficient memory" in str(error):
            raise MemoryError(str(error)) from error
        return str(error)
    return ""


def _fills_picture(scans: list[_Scan], parts: Parts, spare: int) -> bool:
    """Whether the `spare` bytes at the end follow the last block, not an earlier interval."""
    last = replace(scans[-1], intervals=[(scans[-1].data[:-spare], b"")])
    has_restarts = any(_RESTART_INTERVAL in scan.header for scan in scans)
    return not has_restarts or not _complaint([*scans[:-1], last], parts)


def _lost_share(scans: list[_Scan], parts: Parts) -> float:
    """The share of the picture that the data runs out before."""
    if parts.single_scan:
        return _grey_share(_stream(scans))
    # Each scan improves the whole picture, so estimate the bytes that the first bad one lacks.
    counts = range(1, len(scans) + 1)
    count = next((n for n in counts if _complaint(scans[:n], parts)), None)
    if count is None or not _RAN_OUT.search(_complaint(scans[:count], parts)):
        return 0.0
    reach = _reach(scans[:count])
    lacking = len(scans[count - 1].data) * (1 / reach - 1) if reach else np.inf
    return 1 - 1 / (1 + lacking / len(_stream(scans)))


def _grey_share(stream: bytes) -> float:
    blocks = decode_leniently(stream, 8, "L")
    # Pillow inverts CMYK, and its last channel is the one that is never converted.
    grey = np.asarray(blocks.split()[-1]).ravel() == (127 if blocks.mode == "CMYK" else 128)
    # A block of the picture may be this grey too, but seldom four in a row.
    return float(np.mean(grey[3:] & grey[2:-1] & grey[1:-2] & grey[:-3])) if grey.size > 3 else 1.0


def _reach(scans: list[_Scan]) -> float:
    """How far down the picture the last scan gets, as a share: where its last bytes show."""
    data = scans[-1].data
    shorter = replace(scans[-1], intervals=[(data[: len(data) * 3 // 4].rstrip(b"\xff"), b"")])
    one, other = (
        decode_leniently(_stream([*scans[:-1], last]), 2) for last in (scans[-1], shorter)
    )
    changed = ImageChops.difference(one, other).getbbox()
    return changed[3] / one.height if changed else 0.0


def _garbled_share(scans: list[_Scan], spare: int) -> float:
    """The share of the data that is holes of zeros, or that the decoder had no blocks left for."""
    data = b"".join(scan.data for scan in scans)
    holes = sum(map(len, re.findall(rb"\0{256,}", data)))
    return max(holes, spare if spare > _SPARE_BYTES else 0) / max(1, len(data))


def _refusal(complaint: str, *, ends_early: bool) -> BadImage:
    if ends_early:
        return truncated("JPEG")
    return BadImage("corrupt", f"the JPEG data is damaged ({complaint})")
