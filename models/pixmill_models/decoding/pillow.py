"""Every format but JPEG, decoded whole by its Pillow plugin and then reduced."""

import io
import re
import struct
from contextlib import closing

from PIL import Image, ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from pixmill_models.decoding import containers, depth, exif, limits, tiff
from pixmill_models.decoding.frame import Frame
from pixmill_models.decoding.shrinking import shrink
from pixmill_models.formats import BadImage, truncated

# Called directly, not through `Image.open`, so that no other plugin ever sees the bytes.
_PLUGINS: dict[str, type[ImageFile]] = {
    "PNG": PngImageFile,
    "WEBP": WebPImageFile,
    "HEIC": HeifImageFile,
    "AVIF": AvifImageFile,
    "GIF": GifImageFile,
    "BMP": BmpImageFile,
}
_ANIMATED = ("PNG", "WEBP", "AVIF", "GIF")
_NEARLY_BLANK = 0.95
_LATEST_FRAME = 30  # reaching a frame means decoding all those before it


def read(data: bytes, found: str, side: int, max_pixels: int) -> Frame:
    """Read a file that `identify` found to be in the format `found`."""
    limits.raise_pillows_limit(max_pixels)
    limits.check_size(containers.canvas_size(data, found), max_pixels)
    containers.check_whole(data, found)
    try:
        return _read_despite_metadata(data, found, side, max_pixels)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        size = re.search(r"\d+ pixels", str(error))
        raise limits.too_many_pixels(size[0] if size else "too large", max_pixels) from error
    except (OSError, SyntaxError, ValueError) as error:
        if _ran_out_of_bytes(error):
            raise truncated(found) from error
        raise


def _read_despite_metadata(data: bytes, found: str, side: int, max_pixels: int) -> Frame:
    try:
        return _read(data, found, side, max_pixels)
    except (BadImage, MemoryError):
        raise
    except Exception:
        bare = containers.without_metadata(data, found)
        if bare == data:
            raise
    return _read(bare, found, side, max_pixels)


def _read(data: bytes, found: str, side: int, max_pixels: int) -> Frame:
    image = tiff.open_main_page(data) if found == "TIFF" else _PLUGINS[found](io.BytesIO(data))
    limits.check_size(image.size, max_pixels)
    containers.check_tail(data, found, image)
    high_bytes_only = depth.loses_low_byte(image)
    tags = tiff.take_exif(image) if found == "TIFF" else None
    with limits.lock_if_large(image.width * image.height), closing(image):
        pixels = _main_frame(image, found, side)
    pixels = depth.to_8_bits(pixels, high_bytes_only=high_bytes_only)
    if tiff.comes_out_negative(image):
        pixels = ImageOps.invert(pixels)
    if tags is None:
        tags = exif.parse(image.info.get("exif"))  # only now, as a PNG's may follow its pixels
    icc_profile = image.info.get("icc_profile")
    has_icc_profile = isinstance(icc_profile, bytes) and icc_profile
    return Frame(
        pixels=pixels,
        format=found,
        size=image.size,
        # These two plugins turn the picture upright themselves.
        orientation=1 if found in ("HEIC", "TIFF") else exif.orientation(tags),
        profile=icc_profile if has_icc_profile else containers.colour_codes(data, found, image),
        taken_at=exif.taken_at(tags),
    )


def _main_frame(image: ImageFile, found: str, side: int) -> Image.Image:
    """The first frame, reduced, or a middle one if an animation's first is nearly blank."""
    if image.info.get("default_image"):  # an APNG's stand-in for viewers that cannot animate
        image.seek(1)
    first = shrink(image, side)
    if found not in _ANIMATED or not getattr(image, "is_animated", False):
        return first
    if _blank_share(first) < _NEARLY_BLANK:
        return first
    image.seek(max(image.tell(), min(getattr(image, "n_frames", 1) // 2, _LATEST_FRAME)))
    return min(first, shrink(image, side), key=_blank_share)


def _blank_share(pixels: Image.Image) -> float:
    """The share of the pixels that have the commonest colour."""
    area = pixels.width * pixels.height
    return max(count for count, _ in pixels.getcolors(maxcolors=area) or ()) / area


def _ran_out_of_bytes(error: Exception) -> bool:
    if isinstance(error.__cause__, struct.error | IndexError | EOFError):
        return True
    return any(sign in str(error).lower() for sign in ("truncated", "not enough image data"))
