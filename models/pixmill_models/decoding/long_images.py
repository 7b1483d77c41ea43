"""How a panorama or a scrolling screenshot is divided. Squashed to one square, it shows nothing."""

import math

# An image is long from this ratio of its sides.
LONG = 3
# The ratio of a part's sides, unless that would take more than MOST_PARTS.
PART = 1.5
MOST_PARTS = 12


def grid(size: tuple[int, int]) -> tuple[int, int]:
    """How many parts fit across and down an image of this width and height. Mostly (1, 1)."""
    ratio = max(size) / max(1, min(size))
    count = min(math.ceil(ratio / PART), MOST_PARTS) if ratio >= LONG else 1
    return (count, 1) if size[0] > size[1] else (1, count)
