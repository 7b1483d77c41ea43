"""What Pillow leaves out of reading a PNG: checksums, 16-bit colour, and metadata kept as text."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pixmill_models.decoding import damage, exif
from pixmill_models.decoding.samples import Samples
from pixmill_models.formats import BadImage, Buffer, truncated

_SIGNATURE_BYTES = 8
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT")
_USEFUL_CHUNKS = (*_PICTURE_CHUNKS, b"tRNS", b"IEND")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_MOST_TEXT_BYTES = 4 * 2**20
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# Deflate shrinks by a thousand at most, so a piece inflates to 16 MB at most.
_PIECE_BYTES = 2**14


class _Chunk(NamedTuple):
    kind: bytes
    body: memoryview
    # With its length, type and checksum, as far as the file goes.
    whole: memoryview

    @property
    def is_cut(self) -> bool:
        return len(self.whole) < 12 + int.from_bytes(self.whole[:4])

    @property
    def is_sound(self) -> bool:
        return not self.is_cut and zlib.crc32(self.whole[4:-4]) == int.from_bytes(self.whole[-4:])


def repair(data: bytes) -> tuple[bytes, str | None]:
    """A file that Pillow can be trusted with, and what was wrong. Pillow checks no pixels."""
    chunks = list(_chunks(data))
    for chunk in chunks:
        if chunk.kind in (b"IHDR", b"PLTE") and not chunk.is_sound:
            raise truncated("PNG") if chunk.is_cut else _bad_checksum(chunk.kind)
    pixels = [chunk for chunk in chunks if chunk.kind == b"IDAT"]
    if not pixels:
        raise truncated("PNG")
    is_sound = all(chunk.is_sound for chunk in pixels)
    if is_sound and chunks[-1].kind != b"IDAT":
        return data, None
    if not all(chunk.is_sound or chunk.is_cut for chunk in pixels):
        warning = "a PNG checksum is wrong, though the pixels pass their own"
        stream, missing = _reinflated(data, pixels, must_end=True)
    else:
        stream, missing = _reinflated(data, pixels, must_end=False)
        warning = damage.cut_short("PNG", missing)
    before = [chunk.whole for chunk in chunks[: chunks.index(pixels[0])]]
    after = [chunk.whole for chunk in chunks[len(before) :] if chunk.kind not in (b"IDAT", b"IEND")]
    rebuilt: list[Buffer] = [*before, _chunk(b"IDAT", stream), *after, _chunk(b"IEND")]
    return data[:_SIGNATURE_BYTES] + b"".join(
        rebuilt
    ), None if is_sound and not missing else warning


def without_metadata(data: bytes) -> bytes:
    kept = (one.whole for one in _chunks(data) if one.kind in _USEFUL_CHUNKS and one.is_sound)
    return b"".join((data[:_SIGNATURE_BYTES], *kept))


def is_deep_colour(data: bytes) -> bool:
    """Pillow keeps only the high byte of these."""
    return data[24] == 16 and _CHANNELS[data[25]] > 1


def deep_samples(data: bytes) -> Samples:
    import imagecodecs

    return imagecodecs.png_decode(without_metadata(data))


def colour_codes(data: bytes) -> tuple[int, int] | None:
    """The colour primaries and the transfer function."""
    codes = (one.body for one in _chunks(data) if one.kind == b"cICP" and len(one.body) == 4)
    return next(((body[0], body[1]) for body in codes), None)


def metadata(data: bytes) -> tuple[exif.Exif, bytes, bytes]:
    """The EXIF, XMP and IPTC. ImageMagick and GIMP write them as hexadecimal text."""
    found: dict[bytes, bytes] = {}
    for chunk in _chunks(data):
        if chunk.kind == b"eXIf":
            found[b"exif"] = bytes(chunk.body)
        elif chunk.kind in _TEXT_CHUNKS:
            with suppress(ValueError, IndexError, zlib.error):
                found.setdefault(*_text(chunk))
    tags = exif.read(found.get(b"exif") or found.get(b"app1"))
    if not tags.original:
        tags = tags._replace(original=found.get(b"exif:datetimeoriginal", b"").decode("latin-1"))
    xmp = found.get(b"xml:com.adobe.xmp") or found.get(b"xmp", b"")
    return tags, xmp, found.get(b"iptc") or found.get(b"8bim", b"")


def _text(chunk: _Chunk) -> tuple[bytes, bytes]:
    """A text chunk's name and value. Raises if it is damaged, or holds no metadata."""
    name, _, value = bytes(chunk.body).partition(b"\0")
    if not (name := name.lower()).startswith((b"raw profile type ", b"xml:", b"exif:")):
        raise ValueError(name)
    is_compressed = chunk.kind == b"zTXt" or (chunk.kind == b"iTXt" and value[0] == 1)
    if chunk.kind != b"tEXt":
        value = value[1:] if chunk.kind == b"zTXt" else value[2:].split(b"\0", 2)[2]
    if is_compressed:
        value = zlib.decompressobj().decompress(value, _MOST_TEXT_BYTES)
    if name.startswith(b"raw"):  # after its name and its length
        return name.split()[-1], bytes.fromhex(value.split(None, 2)[2].decode())
    return name, value


def _reinflated(data: bytes, pixels: list[_Chunk], *, must_end: bool) -> tuple[bytes, float]:
    """The pixels compressed anew with zeros for what is missing, and the share that is."""
    width, height, bits, colour_type, is_interlaced = struct.unpack_from(">IIBB2xB", data, 16)
    expected = height * (1 + math.ceil(width * bits * _CHANNELS[colour_type] / 8))
    inflater, deflater, pieces, count = zlib.decompressobj(), zlib.compressobj(1), [], 0
    for piece in _pieces(pixels):
        if inflater.eof or count > 2 * expected + 64:
            break
        try:
            count += len(rows := inflater.decompress(piece))
        except zlib.error as error:
            raise _bad_checksum(b"IDAT") from error
        pieces.append(deflater.compress(rows))
    if must_end and not inflater.eof:
        raise _bad_checksum(b"IDAT")
    missing = 0 if inflater.eof else max(0, expected - count)
    if missing > damage.MOST_MISSING * expected:
        raise truncated("PNG")
    # Each of an interlaced file's seven passes has up to two bytes more for each of its rows.
    padding = bytes(missing + (14 * height if is_interlaced and not inflater.eof else 0))
    return b"".join([*pieces, deflater.compress(padding), deflater.flush()]), missing / expected


def _pieces(chunks: list[_Chunk]) -> Iterator[memoryview]:
    for chunk in chunks:
        for start in range(0, len(chunk.body), _PIECE_BYTES):
            yield chunk.body[start : start + _PIECE_BYTES]


def _bad_checksum(kind: bytes) -> BadImage:
    return BadImage("corrupt", f"the PNG's {kind.decode()} chunk fails its checksum")


def _chunk(kind: bytes, body: bytes = b"") -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)


def _chunks(data: Buffer) -> Iterator[_Chunk]:
    data, start = memoryview(data), _SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if not kind.isalpha():
            return
        end = start + 12 + length
        yield _Chunk(kind, data[start + 8 : end - 4], data[start:end])
        if kind == b"IEND":
            return
        start = end
