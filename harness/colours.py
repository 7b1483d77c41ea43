"""A small labelled set that every method can learn: pictures of one or two colours."""

import csv
import io

import numpy as np
from PIL import Image

from pixmill_models.sources import File, Labelled

COLOURS = {
    "red": (215, 35, 35),
    "green": (35, 170, 50),
    "blue": (40, 60, 215),
    "yellow": (235, 220, 45),
}
# Classes that no likeness of colours gives away.
TEAMS = {"red": "home", "blue": "home", "green": "away", "yellow": "away"}


def coloured(seed, *, most=2):
    """A PNG's bytes, and its colours' names in order."""
    chance = np.random.default_rng(seed)
    names = sorted(set(chance.choice(list(COLOURS), most).tolist()))
    halves = np.array([[COLOURS[name] for name in chance.permutation(names)]])
    pixels = np.repeat(halves, 48 // len(names), axis=1) + chance.normal(0, 12, (48, 48, 3))
    file = io.BytesIO()
    Image.fromarray((pixels + chance.normal(0, 8, 3)).clip(0, 255).astype(np.uint8)).save(
        file, "PNG"
    )
    return file.getvalue(), names


def caption_of(names):
    return f"A flag that is {' and '.join(names)}."


def labelled(folder, seeds, *, most=2, teams=False):
    folder.mkdir(exist_ok=True)
    images = []
    for seed in seeds:
        data, names = coloured(seed, most=most)
        (path := folder / f"{seed}.png").write_bytes(data)
        labels = tuple(TEAMS[name] if teams else name for name in names)
        captions = (caption_of(names),)
        images.append(Labelled(name=path.name, source=File(path), labels=labels, captions=captions))
    return images


def write_csv(path, images, *, captions=False):
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption" if captions else "labels"])
        rows.writerows(
            [one.name, one.captions[0] if captions else "|".join(one.labels)] for one in images
        )
    return path


def train_and_test(folder, *, size=80, captions=False, **kind):
    """Two label files of different images."""
    return [
        write_csv(folder / name, labelled(folder, seeds, **kind), captions=captions)
        for name, seeds in (("train.csv", range(size)), ("test.csv", range(1000, 1030)))
    ]
