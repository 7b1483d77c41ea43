"""Choosing what shows through a transparent picture."""

from PIL import Image

_WHITE, _DARK = (255, 255, 255), (32, 32, 32)
_LOST_ON_WHITE = 230  # of 255: the brightness from which a pixel is hard to tell from white


def flatten(pixels: Image.Image, *, alpha: Image.Image) -> Image.Image:
    """Lay an RGB image on white, or on dark grey if most of what it shows is white itself."""
    visible = pixels.convert("L").histogram(mask=alpha)
    is_mostly_white = 2 * sum(visible[_LOST_ON_WHITE:]) > sum(visible)
    flat = Image.new("RGB", pixels.size, _DARK if is_mostly_white else _WHITE)
    flat.paste(pixels, mask=alpha)
    return flat
