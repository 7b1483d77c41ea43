"""The two facts taken from EXIF. Damage costs the fact, never the picture."""

import re
import warnings
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

_DATE = re.compile(r"\s*(\d{4})[:/-](\d\d)[:/-](\d\d)[ T](\d\d):(\d\d):(\d\d)")
_FIRST_PHOTOGRAPH = 1826

# Pillow warns of each damaged EXIF block, and a large collection has thousands.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


def parse(block: bytes | None) -> Image.Exif:
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(block or b"")
    return tags


def orientation(tags: Image.Exif) -> int:
    """1 to 8, where 1 is upright."""
    with suppress(Exception):
        value = tags[ExifTags.Base.Orientation]
        if value in range(1, 9):
            return int(value)
    return 1


def taken_at(tags: Image.Exif) -> str | None:
    """DateTimeOriginal in ISO 8601, unless it is absent or no date a photo can have."""
    with suppress(Exception):
        tag = ExifTags.Base.DateTimeOriginal
        match = _DATE.match(tags.get_ifd(ExifTags.IFD.Exif).get(tag) or tags[tag])
        if match:
            moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*match.groups()))
            if _FIRST_PHOTOGRAPH <= moment.year <= datetime.now().year + 1:
                return moment.isoformat()
    return None
