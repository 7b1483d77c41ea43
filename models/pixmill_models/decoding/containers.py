"""What a file's outer structure tells without decoding."""

from pixmill_models.decoding import boxes, png
from pixmill_models.formats import BadImage, truncated

_PICTURE_BOXES = (b"ftyp", b"meta", b"moov", b"mdat", b"jxlc", b"jxlp", b"jp2h", b"jp2c")


def canvas_size(data: bytes, found: str) -> tuple[int, int]:
    """The size of a PNG or GIF, whose canvas Pillow may allocate on opening; else (0, 0)."""
    if found == "PNG" and data[12:16] == b"IHDR":
        return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    if found == "GIF":
        return int.from_bytes(data[6:8], "little"), int.from_bytes(data[8:10], "little")
    return 0, 0


def check_whole(data: bytes, found: str) -> None:
    """Raise `BadImage` if the file is shorter than it says."""
    if _promised_bytes(data, found) > len(data):
        raise truncated(found)


def check_tail(data: bytes, found: str, size: tuple[int, int], exif: bytes | None) -> None:
    """Raise `BadImage` if compressed data ends in zeros, as an interrupted copy leaves it.

    These decoders would turn the zeros into a smear without complaint. The zeros allowed are what
    a flat picture compresses to, and the padding of EXIF stored last.
    """
    if found in ("WEBP", "HEIC", "AVIF", "JXL"):
        allowed = 2048 + size[0] * size[1] // 2000 + len(exif or b"")
        if data.endswith(bytes(allowed), 0, _promised_bytes(data, found) or len(data)):
            raise BadImage("truncated", f"the {found} data ends in zeros where picture should be")


def without_metadata(data: bytes, found: str) -> bytes:
    """The file without the metadata whose damage makes its decoder give up."""
    if found == "PNG":
        return png.without_metadata(data)
    if found in ("HEIC", "AVIF"):
        return data.replace(b"\0\0Exif", b"\0\0skip", 1)  # readers pass over unknown item types
    return data


def _promised_bytes(data: bytes, found: str) -> int:
    """The least length that the file should have, according to its headers."""
    if found == "WEBP":
        return 8 + int.from_bytes(data[4:8], "little")
    if data[4:8] in (b"ftyp", b"JXL ", b"jP  "):
        return max((box.end for box in boxes.walk(data) if box.kind in _PICTURE_BOXES), default=0)
    return 0
