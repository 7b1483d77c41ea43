"""How a panorama or a scrolling screenshot is divided. Squashed to one square, it shows little."""

import math

# An image is long from this ratio of its sides. Up to there, squashing it loses little.
LONG = 4
# The ratio of a part's sides, unless that would take more than MOST_PARTS.
PART = 1.5
MOST_PARTS = 12
# In pixels, so that a small banner is not enlarged much.
SHORTEST_PART = 150
# The share of a part that the next one shows too, so that no subject is only seen in halves.
OVERLAP = 0.2

# Left, top, right and bottom.
Box = tuple[float, float, float, float]


def grid(size: tuple[int, int]) -> tuple[int, int]:
    """How many parts fit across and down an image of this width and height. Mostly (1, 1)."""
    ratio = max(size) / max(1, min(size))
    count = min(math.ceil(ratio / PART), max(size) // SHORTEST_PART, MOST_PARTS)
    if ratio < LONG or count < 2:
        return 1, 1
    return (count, 1) if size[0] > size[1] else (1, count)


def is_long(size: tuple[int, int]) -> bool:
    return grid(size) != (1, 1)


def part_boxes(size: tuple[int, int], decoded: tuple[int, int]) -> list[Box]:
    """Where the parts of a long image of `size` lie, once it is reduced to `decoded`."""
    (across, down), (width, height) = grid(size), decoded
    boxes = [
        (left, top, right, bottom)
        for left, right in _spans(width, across)
        for top, bottom in _spans(height, down)
    ]
    # The top of a page says most about it, so that is also seen unsquashed.
    top = height * PART * size[0] / size[1]
    return [(0, 0, width, top), *boxes] if down == MOST_PARTS else boxes


def _spans(length: int, count: int) -> list[tuple[float, float]]:
    span = length / (1 + (count - 1) * (1 - OVERLAP))
    starts = (number * span * (1 - OVERLAP) for number in range(count))
    return [(start, min(start + span, length)) for start in starts]
