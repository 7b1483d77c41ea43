"""Which files are images, told from their first bytes with the standard library alone."""

import mimetypes
import re
import struct
from collections.abc import Iterator
from typing import Literal

HEAD_BYTES = 4096
MAX_PIXELS = 500_000_000

# The bytes of a file. Any other contiguous buffer works too.
Buffer = bytes | bytearray | memoryview

READABLE = ("JPEG", "PNG", "WEBP", "HEIC", "AVIF", "TIFF", "GIF", "BMP")
_RAW = "camera RAW"

# The first match wins, so RAW files that open like a TIFF come before TIFF.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}(\x0c\0\0\0.{4}|[\x28\x34\x38\x40\x6c\x7c]\0\0\0.{8})\x01\0",
    _RAW: rb"II\*\0....(CR\x02|IIII)|IIR[OS]\x08\0|MMOR\0\0|IIU\0|II\x1a\0\0\0HEAPCCDR"
    rb"|FUJIFILMCCD-RAW|FOVb|\0MRM|....ftypcrx ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "JPEG XL": rb"\0\0\0\x0cJXL \r\n\x87\n",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "JPEG XR": rb"II\xbc\x01",
    "Photoshop": rb"8BPS\0[\x01\x02]",
    "GIMP": rb"gimp xcf ",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)\n",
    "DDS": rb"DDS \x7c\0\0\0",
    "QOI": rb"qoif.{8}[\x03\x04][\0\x01]",
    "DICOM": rb".{128}DICM\x02\0",
    "SVG": rb"(\xef\xbb\xbf)?(?>\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE svg[^>]*>)*<svg[\s>]",
}
_PATTERNS = {name: re.compile(pattern, re.DOTALL) for name, pattern in _SIGNATURES.items()}

_READABLE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "gif", "bmp"}
    | {"heic", "heics", "heif", "heifs", "hif", "avif", "avifs", "tif", "tiff"}
)
_RAW_EXTENSIONS = frozenset(
    {"3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "k25", "kdc"}
    | {"mef", "mos", "mrw", "nef", "nrw", "orf", "pef", "raf", "raw", "rw2", "rwl", "sr2"}
    | {"srf", "srw", "x3f"}
)
_UNSUPPORTED_EXTENSIONS = frozenset(
    {"jxl", "jp2", "j2k", "jpf", "jpx", "jxr", "psd", "psb", "xcf", "svg", "svgz", "eps", "exr"}
    | {"dds", "qoi", "dcm", "ico", "icns", "tga", "pcx", "pbm", "pgm", "ppm", "pnm"}
)
_IMAGE_EXTENSIONS = _READABLE_EXTENSIONS | _RAW_EXTENSIONS | _UNSUPPORTED_EXTENSIONS
# Common beside photos, and unknown to `mimetypes`.
_OTHER_EXTENSIONS = frozenset({"aae", "db", "ini", "m4v", "mkv", "mts", "xmp"})

# TIFF tags, and the values that only a sensor's own data has.
_SUBFILE_TYPE, _COMPRESSION, _PHOTOMETRIC, _SUB_DIRECTORIES, _DNG = 254, 259, 262, 330, 50706
_SENSOR_PHOTOMETRICS = (32803, 34892)
_SENSOR_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)
_MOST_DIRECTORIES = 8  # RAW files have a handful, and a damaged file's may form a loop


BadImageCode = Literal[
    "not_an_image",
    "unsupported_format",
    "truncated",
    "corrupt",
    "too_many_pixels",
    "too_many_bytes",
    "unreadable",
]


