"""Keeping the memory of decoding within bounds."""

import threading
from contextlib import AbstractContextManager, nullcontext

from PIL import Image

from pixmill_models.formats import BadImage

# A decode holds 4 to 16 bytes a pixel, so one below this size holds a few hundred MB at most.
_LARGE_PIXELS = 26_000_000
_MOST_BYTES_A_PIXEL = 16
_large_decode = threading.Lock()


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    """Refuse an image by the size that its header claims."""
    width, height = size
    if width * height > max_pixels:
        raise too_many_pixels(f"{width:,} x {height:,} pixels", max_pixels)


def check_bytes(held: int, max_pixels: int) -> None:
    """Refuse an image with so many channels that it takes more room than the largest may."""
    if held > _MOST_BYTES_A_PIXEL * max_pixels:
        size = f"as large in memory as {held // _MOST_BYTES_A_PIXEL:,} pixels"
        raise too_many_pixels(size, max_pixels)


def too_many_pixels(size: str, max_pixels: int) -> BadImage:
    return BadImage(
        "too_many_pixels",
        f"the image is {size}, over the limit of {max_pixels:,}; "
        "raise PIXMILL_MAX_PIXELS to allow it",
    )


def raise_pillows_limit(max_pixels: int) -> None:
    """Let Pillow's process-wide limit admit what ours does.

    It stays on, because a GIF frame larger than its canvas is allocated before we see its size.
    """
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels


def lock_if_large(pixels_held: int) -> AbstractContextManager[object]:
    """Large decodes run one at a time in a process; ordinary ones never wait."""
    return _large_decode if pixels_held > _LARGE_PIXELS else nullcontext()
