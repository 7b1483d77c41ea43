"""Turning a picture's own colours into sRGB."""

import io
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from pixmill_models.decoding import nclx

_WITHOUT_ALPHA = {"LA": "L", "RGBA": "RGB"}
_PROBE_LEVELS = range(0, 256, 17)
_TABLE_LEVELS = 33
_UNSEEN_DIFFERENCE = 2  # of 255; the many editions of the sRGB profile differ by about this


def to_srgb(pixels: Image.Image, profile: bytes | tuple[int, int] | None) -> Image.Image:
    """An RGB image without alpha. A profile that is damaged or does not fit is ignored."""
    if pixels.mode in _WITHOUT_ALPHA:
        pixels = pixels.convert(_WITHOUT_ALPHA[pixels.mode])
    if pixels.mode == "LAB":
        return _lab_transform().apply(pixels)
    if isinstance(profile, tuple):
        return nclx.to_srgb(pixels.convert("RGB"), *profile)
    if profile and (transform := _icc_transform(profile, pixels.mode)):
        return transform.apply(pixels)
    return pixels if pixels.mode == "RGB" else pixels.convert("RGB")


def is_srgb(profile: bytes | None, mode: str) -> bool:
    """Whether `to_srgb` would ignore `profile`."""
    return not profile or _icc_transform(profile, mode) is None


@lru_cache(maxsize=32)
def lookup_table(profile: bytes) -> NDArray[np.uint8] | None:
    """The sRGB value of evenly spaced RGB colours, indexed [channel, blue, green, red].

    None if `to_srgb` would ignore the profile.
    """
    if (transform := _icc_transform(profile, "RGB")) is None:
        return None
    levels = np.linspace(0, 255, _TABLE_LEVELS).round().astype(np.uint8)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    cube = Image.fromarray(np.stack([red, green, blue], axis=-1).reshape(1, -1, 3))
    return np.asarray(transform.apply(cube))[0].T.reshape(3, *red.shape).copy()


@lru_cache(maxsize=32)
def _icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is unusable, or is sRGB in effect, whatever its name."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    return None if mode == "RGB" and _changes_nothing(transform) else transform


def _changes_nothing(transform: ImageCms.ImageCmsTransform) -> bool:
    cube = np.stack(np.meshgrid(*[_PROBE_LEVELS] * 3), axis=-1).reshape(1, -1, 3)
    after = np.asarray(transform.apply(Image.fromarray(cube.astype(np.uint8))))
    return bool(np.abs(after - cube).max() <= _UNSEEN_DIFFERENCE)


@cache
def _lab_transform() -> ImageCms.ImageCmsTransform:
    lab, srgb = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(lab, srgb, "LAB", "RGB")
