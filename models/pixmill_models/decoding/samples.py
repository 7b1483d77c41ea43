"""From an array of samples of any depth to a small picture of eight bits a channel.

Scanners and instruments put 10, 12 or 14-bit values in 16-bit samples without saying so, and read
at face value those are all but black. So the range is told from the brightest value.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixmill_models.decoding.shrinking import bands, shrink_in_bands

Samples = NDArray[Any]
# The values that stand for 0 and for 255.
_Range = tuple[float, float]

_BYTE: _Range = (0, 255)
_NO_DATA = 1e30  # maps and instruments mark gaps with the largest float there is


def shrink(samples: Samples, side: int, *, bits: int | None = None) -> Image.Image:
    """For (height, width) or (height, width, channels) of grey or RGB, with any alpha last."""
    samples = np.atleast_3d(samples)
    channels = 1 if samples.shape[2] < 3 else 3
    alpha = samples[..., channels] if samples.shape[2] > channels else None
    return shrink_planes(samples[..., :channels], alpha, side, bits=bits)


def shrink_planes(
    colour: Samples,
    alpha: Samples | None,
    side: int,
    *,
    bits: int | None = None,
    is_premultiplied: bool = False,
    zero_is: Literal["black", "white"] = "black",
) -> Image.Image:
    """`colour` is (height, width, channels): grey, RGB or CMYK. `bits` is the depth, if stated."""
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[colour.shape[2]]
    shown = _range(colour, bits) if mode != "CMYK" else _whole_range(colour)
    opaque = _BYTE if alpha is None else _alpha_range(alpha, shown)

    def band(rows: slice) -> Image.Image:
        values = _to_bytes(colour[rows], shown if zero_is == "black" else shown[::-1])
        if alpha is None:
            return _image(values, mode)
        cover = _to_bytes(alpha[rows], opaque)[..., None]
        if mode == "CMYK":  # Pillow has no alpha for it, so it is printed on white
            inks = values if is_premultiplied else (values * (cover / 255)).astype(np.uint8)
            return _image(inks, mode)
        both = np.concatenate([values, cover], axis=2)
        return _image(both, mode + ("a" if is_premultiplied else "A")).convert(mode + "A")

    return shrink_in_bands(band, _size(colour), side)


def _image(values: NDArray[np.uint8], mode: str) -> Image.Image:
    return Image.frombytes(mode, _size(values), np.ascontiguousarray(values).data)


def _size(samples: Samples) -> tuple[int, int]:
    return samples.shape[1], samples.shape[0]


def _to_bytes(samples: Samples, shown: _Range) -> NDArray[np.uint8]:
    if samples.dtype == np.uint8 and shown == _BYTE:
        return samples
    black, white = shown
    values = _without_gaps(samples).astype(np.float32)
    values -= black
    values *= 255 / (white - black or 1)
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def _without_gaps(samples: Samples) -> Samples:
    if samples.dtype.kind != "f":
        return samples
    return np.where(np.abs(samples) < np.float64(_NO_DATA), samples, 0)


def _range(samples: Samples, bits: int | None) -> _Range:
    if samples.dtype.kind in "ub" and bits and bits < 16:
        return 0, 2**bits - 1
    if samples.dtype == np.uint8:
        return _BYTE
    low, high = _extremes(samples)
    if samples.dtype.kind != "u" and (low < -high / 16 or high > 65535 or high < 0.25):
        return low, high
    if samples.dtype.kind == "f" and high < 64 and _is_mostly_under_one(samples):
        return 0, 1  # floats run from 0 to 1, with highlights over
    # The narrowest range of bits that holds the peak; 15 bits is a dim 16.
    bits = max(1, int(high).bit_length())
    return 0, 2 ** (16 if bits == 15 else bits) - 1


def _extremes(samples: Samples) -> _Range:
    parts = (_without_gaps(samples[rows]) for rows in bands(_size(samples)))
    lows, highs = zip(*((part.min(), part.max()) for part in parts), strict=True)
    return float(min(lows)), float(max(highs))


def _is_mostly_under_one(samples: Samples) -> bool:
    return bool(np.median(_without_gaps(samples[::16, ::16])) <= 1)


def _whole_range(samples: Samples) -> _Range:
    return 0, np.iinfo(samples.dtype).max if samples.dtype.kind in "ui" else 1


def _alpha_range(alpha: Samples, shown: _Range) -> _Range:
    """Alpha may have the colours' narrow range, or the whole of its type's."""
    is_narrow = alpha.dtype.kind != "f" and alpha.max() <= shown[1]
    return (0, shown[1]) if is_narrow else _whole_range(alpha)
