"""How well `search` and `duplicates` do, on images that went through a real stack.

The data is a folder with `flickr8k/test.csv` and `corel1k/images`.
"""

import argparse
import io
import random
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.bench import new_fleet
from harness.collection import indexed, keys
from harness.rig import Fleet, eventually
from pixmill.index.filters import Filters
from pixmill.search.hits import Page, Paging
from pixmill.search.searcher import Searcher
from pixmill_models.labels import read_labels
from pixmill_models.samples import bundled_photo

# Model-written lists of things that are absent from, or present in, everyday photos of people and
# dogs. The match thresholds were chosen on other lists.
ABSENT = """
a giraffe, a submarine, a violin bow, a plate of sushi, a microwave oven, a chess board,
a circuit board, a space shuttle, a pyramid in the desert, an x-ray of a hand, a penguin,
a hot air balloon, a washing machine, a jellyfish, a slice of watermelon, a zebra, a blender,
a coral reef, a bank note, a printer, an erupting volcano, a bowl of strawberries, a kangaroo,
a steam locomotive, a tube of toothpaste, a spreadsheet, a rhinoceros, an empty operating theatre,
a grand piano, a butterfly on a flower, a nuclear power plant, a pocket watch, a chameleon,
a fighter jet, a wine cellar, a dna helix, a koala, a frying pan with eggs, the eiffel tower,
an owl, hamburger, telescope, scorpion, calculator, mushroom, helicopter, teapot, sunflower,
dinosaur, screwdriver
"""
PRESENT = """
dog, grass, water, beach, snow, bicycle, boy, girl, ball, mountain, street, crowd, pool, rock,
shirt, skateboard, football, surfer, car, boat, playground, forest, river, jumping, smile
"""
PLANTED = 100


def listed(text: str) -> list[str]:
    return [one.strip() for one in text.split(",")]


def first_captions(data: Path) -> dict[str, str]:
    examples = read_labels(data / "flickr8k/test.csv", "captions").examples
    return {f"flickr8k/{one.image}": one.captions[0] for one in reversed(examples)}


def copy_of(path: Path, chance: random.Random) -> bytes:
    """Resized to between a third and twice the size, or recompressed, or both."""
    scale = chance.choice([1, 1, 0.33, 0.5, 0.5, 0.75, 2])
    resample = chance.choice([Image.Resampling.LANCZOS, Image.Resampling.BILINEAR])
    with Image.open(path) as image:
        resized = image.resize((round(image.width * scale), round(image.height * scale)), resample)
    file = io.BytesIO()
    format = chance.choice(["JPEG", "JPEG", "JPEG", "WEBP"])
    resized.save(file, format, quality=chance.choice([20, 30, 50, 70, 90]))
    return file.getvalue()


def report_search(searcher: Searcher, captions: dict[str, str]) -> None:
    def ask(text: str) -> Page:
        return searcher.by_text(text, Filters(prefix="flickr8k/"), Paging(limit=10), weak=True)

    pages = {key: ask(caption) for key, caption in captions.items()}
    first = np.mean([keys(page)[0] == key for key, page in pages.items()])
    in_ten = np.mean([key in keys(page) for key, page in pages.items()])
    print(f"A first caption finds its image first in {first:.1%}, in the top ten in {in_ten:.1%}.")
    unmatched = sum(page.hits[0].weak for page in pages.values())
    print(f"No good match: {unmatched} of {len(pages)} captions.")
    for name, queries in (("absent things", listed(ABSENT)), ("present words", listed(PRESENT))):
        weak = [query for query in queries if ask(query).hits[0].weak]
        others = weak if name == "present words" else [one for one in queries if one not in weak]
        print(f"No good match: {len(weak)} of {len(queries)} {name}. Wrong: {', '.join(others)}")


def report_duplicates(fleet: Fleet, planted: dict[str, str]) -> None:
    groups = fleet.json("duplicates", "--prefix", "corel1k/")
    named = [sorted(one["key"] for one in group["images"]) for group in groups]
    pairs = {pair for group in named for pair in combinations(group, 2)}
    wanted = {tuple(sorted(pair)) for pair in planted.items()}
    print(f"Found {len(pairs & wanted)} of {len(wanted)} planted copies.")
    print(f"Other pairs, to be looked at: {sorted(pairs - wanted)}")


def report_delay(fleet: Fleet, searcher: Searcher) -> None:
    seconds = []
    for number in range(10):
        key, started = f"new/{number}.png", time.monotonic()
        fleet.put(key, bundled_photo("chelsea.png").read_bytes() + bytes(number))
        eventually(lambda: searcher.by_text("a cat", Filters(prefix=key), Paging()).hits)  # noqa: B023
        seconds.append(time.monotonic() - started)
    print(f"From an upload to a hit: {np.median(seconds):.1f} s, at most {max(seconds):.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, chance = parser.parse_args().data, random.Random(0)
    captions = first_captions(data)
    corel = sorted(f"corel1k/images/{path.name}" for path in data.glob("corel1k/images/*.jpg"))
    planted = {f"corel1k/copy-{n}": key for n, key in enumerate(chance.sample(corel, PLANTED))}
    with new_fleet(events=True) as fleet:
        fleet.dispatcher()
        fleet.worker("analyze,index", faults=False)
        for key in [*captions, *corel]:
            fleet.put(key, (data / key).read_bytes())
        for key, original in planted.items():
            fleet.put(key, copy_of(data / original, chance))
        indexed(fleet, seconds=3600, done=len(captions) + len(corel) + PLANTED)
        searcher = Searcher(fleet.app)
        report_duplicates(fleet, planted)
        report_search(searcher, captions)
        report_delay(fleet, searcher)


if __name__ == "__main__":
    main()
