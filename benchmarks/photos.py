"""Distinct JPEGs to benchmark with."""

import io
import struct
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from pixmill_models.samples import sample_photos

CAMERA_SIZE = (4000, 3000)
WEB_SIZE = (640, 480)
QUALITY = 90

# Sizes as common as they are in COCO, roughly. The count has no factor in common with 8 or 24,
# so that profiles and encodings fall on every size.
MIXED_SIZES = [
    *[(640, 480)] * 4,
    *[(640, 427)] * 4,
    *[(480, 640), (427, 640), (500, 375), (375, 500), (612, 612)],
]
MIXED_COUNT = 96
# With no chroma subsampling, this gives files of about 150 kB.
MIXED_QUALITY = 97
# The red, green and blue primaries of Display P3 and of Adobe RGB, as XYZ under D50.
WIDE_GAMUTS = [
    [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)],
    [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)],
]


def camera_jpegs(folder: Path | None) -> Iterator[bytes]:
    """Each is another crop of a photo, so no two share their bytes or their pixels."""
    photos = _read(folder) if folder else [_enlarge(path) for path in sample_photos()]
    for number in count():
        photo, margin = photos[number % len(photos)], number // len(photos)
        file = io.BytesIO()
        cropped = photo.crop((margin, margin, photo.width, photo.height))
        cropped.save(file, "JPEG", quality=QUALITY, exif=photo.getexif())
        yield file.getvalue()


def web_jpegs(folder: Path | None, number: int) -> list[bytes]:
    photos = (
        _read(folder)
        if folder
        else [Image.open(io.BytesIO(p.read_bytes())) for p in sample_photos()]
    )
    reduced = [photo.convert("RGB").resize((960, 720)) for photo in photos]
    chance, jpegs = np.random.default_rng(0), []
    for photo in islice(cycle(reduced), number):
        left, top, right, bottom = chance.uniform(0, 60, 4)
        file = io.BytesIO()
        cropped = photo.resize(
            WEB_SIZE, box=(left, top, photo.width - right, photo.height - bottom)
        )
        cropped.save(file, "JPEG", quality=QUALITY)
        jpegs.append(file.getvalue())
    return jpegs


def camera_files(folder: Path | None) -> list[bytes]:
    """The JPEGs in `folder` as they are, or else the samples enlarged."""
    if folder:
        return [path.read_bytes() for path in _paths(folder)]
    return list(islice(camera_jpegs(None), len(sample_photos())))


def mixed_web_jpegs(folder: Path | None) -> list[bytes]:
    """Of many sizes. One in 8 has a wide-gamut profile; one in 24 each is grey or progressive."""
    photos = [_reduced(path) for path in (_paths(folder) if folder else sample_photos())]
    chance, jpegs = np.random.default_rng(0), []
    for number, photo, size in zip(range(MIXED_COUNT), cycle(photos), cycle(MIXED_SIZES)):
        centre = tuple(chance.uniform(0, 1, 2))
        picture = ImageOps.fit(photo, size, bleed=chance.uniform(0, 0.05), centering=centre)
        is_wide = number % 8 == 7
        file = io.BytesIO()
        picture.convert("L" if number % 24 == 10 else "RGB").save(
            file,
            "JPEG",
            quality=MIXED_QUALITY,
            subsampling="4:2:0" if number % 8 == 3 else "4:4:4",
            progressive=number % 24 == 20,
            icc_profile=_icc_profile(WIDE_GAMUTS[number // 8 % 2]) if is_wide else None,
        )
        jpegs.append(file.getvalue())
    return jpegs


def made_distinct(jpeg: bytes, text: str) -> bytes:
    """With `text` as a comment after its first segment, which has to stay first."""
    end, comment = 4 + int.from_bytes(jpeg[4:6]), text.encode()
    header = struct.pack(">HH", 0xFFFE, len(comment) + 2)
    return b"".join([jpeg[:end], header, comment, memoryview(jpeg)[end:]])


def _icc_profile(primaries: list[tuple[float, float, float]]) -> bytes:
    """The sRGB profile with other primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(one * 2**16) for one in xyz))
    return bytes(profile)


def _reduced(path: Path) -> Image.Image:
    with Image.open(path) as photo:
        photo.draft("RGB", (700, 700))
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    upright.info.clear()
    return upright


def _read(folder: Path) -> list[Image.Image]:
    return [Image.open(io.BytesIO(path.read_bytes())) for path in _paths(folder)]


def _paths(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"There are no JPEGs in {folder}.")
    return paths[:20]


def _enlarge(path: Path) -> Image.Image:
    """To 12 megapixels, with enough grain for a camera's file size."""
    with Image.open(path) as photo:
        smooth = np.asarray(photo.convert("RGB").resize(CAMERA_SIZE), np.float32)
    grain = np.random.default_rng(0).normal(0, 4, (*smooth.shape[:2], 1))
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))
