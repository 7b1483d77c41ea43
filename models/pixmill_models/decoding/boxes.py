"""The nested boxes that HEIC, AVIF, JPEG XL and JPEG 2000 files are made of."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pixmill_models.formats import Buffer

# Left, top, right and bottom.
Crop = tuple[int, int, int, int]


class Box(NamedTuple):
    kind: bytes
    body: memoryview
    # Where it claims to end, which in a cut file is past the last byte.
    end: int


def walk(data: Buffer) -> Iterator[Box]:
    data, start = memoryview(data), 0
    while start + 8 <= len(data):
        (length, kind), header = struct.unpack_from(">I4s", data, start), 8
        if length == 1:
            length, header = int.from_bytes(data[start + 8 : start + 16]), 16
        length = length or len(data) - start
        if length < header:
            return
        yield Box(kind, data[start + header : start + length], start + length)
        start += length


def find(data: Buffer, kind: bytes) -> memoryview:
    """The body of the first box of this kind. Empty if there is none."""
    return next((box.body for box in walk(data) if box.kind == kind), memoryview(b""))


def crop(avif: bytes, size: tuple[int, int]) -> Crop | None:
    """The part of the stored picture that is to be shown. A crop that does not fit is ignored."""
    for box in _properties(avif):
        if box.kind == b"clap" and len(box.body) == 32:
            numbers = struct.unpack(">IIIIiIiI", box.body)
            if not all(numbers[1::2]):
                return None
            # Four fractions: the size, and how far its centre is from the picture's.
            width, height, across, down = (numbers[at] / numbers[at + 1] for at in (0, 2, 4, 6))
            left, top = int((size[0] - width) / 2 + across), int((size[1] - height) / 2 + down)
            right, bottom = left + round(width), top + round(height)
            if 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]:
                return left, top, right, bottom
    return None


def colour_codes(avif: bytes) -> tuple[int, int] | None:
    """The colour primaries and the transfer function."""
    for box in _properties(avif):
        if box.kind == b"colr" and bytes(box.body[:4]) == b"nclx":
            return int.from_bytes(box.body[4:6]), int.from_bytes(box.body[6:8])
    return None


def _properties(avif: bytes) -> list[Box]:
    """Those of the primary picture. Its thumbnail and its gain map have their own."""
    meta = find(avif, b"meta")[4:]  # some boxes open with a version and three bytes of flags
    primary, properties = int.from_bytes(find(meta, b"pitm")[4:]), find(meta, b"iprp")
    listed, links = dict(enumerate(walk(find(properties, b"ipco")), 1)), find(properties, b"ipma")
    if len(links) < 8:
        return []
    item_bytes, link_bytes, at = 4 if links[0] else 2, 1 + (links[3] & 1), 8
    while (start := at + item_bytes + 1) <= len(links):
        item, at = int.from_bytes(links[at : start - 1]), start + links[start - 1] * link_bytes
        if item == primary:
            # A link's top bit is no part of the property's number.
            numbers = (
                int.from_bytes(links[link : link + link_bytes]) % 2 ** (8 * link_bytes - 1)
                for link in range(start, at, link_bytes)
            )
            return [listed[number] for number in numbers if number in listed]
    return []
