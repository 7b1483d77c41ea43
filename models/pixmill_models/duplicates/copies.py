"""Finding the copies among millions of fingerprints, without comparing every pair.

A fingerprint is reduced to a sketch of 128 bits, the signs of its low frequencies. Sketches are
sorted many times, each time by different bits, and only neighbours in those orders are compared.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pixmill_models.duplicates.fingerprints import BRIGHTNESS, COLOUR_SIDE, SIDE, Fingerprints

BITS = 128
# A copy's sketch seldom differs in a tenth of its bits, and another picture's in about half.
MAX_HAMMING_DISTANCE = 30
ORDERS = 24
NEIGHBOURS = 4

# (n, 2): the halves of each sketch.
Sketches = NDArray[np.uint64]
# (n, 2): row numbers.
Pairs = NDArray[np.int64]


def sketch(prints: Fingerprints) -> Sketches:
    # The threshold is above zero, or the sketch of a blank picture would be its noise.
    signs = prints[:, :BRIGHTNESS].astype(np.float32) @ _dct_basis() > 2
    return np.packbits(signs, axis=1).view(np.uint64)


def candidates(sketches: Sketches) -> Pairs:
    """Pairs that may be copies. A picture with many copies is linked to them all by a chain."""
    found = np.empty(0, np.int64)
    for order in _orders(sketches):
        ordered, near = sketches[order], [found]
        for gap in range(1, NEIGHBOURS + 1):
            flips = np.bitwise_count(ordered[:-gap] ^ ordered[gap:])
            at = np.flatnonzero(flips[:, 0] + flips[:, 1] <= MAX_HAMMING_DISTANCE)
            one, other = order[at], order[at + gap]
            near.append(np.minimum(one, other) * len(order) + np.maximum(one, other))
        found = np.unique(np.concatenate(near))
    return np.stack(np.divmod(found, max(1, len(sketches))), axis=1)


def are_copies(
    one: Fingerprints, other: Fingerprints, sides: NDArray[np.int64]
) -> NDArray[np.bool]:
    """Compare row by row. `sides` is the shortest side of the two pictures, in pixels.

    A small copy differs more from its original than a large one. The limits were chosen on
    copies of scenes and of Flickr8k's training images, down to a quarter of the size.
    """
    one, other = np.broadcast_arrays(one, other)
    difference = np.abs(one.astype(np.float32) - other)
    brightness, colour = difference[:, :BRIGHTNESS], difference[:, BRIGHTNESS:]
    typical = np.sqrt(np.square(brightness).mean(axis=1))
    sides = np.maximum(sides, 48)
    return (
        (typical <= 1.5 + 500 / sides)
        # Two night skies, or two pages of print, differ little, but by much of their contrast.
        & (typical <= 0.5 + 0.25 * _contrast(one, other))
        # Compression error is spread evenly. A local difference means that something moved.
        & (brightness.max(axis=1) <= np.maximum(7 * typical, 5))
        & (colour.max(axis=1) <= 10 + 800 / sides)
    )


def are_recoloured(
    one: Fingerprints, other: Fingerprints, sides: NDArray[np.int64]
) -> NDArray[np.bool]:
    """Whether they differ by a change of all their colours alone, as when a profile is lost.

    Another exposure from a tripod passes too. Only the files can tell the two apart.
    """
    one, other = np.broadcast_arrays(one, other)
    difference = one.astype(np.float32) - other
    shift = np.abs(difference[:, :BRIGHTNESS].mean(axis=1))
    at = np.flatnonzero(shift + np.abs(difference[:, BRIGHTNESS:]).mean(axis=1) > 1)
    unexplained = _unexplained(one[at], other[at])
    typical = np.sqrt(np.square(unexplained).mean(axis=1))
    limit = np.minimum(2 + 250 / np.maximum(sides[at], 48), 0.1 * _contrast(one[at], other[at]))
    alike = np.zeros(len(one), np.bool)
    alike[at] = typical <= limit
    return alike


def _contrast(one: Fingerprints, other: Fingerprints) -> NDArray[np.floating]:
    return np.minimum(one[:, :BRIGHTNESS].std(axis=1), other[:, :BRIGHTNESS].std(axis=1))


def _unexplained(one: Fingerprints, other: Fingerprints) -> NDArray[np.floating]:
    """(n, BRIGHTNESS): what is left of one's brightness after a fit to the other's colours."""
    light = other[:, None, :BRIGHTNESS] / 128 - 1
    colour = other[:, BRIGHTNESS:].reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE) / 128 - 1
    colour = colour.repeat(SIDE // COLOUR_SIDE, 2).repeat(SIDE // COLOUR_SIDE, 3)
    terms = np.hstack([light**0, light, light**2, colour.reshape(-1, 2, BRIGHTNESS)])
    wanted = one[:, :BRIGHTNESS, None].astype(np.float64)
    weights = np.linalg.solve(terms @ terms.mT + 1e-6 * np.eye(5), terms @ wanted)
    return (wanted - terms.mT @ weights)[..., 0]


def _orders(sketches: Sketches) -> Iterator[NDArray[np.int64]]:
    rng = np.random.default_rng(0)
    # (BITS, n).
    bits = np.unpackbits(np.ascontiguousarray(sketches.view(np.uint8).T), axis=0)
    for _ in range(ORDERS):
        keys = np.zeros(len(sketches), np.uint32)
        for bit in rng.choice(BITS, 32, replace=False):
            keys <<= 1
            keys |= bits[bit]
        yield np.argsort(keys, kind="stable")


@cache
def _dct_basis() -> NDArray[np.float32]:
    """(BRIGHTNESS, BITS): the DCT's lowest frequencies, except the constant one."""
    waves = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    lowest = sorted(np.ndindex(SIDE, SIDE), key=lambda at: at[0] ** 2 + at[1] ** 2)[1 : BITS + 1]
    planes = [np.outer(waves[down], waves[across]).ravel() for down, across in lowest]
    return np.stack(planes, axis=1).astype(np.float32)
