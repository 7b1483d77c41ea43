"""The steps from bytes to a picture, in order."""

import traceback
from dataclasses import dataclass

from PIL import Image

from pixmill_models.decoding import colour, jpeg, pillow, transparency
from pixmill_models.decoding.frame import Frame
from pixmill_models.formats import MAX_PIXELS, BadImage, Buffer, identify

# What undoes each EXIF orientation. From 5 up, width and height change places.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, kw_only=True)
class Picture:
    """What a person sees on opening an image, at about the size a model needs."""

    # 8-bit sRGB and upright. Each axis is reduced on its own, so the aspect ratio is not kept.
    pixels: Image.Image
    # JPEG, PNG, WEBP, HEIC, AVIF, TIFF, GIF, BMP or MPO.
    format: str
    # Of the upright picture at full size.
    width: int
    height: int
    # The camera's local time, as in "2014-07-12T18:03:11".
    taken_at: str | None


def decode(data: Buffer, *, side: int, max_pixels: int = MAX_PIXELS) -> Picture:
    """Decode an image for a model that takes `side` x `side` pixels. Safe to call from threads.

    An axis longer than `side` comes out between `side` and three times that; a shorter one is
    kept. Raises `BadImage` for any fault of the file's.
    """
    frame = _read(bytes(data), side, max_pixels)
    pixels = colour.to_srgb(frame.pixels, frame.profile)
    if frame.pixels.has_transparency_data:
        pixels = transparency.flatten(pixels, alpha=frame.pixels.getchannel("A"))
    if frame.orientation in _TO_UPRIGHT:
        pixels = pixels.transpose(_TO_UPRIGHT[frame.orientation])
    pixels.info = {}  # or a later step might apply the orientation or the profile again
    width, height = frame.size[::-1] if frame.orientation >= 5 else frame.size
    return Picture(
        pixels=pixels, format=frame.format, width=width, height=height, taken_at=frame.taken_at
    )


def _read(data: bytes, side: int, max_pixels: int) -> Frame:
    found = identify(data)
    try:
        if found == "JPEG":
            return jpeg.read(data, side, max_pixels)
        return pillow.read(data, found, side, max_pixels)
    except MemoryError:
        raise
    except BadImage as error:
        failure = BadImage(error.code, str(error))
    except Exception as error:  # decoders meet bad bytes with almost any type of exception
        cause = traceback.format_exception_only(error)[-1]
        failure = BadImage("corrupt", f"the {found} data is damaged ({cause.strip()})")
    # Raised out here with no chain of tracebacks, which would keep full-size pixels alive.
    raise failure
