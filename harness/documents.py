"""Pictures that look alike from afar and say different things, and colour profiles to lose."""

import io
import random
import struct

import numpy as np
from PIL import Image, ImageCms, ImageDraw, ImageFont

from harness.image_files import cat

WORDS = "the of please window river last noon order large station green table meet call back price"
# Each primary's X, Y and Z under D50, and the gamma.
SPACES = {
    "Adobe RGB": (
        [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)],
        2.2,
    ),
    "P3": ([(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)], 2.2),
    "ProPhoto": ([(0.7977, 0.2880, 0.0), (0.1352, 0.7119, 0.0), (0.0313, 0.0001, 0.8249)], 1.8),
}


def _write(image, at, text, size, colour="black"):
    ImageDraw.Draw(image).text(at, text, colour, ImageFont.load_default(size))


def _words(seed, count):
    return " ".join(random.Random(seed).choices(WORDS.split(), k=count))


def page(seed):
    image = Image.new("RGB", (620, 877), "white")
    for line in range(40):
        _write(image, (60, 70 + 18 * line), _words(f"{seed} {line}", 30)[:84], 12)
    return image


def form(seed):
    """They differ in one digit."""
    image = Image.new("RGB", (620, 877), (250, 248, 240))
    for line in range(12):
        ImageDraw.Draw(image).rectangle((60, 90 + 50 * line, 560, 125 + 50 * line), outline="gray")
        _write(image, (70, 100 + 50 * line), _words(line, 4), 14)
    _write(image, (420, 650), f"Total 14{seed % 10}.50", 14)
    return image


def screenshot(seed):
    """They differ in the time, and in one grey word."""
    image = Image.new("RGB", (390, 844), (20, 22, 28))
    image.paste(cat((390, 420)), (0, 90))
    _write(image, (20, 12), f"9:4{seed % 10}", 15, "white")
    _write(image, (20, 540), f"{_words(0, 4)} {_words(seed, 1)}", 15, "gray")
    return image


def slide(seed):
    """They differ in a line of small print on a photo."""
    image = cat((960, 540)).copy()
    _write(image, (60, 60), "The year in review", 48, "white")
    _write(image, (60, 480), f"Part {seed}", 18, "white")
    return image


KINDS = (page, form, screenshot, slide)


def profile_of(space):
    """An ICC profile with a matrix and a gamma."""
    primaries, gamma = SPACES[space]
    tags = {b"wtpt": (0.9642, 1, 0.8249)} | dict(
        zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True)
    )
    bodies = {
        name: struct.pack(">4s4x3i", b"XYZ ", *np.round(np.multiply(xyz, 65536)).astype(int))
        for name, xyz in tags.items()
    }
    curve = struct.pack(">4s4xIH6x", b"curv", 1, round(256 * gamma))
    bodies |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    start = 132 + 12 * len(bodies)
    table = b"".join(
        struct.pack(">4sII", name, start + 20 * n, 20) for n, name in enumerate(bodies)
    )
    header = struct.pack(
        ">I4xI12s12x4s28x", start + 20 * len(bodies), 0x02100000, b"mntrRGB XYZ ", b"acsp"
    )
    return (
        (header + bodies[b"wtpt"][8:]).ljust(128, b"\0")
        + struct.pack(">I", len(bodies))
        + table
        + b"".join(bodies.values())
    )


def in_space(image, space):
    """The same colours, as the numbers that `profile_of(space)` gives them."""
    return ImageCms.profileToProfile(
        image, ImageCms.createProfile("sRGB"), io.BytesIO(profile_of(space))
    )
