"""Which files are images, told from their first bytes with the standard library alone."""

import mimetypes
import re
from typing import Literal

HEAD_BYTES = 4096
MAX_PIXELS = 500_000_000

# The bytes of a file. Any other contiguous buffer works too.
Buffer = bytes | bytearray | memoryview

READABLE = ("JPEG", "PNG", "WEBP", "HEIC", "AVIF", "TIFF", "GIF", "BMP", "JXL", "JP2", "RAW")

# The first match wins, so RAW files that open like a TIFF come before TIFF. Most RAW
# files cannot be told from a TIFF by their first bytes: `decoding.tiff` tells those.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}(\x0c\0\0\0.{4}|[\x28\x34\x38\x40\x6c\x7c]\0\0\0.{8})\x01\0",
    "RAW": rb"II\*\0....(CR\x02|IIII)|IIR[OS]\x08\0|MMOR\0\0|IIU\0|II\x1a\0\0\0HEAPCCDR"
    rb"|FUJIFILMCCD-RAW|FOVb|\0MRM|....ftypcrx ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "JXL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "JP2": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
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
    | {"jxl", "jp2", "j2k", "j2c", "jpf", "jpx", "jph"}
)
_RAW_EXTENSIONS = frozenset(
    {"3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "k25", "kdc"}
    | {"mef", "mos", "mrw", "nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2"}
    | {"srf", "srw", "x3f"}
)
_UNSUPPORTED_EXTENSIONS = frozenset(
    {"raw", "jxr", "psd", "psb", "xcf", "svg", "svgz", "eps", "exr"}
    | {"dds", "qoi", "dcm", "ico", "icns", "tga", "pcx", "pbm", "pgm", "ppm", "pnm"}
)
_IMAGE_EXTENSIONS = _READABLE_EXTENSIONS | _RAW_EXTENSIONS | _UNSUPPORTED_EXTENSIONS
# Common beside photos, and unknown to `mimetypes`.
_OTHER_EXTENSIONS = frozenset({"aae", "db", "ini", "m4v", "mkv", "mts", "xmp"})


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
    # Some formats have no signature to trust.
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
            return name
    return _branded_format(head) if head[4:8] == b"ftyp" else None


def _branded_format(head: bytes) -> str | None:
    """HEIC, AVIF, MP4 and MOV share a container, whose first box lists the formats it follows."""
    end = min(int.from_bytes(head[:4]), len(head))
    brands = {head[at : at + 4] for at in (8, *range(16, end, 4))}
    if brands & {b"avif", b"avis"}:
        return "AVIF"
    return "HEIC" if brands & {b"heic", b"heix", b"heim", b"heis", b"mif1", b"msf1"} else None
