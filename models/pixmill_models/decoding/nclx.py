"""Wide-gamut and HDR colour in HEIC and AVIF, named by the code numbers of ITU-T H.273."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_Floats = NDArray[np.floating]

_BT2020, _DISPLAY_P3 = 9, 12
_PQ, _HLG = 16, 18

# From linear light in those primaries to linear light in sRGB's.
_TO_SRGB_PRIMARIES = {
    _BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    _DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
_PAPER_WHITE_NITS = 203
_KNEE = 0.6  # of paper white; HDR light above it is eased into what range is left


def to_srgb(pixels: Image.Image, primaries: int, transfer: int) -> Image.Image:
    """Convert an RGB image. Codes that are unknown, or close to sRGB's, change nothing."""
    is_hdr = transfer in (_PQ, _HLG)
    if primaries not in _TO_SRGB_PRIMARIES and not is_hdr:
        return pixels
    light = _light(np.linspace(0, 1, 256, dtype=np.float32), transfer)[np.asarray(pixels)]
    if primaries in _TO_SRGB_PRIMARIES:
        light = light @ np.array(_TO_SRGB_PRIMARIES[primaries], dtype=np.float32).T
    if is_hdr:
        eased = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE) / 2)
        light = np.where(light > _KNEE, eased, light)
    light = light.clip(0, 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((signal * 255).round().astype(np.uint8))


def _light(signal: _Floats, transfer: int) -> _Floats:
    """Linear light, with white paper at 1, for signal levels from 0 to 1."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        return np.asarray(ratio ** (1 / 0.1593017578125) * 10_000 / _PAPER_WHITE_NITS)
    if transfer == _HLG:  # as a 1,000-nit display shows it
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2 * 1000 / _PAPER_WHITE_NITS
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
