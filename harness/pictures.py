"""Small images that all differ."""

import hashlib
import io

import numpy as np
from PIL import Image


def picture(seed, *, mark=None, format="JPEG", size=(64, 48), colour=None):
    """`mark` is for workers with faults: see faults/sitecustomize.py."""
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    small = Image.new("RGB", (4, 4), colour) if colour else Image.fromarray(colours)
    file = io.BytesIO()
    small.resize(size, Image.Resampling.BILINEAR).save(file, format)
    return file.getvalue() + (f"MARK:{mark}".encode() if mark else b"")


def sha256(data):
    return hashlib.sha256(data).hexdigest()
