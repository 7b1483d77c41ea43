"""Scaling values of more than eight bits down to eight.

Scanners and instruments put 10, 12 or 14-bit values in 16-bit samples without saying so, and read
at face value those are all but black. So the range is told from the brightest value.
"""

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile


def loses_low_byte(image: ImageFile) -> bool:
    """Whether Pillow will keep only the high byte of 16-bit colour. Ask before loading."""
    return image.mode == "RGB" and any("RGB;16" in str(tile.args) for tile in image.tile[:1])


def to_8_bits(pixels: Image.Image, *, high_bytes_only: bool) -> Image.Image:
    if pixels.mode != "F" and not high_bytes_only:
        return pixels
    values = np.asarray(pixels, dtype=np.float32)
    if high_bytes_only:
        black, white = 0.0, _white(float(values.max()) * 256) // 256
    else:
        black, white = _range(float(values.min()), float(values.max()))
    scaled = (values - black) * (255 / max(white - black, 1e-30))
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def _range(low: float, high: float) -> tuple[float, float]:
    """The values to show as black and as white."""
    if low < 0 or high > 65535 or high < 0.25:
        return low, high
    # Floats run from 0 to 1, with highlights a little over.
    return 0, max(high, 1) if high < 2 else _white(high)


def _white(peak: float) -> float:
    """The top of the narrowest range of bits that holds `peak`; 15 bits is a dim 16."""
    bits = int(peak).bit_length()
    return float((1 << (16 if bits == 15 else bits)) - 1)
