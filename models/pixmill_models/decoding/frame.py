"""What a format's reader returns."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A file's main picture: small already, but still in its own colours and orientation."""

    # Eight bits a channel, in mode L, LA, RGB, RGBA, CMYK or LAB.
    pixels: Image.Image
    format: str
    # Width and height at full size, before `orientation` is applied.
    size: tuple[int, int]
    # The EXIF orientation, 1 to 8, that remains to be applied.
    orientation: int
    # An ICC profile, or the colour primaries and transfer function as ITU-T H.273 numbers them.
    profile: bytes | tuple[int, int] | None
    taken_at: str | None
    # What is wrong with a file that could be read all the same.
    warning: str | None = None
