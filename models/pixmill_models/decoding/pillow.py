"""The formats that are decoded whole by their Pillow plugin, and then reduced."""

import io
import re
import struct
from contextlib import closing
from dataclasses import replace

import numpy as np
from PIL import Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from pixmill_models.decoding import boxes, containers, dates, exif, limits, png, samples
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
    data, warning = png.repair(data) if found == "PNG" else (data, None)
    try:
        return replace(_read_despite_metadata(data, found, side, max_pixels), warning=warning)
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
    image = _PLUGINS[found](io.BytesIO(data))
    limits.check_size(image.size, max_pixels)
    containers.check_tail(data, found, image.size, image.info.get("exif"))
    crop = boxes.crop(data, image.size) if found == "AVIF" else None
    with limits.lock_if_large(image.width * image.height), closing(image):
        if found == "PNG" and png.is_deep_colour(data) and not _is_animated(image):
            pixels = samples.shrink(png.deep_samples(data), side)
        else:
            pixels = _main_frame(image, side, crop)
    # Only now, as a PNG's may follow its pixels.
    tags, xmp, iptc = _metadata(data, found, image)
    return Frame(
        pixels=pixels,
        format=found,
        size=(crop[2] - crop[0], crop[3] - crop[1]) if crop else image.size,
        # This plugin turns the picture upright itself.
        orientation=1 if found == "HEIC" else tags.orientation,
        profile=_profile(data, found, image),
        taken_at=dates.taken_at(tags, xmp=xmp, iptc=iptc),
    )


def _metadata(data: bytes, found: str, image: ImageFile) -> tuple[exif.Exif, bytes, bytes]:
    """The EXIF, XMP and IPTC."""
    if found == "PNG":
        return png.metadata(data)
    if found == "GIF":  # Pillow does not pass on its XMP
        return exif.Exif(), data.partition(b"XMP DataXMP")[2], b""
    return exif.read(image.info.get("exif")), image.info.get("xmp") or b"", b""


def _profile(data: bytes, found: str, image: ImageFile) -> bytes | tuple[int, int] | None:
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        return profile
    if codes := image.info.get("nclx_profile"):
        return codes["color_primaries"], codes["transfer_characteristics"]
    # Pillow does not pass on these.
    if found == "AVIF":
        return boxes.colour_codes(data)
    return png.colour_codes(data) if found == "PNG" else None


def _main_frame(image: ImageFile, side: int, crop: boxes.Crop | None) -> Image.Image:
    """The first frame, reduced, or a middle one if an animation's first is nearly blank."""

    def reduced() -> Image.Image:
        shown = image.crop(crop) if crop else image
        is_deep = shown.mode.startswith("I")
        return samples.shrink(np.asarray(shown), side) if is_deep else shrink(shown, side)

    if image.info.get("default_image"):  # an APNG's stand-in for viewers that cannot animate
        image.seek(1)
    first = reduced()
    if not _is_animated(image) or _blank_share(first) < _NEARLY_BLANK:
        return first
    image.seek(max(image.tell(), min(getattr(image, "n_frames", 1) // 2, _LATEST_FRAME)))
    return min(first, reduced(), key=_blank_share)


def _is_animated(image: ImageFile) -> bool:
    return image.format in _ANIMATED and getattr(image, "is_animated", False)


def _blank_share(pixels: Image.Image) -> float:
    """The share of the pixels that have the commonest colour."""
    area = pixels.width * pixels.height
    return max(count for count, _ in pixels.getcolors(maxcolors=area) or ()) / area


def _ran_out_of_bytes(error: Exception) -> bool:
    if isinstance(error.__cause__, struct.error | IndexError | EOFError):
        return True
    return any(sign in str(error).lower() for sign in ("truncated", "not enough image data"))
