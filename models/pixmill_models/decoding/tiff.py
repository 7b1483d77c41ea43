"""TIFF, read by tifffile, and what its many kinds of sample mean."""

import io
import logging
import math
import struct
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from pixmill_models.decoding import dates, exif, limits, raw, samples, tiff_segments
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.samples import Samples
from pixmill_models.decoding.shrinking import shrink_in_bands
from pixmill_models.formats import BadImage, truncated

# How many of a pixel's samples are its colour.
_CHANNELS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,  # in JPEG, whose decoder gives RGB
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.ICCLAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_LIBTIFF_COMPRESSIONS = (
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCITTFAX3,
    COMPRESSION.CCITTFAX4,
    COMPRESSION.OJPEG,
    COMPRESSION.THUNDERSCAN,
    COMPRESSION.SGILOG,
    COMPRESSION.SGILOG24,
)
# The values that only a sensor's own data has.
_SENSOR_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_SENSOR_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)
_ORIENTATION, _MAKE, _XMP, _IPTC, _PHOTOSHOP, _DNG = 274, 271, 700, 33723, 34377, 50706
_EXIF, _ICC_PROFILE = 34665, 34675
_MOST_PAGES = 8  # to look through for the picture; a damaged file's may form a loop

# tifffile logs each damaged tag, and a large collection has thousands.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read(data: bytes, side: int, max_pixels: int) -> Frame:
    """Read a TIFF, or the camera RAW file that opens like one."""
    _check_first_directory(data)
    with TiffFile(io.BytesIO(data)) as file:
        pages = _pages(file)
        if _is_raw(pages):
            frame = raw.read(data, side, max_pixels)
            is_whole = all(_is_whole(page, len(data)) for page in pages)
            return replace(
                frame,
                taken_at=_taken_at(pages[0], data) or frame.taken_at,
                warning=frame.warning if is_whole else raw.CUT_SHORT,
            )
        page = next((one for one in pages if not one.is_reduced), pages[0])
        size = int(page.imagewidth), int(page.imagelength)  # a damaged tag may be a list
        limits.check_size(size, max_pixels)
        held = max(page.nbytes, math.prod(page.chunks) * _bits(page) // 8)
        limits.check_bytes(held, max_pixels)
        if not _is_whole(page, len(data)):
            raise truncated("TIFF")
        with limits.lock_if_large(max(math.prod(size), held // 4)):
            pixels = _pixels(page, data, side)
        return Frame(
            pixels=pixels,
            format="TIFF",
            size=size,
            orientation=_orientation(page),
            profile=_bytes_of(page, _ICC_PROFILE, data) or None,
            taken_at=_taken_at(page, data) or _taken_at(pages[0], data),
        )


def _check_first_directory(data: bytes) -> None:
    """It often comes last, and a file that has lost it would be called corrupt."""
    order, is_big = "<" if data[:2] == b"II" else ">", b"+" in data[2:4]
    offset, count, entry_bytes = ("8xQ", "Q", 20) if is_big else ("4xI", "H", 12)
    try:
        (start,) = struct.unpack_from(order + offset, data)
        (entries,) = struct.unpack_from(order + count, data, start)
    except (struct.error, OverflowError):
        raise truncated("TIFF") from None
    if not entries or start + struct.calcsize(count) + entries * entry_bytes > len(data):
        raise truncated("TIFF")


def _pages(file: TiffFile) -> list[Any]:
    """The first few pages, each followed by those in its subdirectories."""
    pages: list[Any] = [file.pages.first]
    with suppress(Exception):  # damage in other pages costs nothing
        pages += islice(pages[0].pages or (), _MOST_PAGES)
    with suppress(Exception):
        pages += islice(file.pages, 1, _MOST_PAGES)
    return [page for page in pages if isinstance(page, TiffPage)]


def _is_raw(pages: list[Any]) -> bool:
    is_cameras_preview = pages[0].is_reduced and _MAKE in pages[0].tags
    has_picture = any(not page.is_reduced and _is_plain_picture(page) for page in pages)
    return (is_cameras_preview and not has_picture) or any(
        _DNG in page.tags
        or page.photometric in _SENSOR_PHOTOMETRICS
        or page.compression in _SENSOR_COMPRESSIONS
        for page in pages
    )


def _is_plain_picture(page: Any) -> bool:
    return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED) or page.bitspersample == 8


def _is_whole(page: Any, file_bytes: int) -> bool:
    ends = (at + count for at, count in zip(page.dataoffsets, page.databytecounts, strict=False))
    if page.compression == COMPRESSION.NONE and len(page.dataoffsets) == 1:
        # The counts of such files are often overstated.
        bits = page.size * _bits(page)
        return bool(min(max(ends), page.dataoffsets[0] + bits // 8) <= file_bytes)
    return max(ends, default=0) <= file_bytes


def _pixels(page: Any, data: bytes, side: int) -> Image.Image:
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    if is_ycbcr and page.bitspersample != 8:
        raise _unsupported("kind of colour or sample")
    if is_ycbcr or page.compression in _LIBTIFF_COMPRESSIONS:
        return samples.shrink(_through_libtiff(page, data), side)
    channels = _CHANNELS.get(page.photometric)
    if not channels or page.samplesperpixel < channels or page.dtype is None:
        raise _unsupported("kind of colour or sample")
    is_known = page.compression in TIFF.DECOMPRESSORS and tiff_segments.can_check(page)
    if page.dtype.kind == "c" or not is_known:
        raise _unsupported("compression or kind of sample")
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise BadImage("corrupt", "the TIFF does not say where all its pixels are")
    tiff_segments.check_sizes(page, data)
    # (planes, depth, height, width, samples), with one plane or one sample in each.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, -1)
    return _interpreted(page, values[..., :channels], _alpha(page, values[..., channels:]), side)


def _through_libtiff(page: Any, data: bytes) -> Samples:
    """As RGB, for the old compressions that only libtiff reads."""
    rgba = imagecodecs.tiff_decode(data, index=page.index, asrgb=True)
    # libtiff does the mirroring that an orientation asks for, but not the turning. Undo it.
    orientation = _orientation(page)
    down, across = (-1 if orientation in ones else 1 for ones in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return rgba[::down, ::across, :3]


def _orientation(page: Any) -> int:
    value = page.tags.valueof(_ORIENTATION)
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def _alpha(page: Any, extra: Samples) -> Samples | None:
    kinds = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (extra.shape[2] == 1)
    marked = (at for at, kind in enumerate(kinds[: extra.shape[2]]) if kind)
    return next((extra[..., at] for at in marked), None)


def _interpreted(page: Any, colour: Samples, alpha: Samples | None, side: int) -> Image.Image:
    size, bits = (page.imagewidth, page.imagelength), page.bitspersample
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        is_signed = page.photometric == PHOTOMETRIC.CIELAB
        return shrink_in_bands(lambda rows: _lab(colour[rows], is_signed), size, side)
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Some writers put eight bits in the palette's 16.
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        colour, bits = palette[colour[..., 0].astype(np.uint16)], 8
    return samples.shrink_planes(
        colour,
        alpha,
        side,
        bits=bits if isinstance(bits, int) else None,
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        zero_is="white" if page.photometric == PHOTOMETRIC.MINISWHITE else "black",
    )


def _lab(values: Samples, is_signed: bool) -> Image.Image:
    high_bytes = (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
    high_bytes[..., 1:] ^= 0 if is_signed else 0x80
    return Image.frombytes("LAB", values.shape[1::-1], high_bytes.tobytes())


def _taken_at(page: Any, data: bytes) -> str | None:
    found = {name: page.tags.valueof(name) for name in ("DateTimeOriginal", "DateTimeDigitized")}
    with suppress(Exception):
        found |= page.tags.valueof(_EXIF)
    tags = exif.Exif(1, str(found["DateTimeOriginal"]), str(found["DateTimeDigitized"]))
    iptc = _bytes_of(page, _IPTC, data) or _bytes_of(page, _PHOTOSHOP, data)
    return dates.taken_at(tags, xmp=_bytes_of(page, _XMP, data), iptc=iptc)


def _bytes_of(page: Any, code: int, data: bytes) -> bytes:
    """A tag's value as it is stored, whatever type it claims."""
    tag = page.tags.get(code)
    return data[tag.valueoffset : tag.valueoffset + tag.valuebytecount] if tag else b""


def _unsupported(what: str) -> BadImage:
    return BadImage("unsupported_format", f"this TIFF's {what} is not read; export it as RGB")


def _bits(page: Any) -> int:
    """Of one sample. The few files with another depth for each give the deepest."""
    return int(np.max(page.bitspersample))
