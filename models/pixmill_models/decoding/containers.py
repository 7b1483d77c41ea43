"""What a file's outer structure tells without decoding: chunks in PNG, boxes in HEIC and AVIF."""

import struct
import zlib
from collections.abc import Iterator

from PIL import Image

from pixmill_models.formats import HEAD_BYTES, BadImage, truncated

_PNG_SIGNATURE_BYTES = 8
_PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT")
_PNG_USEFUL_CHUNKS = (*_PNG_PICTURE_CHUNKS, b"tRNS", b"eXIf", b"IEND")
_PICTURE_BOXES = (b"ftyp", b"meta", b"moov", b"mdat")


def canvas_size(data: bytes, found: str) -> tuple[int, int]:
    """The size of a PNG or GIF, whose canvas Pillow may allocate on opening; else (0, 0)."""
    if found == "PNG" and data[12:16] == b"IHDR":
        return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    if found == "GIF":
        return int.from_bytes(data[6:8], "little"), int.from_bytes(data[8:10], "little")
    return 0, 0


def check_whole(data: bytes, found: str) -> None:
    """Raise `BadImage` if the file is shorter than it says, or fails its own checksums."""
    if _promised_bytes(data, found) > len(data):
        raise truncated(found)
    if found == "PNG":
        for kind, chunk in _png_chunks(data):
            if kind in _PNG_PICTURE_CHUNKS and not _checksum_holds(chunk):
                raise BadImage("corrupt", f"the PNG's {kind.decode()} chunk fails its checksum")


def check_tail(data: bytes, found: str, image: Image.Image) -> None:
    """Raise `BadImage` if compressed data ends in zeros, as an interrupted copy leaves it.

    These decoders would turn the zeros into a smear without complaint. The zeros allowed are what
    a flat picture compresses to, and the padding of EXIF stored last.
    """
    if found in ("WEBP", "HEIC", "AVIF"):
        allowed = 2048 + image.width * image.height // 2000 + len(image.info.get("exif") or b"")
        if data.endswith(bytes(allowed), 0, _promised_bytes(data, found)):
            raise BadImage("truncated", f"the {found} data ends in zeros where picture should be")


def without_metadata(data: bytes, found: str) -> bytes:
    """The file without the metadata whose damage makes its decoder give up."""
    if found == "PNG":
        kept = (
            chunk
            for kind, chunk in _png_chunks(data)
            if kind in _PNG_USEFUL_CHUNKS and _checksum_holds(chunk)
        )
        return b"".join((data[:_PNG_SIGNATURE_BYTES], *kept))
    if found in ("HEIC", "AVIF"):
        return data.replace(b"\0\0Exif", b"\0\0skip", 1)  # readers pass over unknown item types
    return data


def colour_codes(data: bytes, found: str, image: Image.Image) -> tuple[int, int] | None:
    """The colour primaries and transfer function that a HEIC or AVIF file names."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    # Pillow does not pass on an AVIF's. The main picture's box comes first.
    if found == "AVIF" and (at := data.find(b"colrnclx", 0, 16 * HEAD_BYTES)) >= 0:
        return int.from_bytes(data[at + 8 : at + 10]), int.from_bytes(data[at + 10 : at + 12])
    return None


def _promised_bytes(data: bytes, found: str) -> int:
    """The least length that the file should have, according to its headers."""
    if found == "WEBP":
        return 8 + int.from_bytes(data[4:8], "little")
    if found in ("HEIC", "AVIF"):
        return max((end for kind, end in _boxes(data) if kind in _PICTURE_BOXES), default=0)
    if found == "TIFF" and data[2:4] in (b"*\0", b"\0*"):  # its directory often comes last
        start = int.from_bytes(data[4:8], "little" if data[0:2] == b"II" else "big")
        count = int.from_bytes(data[start : start + 2], "little" if data[0:2] == b"II" else "big")
        return max(8, start) + 2 + 12 * count
    return 0


def _boxes(data: bytes) -> Iterator[tuple[bytes, int]]:
    """The type and end of each top-level box."""
    end = 0
    while end + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, end)
        if length == 1:
            length = int.from_bytes(data[end + 8 : end + 16])
        if length < 8:
            return
        end += length
        yield kind, end


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The type and the whole of each chunk: length, type, body and checksum."""
    start = _PNG_SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if end > len(data) and kind in _PNG_PICTURE_CHUNKS:
            raise truncated("PNG")
        if not kind.isalpha():
            return
        yield kind, memoryview(data)[start:end]
        if kind == b"IEND":
            return
        start = end


def _checksum_holds(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
