"""The steps from bytes to a picture, in order."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

from PIL import Image

from pixmill_models.decoding import colour, jpeg, pillow, transparency
from pixmill_models.decoding.frame import Frame
from pixmill_models.formats import MAX_PIXELS, BadImage, Buffer, identify

T = TypeVar("T")

# The module for each of these formats. It and its libraries are imported when such a file comes.
_OWN_READERS = {"TIFF": "tiff", "JXL": "jpeg_xl", "JP2": "jpeg_2000", "RAW": "raw"}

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
    # One of `formats.READABLE`, or MPO.
    format: str
    # Of the upright picture at full size.
    width: int
    height: int
    # The camera's local time, as in "2014-07-12T18:03:11", or only its day, as in "2014-07-12".
    taken_at: str | None
    # What is wrong with a file that could be read all the same.
    warning: str | None = None


def decode(
    data: Buffer, *, side: int, max_pixels: int = MAX_PIXELS, apply_profile: bool = True
) -> Picture:
    """Decode an image for a model that takes `side` x `side` pixels. Safe to call from threads.

    An axis longer than `side` comes out between `side` and three times that; a shorter one is
    kept. A long image keeps that much for each of its parts. Raises `BadImage` for a file that
    cannot be read. The picture keeps no reference to `data`.
    """
    frame = _read(data, side, max_pixels)
    pixels = colour.to_srgb(frame.pixels, frame.profile if apply_profile else None)
    if frame.pixels.has_transparency_data:
        pixels = transparency.flatten(pixels, alpha=frame.pixels.getchannel("A"))
    if frame.orientation in _TO_UPRIGHT:
        pixels = pixels.transpose(_TO_UPRIGHT[frame.orientation])
    pixels.info = {}  # or a later step might apply the orientation or the profile again
    width, height = upright_size(frame.size, frame.orientation)
    return Picture(
        pixels=pixels,
        format=frame.format,
        width=width,
        height=height,
        taken_at=frame.taken_at,
        warning=frame.warning,
    )


def upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation >= 5 else size


def _read(data: Buffer, side: int, max_pixels: int) -> Frame:
    file = memoryview(data).cast("B")
    found = identify(file)
    if found == "JPEG":
        return blame_file(found, lambda: jpeg.read(file, side, max_pixels))
    # These readers need bytes. Their formats take far longer to decode than to copy.
    if found in _OWN_READERS:
        reader = import_module(f"{__package__}.{_OWN_READERS[found]}")
        return blame_file(found, lambda: reader.read(bytes(data), side, max_pixels))
    return blame_file(found, lambda: pillow.read(bytes(data), found, side, max_pixels))


def blame_file(found: str, step: Callable[[], T]) -> T:
    """Run a step in decoding the format `found`. Any error but MemoryError becomes `BadImage`."""
    try:
        return step()
    except MemoryError:
        raise
    except BadImage as error:
        code, message = error.code, str(error)
    except Exception as error:  # on bad bytes, decoders raise almost any type of exception
        cause = traceback.format_exception_only(error)[-1]
        code, message = "corrupt", f"the {found} data is damaged ({cause.strip()})"
    # Raised out here with no chain of tracebacks, which would keep full-size pixels alive.
    raise BadImage(code, message)
