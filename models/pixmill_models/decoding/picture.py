"""The steps from bytes to a picture, in order."""

import io
from dataclasses import dataclass

import pillow_heif
from PIL import Image, ImageOps

from pixmill_models.formats import MAX_PIXELS, BadImage, identify

pillow_heif.register_heif_opener()


@dataclass(frozen=True, kw_only=True)
class Picture:
    pixels: Image.Image
    format: str
    width: int
    height: int
    taken_at: str | None


def decode(data: bytes, *, side: int, max_pixels: int = MAX_PIXELS) -> Picture:
    found = identify(data)
    try:
        image = Image.open(io.BytesIO(data), formats=["HEIF" if found == "HEIC" else found])
        width, height = image.size
        image.draft("RGB", (side, side))
        pixels = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise BadImage("corrupt", str(error)) from error
    return Picture(pixels=pixels, format=found, width=width, height=height, taken_at=None)
