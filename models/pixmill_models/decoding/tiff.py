"""What sets TIFF apart: pages, strips anywhere in the file, and many ways to store a pixel."""

import io
from contextlib import suppress

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from pixmill_models.formats import BadImage, truncated

_Tag = ExifTags.Base
_PREVIEW_BIT = 1
_WHITE_IS_ZERO = 0
_MOST_PREVIEWS = 8


def open_main_page(data: bytes) -> TiffImageFile:
    """The first page that is not marked as a preview of another."""
    try:
        image = TiffImageFile(io.BytesIO(data))
    except SyntaxError as error:
        if "unknown pixel mode" in str(error) or isinstance(error.__cause__, KeyError):
            message = "this TIFF's sample type or compression is not read; export it as 8 or 16-bit"
            raise BadImage("unsupported_format", message) from error
        raise
    previews = 0
    while _is_preview(image) and previews < _MOST_PREVIEWS:
        previews += 1
        try:
            image.seek(previews)
        except EOFError:
            image.seek(0)
            break
    _check_strips(image, len(data))
    return image


def take_exif(image: Image.Image) -> Image.Exif:
    """Copy out the page's date, and remove its pointers to EXIF. Call before loading."""
    dated, tags = Image.Exif(), image.getexif()
    with suppress(Exception):
        date = _Tag.DateTimeOriginal
        dated[date] = tags.get_ifd(ExifTags.IFD.Exif).get(date) or tags[date]
    # Pillow follows these pointers as it loads the pixels, and fails if one is bad.
    for pointer in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop):
        if pointer in tags:
            del tags[pointer]
    return dated


def comes_out_negative(image: Image.Image) -> bool:
    """Pillow honours "white is zero" only up to eight bits a sample."""
    return (
        isinstance(image, TiffImageFile)
        and image.mode.startswith(("I", "F"))
        and image.tag_v2.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    )


def _is_preview(image: TiffImageFile) -> bool:
    return bool(image.tag_v2.get(_Tag.NewSubfileType, 0) & _PREVIEW_BIT)


def _check_strips(image: TiffImageFile, file_bytes: int) -> None:
    tags = image.tag_v2
    if tags.get(_Tag.Compression, 1) == 1:
        return  # Pillow notices by itself, and the counts of such files are often overstated
    offsets = tags.get(_Tag.StripOffsets) or tags.get(_Tag.TileOffsets, ())
    counts = tags.get(_Tag.StripByteCounts) or tags.get(_Tag.TileByteCounts, ())
    if any(offset + count > file_bytes for offset, count in zip(offsets, counts, strict=False)):
        raise truncated("TIFF")