class BadImage(Exception):
    """A file that no retry will turn into a picture."""

    def __init__(self, code: BadImageCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return " ".join(self.args[1].split())


def truncated(found: str) -> BadImage:
    return BadImage("truncated", f"the {found} data ends before the picture does")


def named_like_image(name: str) -> bool:
    """Whether the extension is that of an image format, even one that is not read."""
    return _extension(name) in _IMAGE_EXTENSIONS


def named_like_other_file(name: str) -> bool:
    """Whether the name is that of a video, document, sidecar or the like."""
    extension = _extension(name)
    kind = mimetypes.types_map.get(f".{extension}", "image/")
    is_known = not kind.startswith(("image/", "application/octet-stream"))
    is_hidden = name.rpartition("/")[2].startswith(".")
    return not named_like_image(name) and (is_known or is_hidden or extension in _OTHER_EXTENSIONS)


def screen(name: str, head: bytes) -> bool:
    """Whether to download and decode an object, given its key and first `HEAD_BYTES`.

    False means that it is no image and is not named like one. Raises `BadImage` if it is an
    image we do not read, or is named like an image without being one.
    """
    found, extension = _sniff(head), _extension(name)
    if found is None and extension not in _IMAGE_EXTENSIONS:
        return False
    # Some makers' RAW looks like any TIFF, and some formats have no signature to trust.
    if head and found in (None, "TIFF") and extension in _RAW_EXTENSIONS:
        raise _unsupported(_RAW)
    if head and found is None and extension in _UNSUPPORTED_EXTENSIONS:
        raise _unsupported(f".{extension}")
    identify(head)
    return True


def identify(data: Buffer) -> str:
    """The format of a file, or of its first bytes. Raises `BadImage` unless in `READABLE`."""
    found = _sniff(data)
    if found is None:
        cause = "the content is in no known image format" if data else "the file is empty"
        raise BadImage("not_an_image", cause)
    if found not in READABLE:
        raise _unsupported(found)
    return found


def _unsupported(kind: str) -> BadImage:
    return BadImage("unsupported_format", f"{kind} files are not read; export a JPEG or PNG")


def _extension(name: str) -> str:
    file_name = name.rpartition("/")[2]
    stem, _, extension = file_name.rpartition(".")
    is_apple_double = file_name.startswith("._")
    return extension.lower() if stem and not is_apple_double else ""


def _sniff(data: Buffer) -> str | None:
    head = bytes(data[:HEAD_BYTES])
    for name, pattern in _PATTERNS.items():
        if pattern.match(head):
            return _RAW if name == "TIFF" and _holds_sensor_data(data) else name
    return _branded_format(head) if head[4:8] == b"ftyp" else None


def _branded_format(head: bytes) -> str | None:
    """HEIC, AVIF, MP4 and MOV share a container, whose first box lists the formats it follows."""
    end = min(int.from_bytes(head[:4]), len(head))
    brands = {head[at : at + 4] for at in (8, *range(16, end, 4))}
    if brands & {b"avif", b"avis"}:
        return "AVIF"
    return "HEIC" if brands & {b"heic", b"heix", b"heim", b"heis", b"mif1", b"msf1"} else None


def _holds_sensor_data(tiff: Buffer) -> bool:
    return any(
        _DNG in tags
        or tags.get(_PHOTOMETRIC) in _SENSOR_PHOTOMETRICS
        or tags.get(_COMPRESSION) in _SENSOR_COMPRESSIONS
        # A thumbnail, with the real picture in a subdirectory that only RAW converters read.
        or (tags.get(_SUBFILE_TYPE) == 1 and _SUB_DIRECTORIES in tags)
        for tags in _directories(tiff)
    )


def _directories(tiff: Buffer) -> Iterator[dict[int, int]]:
    """Each directory in `tiff`, as a map from tag to its value, or to its values' offset."""
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        version, first = struct.unpack_from(f"{order}HI", tiff, 2)
    except struct.error:
        return
    pending = [first] if version == 42 else []  # no camera writes BigTIFF
    for _ in range(_MOST_DIRECTORIES):
        if not pending:
            return
        tags, following = _directory(tiff, pending.pop(), order)
        pending += filter(None, (following, tags.get(_SUB_DIRECTORIES)))
        yield tags


def _directory(tiff: Buffer, offset: int, order: str) -> tuple[dict[int, int], int]:
    """A directory's tags, as far as the bytes go, and the offset of the next directory."""
    tags: dict[int, int] = {}
    try:
        (count,) = struct.unpack_from(f"{order}H", tiff, offset)
        end = offset + 2 + 12 * count
        for at in range(offset + 2, end, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, at)
            (tags[tag],) = struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, at + 8)
        return tags, struct.unpack_from(f"{order}I", tiff, end)[0]
    except struct.error:
        return tags, 0
