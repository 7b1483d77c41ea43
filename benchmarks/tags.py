"""The tags that have rules of their own: `person`, `blurry`, and words in other languages.

The data is a folder with the `test.csv` of `flickr8k`, `corel5k`, `corel1k` and `scenes`. Every
setting was chosen on their training images, and with other words than these.
"""

import argparse
import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.decoding import decode
from pixmill_models.decoding.detail import MEASURED, detail_of
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.pixels import Vectors
from pixmill_models.sources import File, Labelled
from pixmill_models.tagger import WordTagger
from pixmill_models.text.pages import PageDetector
from pixmill_models.text.words import RECIPE

SOMEONE = re.compile(
    r"(?i)\b(m[ae]n|wom[ae]n|boys?|girls?|child|children|kids?|person|people|guys?|lady|ladies|baby"
    r"|toddler|players?|\w+boarder|skier|surfer|biker|cyclist|rider|climber|hiker|couple|crowd"
    r"|someone|owner|teen\w*)\b"
)
WORDS = {
    "English": "ball,hat,sand,forest,lake,sea,field,city,church,tower,fence,elephant,fox,"
    "motorcycle,swimming pool,crowd,leaves,desert,ice,stairs",
    "German": "Ball,Hut,Sand,Wald,See,Meer,Feld,Stadt,Kirche,Turm,Zaun,Elefant,Fuchs,"
    "Motorrad,Schwimmbad,Menschenmenge,Blätter,Wüste,Eis,Treppe",
    "Spanish": "pelota,sombrero,arena,bosque,lago,mar,campo,ciudad,iglesia,torre,valla,elefante,"
    "zorro,motocicleta,piscina,multitud,hojas,desierto,hielo,escaleras",
    "Chinese": "球,帽子,沙子,森林,湖,大海,田野,城市,教堂,塔,栅栏,大象,狐狸,"
    "摩托车,游泳池,人群,叶子,沙漠,冰,楼梯",
}


def blurred(image: Image.Image, share: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share * max(image.size)))


def shaken(image: Image.Image) -> Image.Image:
    pixels, length = np.asarray(image, np.float32), max(image.size) // 30
    moved = [pixels[:, step : step - length] for step in range(length)]
    return Image.fromarray(np.mean(moved, axis=0).astype(np.uint8))


def sharp_in_the_middle(image: Image.Image) -> Image.Image:
    middle = Image.radial_gradient("L").resize(image.size).point(lambda level: 255 * (level < 60))
    return Image.composite(image, blurred(image, 0.015), blurred(middle, 0.015))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "as they are": lambda image: image,
    "in fog, with a fifth of the contrast": lambda image: image.point(lambda x: 160 + x // 5),
    "sharp only in the middle": sharp_in_the_middle,
    "blurred by 0.25% of the long side": lambda image: blurred(image, 0.0025),
    "blurred by 0.5%": lambda image: blurred(image, 0.005),
    "blurred by 2%": lambda image: blurred(image, 0.02),
    "moved by 3%": shaken,
}


def rows_by_image(folder: Path) -> dict[Path, list[str]]:
    """The second column of each image's rows."""
    rows = defaultdict(list)
    with (folder / "test.csv").open(newline="") as file:
        for image, cell, *_ in list(csv.reader(file))[1:]:
            rows[folder / image].append(cell)
    return rows


def vectors_of(paths: list[Path]) -> Vectors:
    context = Context()
    images = [Labelled(name=path.name, source=File(path)) for path in paths]
    prepared = prepare(images, Extractor.of_backbone(SIGLIP2, context), context)
    return np.stack([one.input for one in prepared])


def given(tagger: WordTagger, vectors: Vectors) -> np.ndarray:
    """(images, words): whether each image gets each word."""
    rows = [{tag.label for tag in tags} for tags in tagger.tag_batch(vectors)]
    return np.array([[label in row for label in tagger.labels] for row in rows])


def report_people(vectors: Vectors, captions: list[list[str]]) -> None:
    named = np.array([np.mean([bool(SOMEONE.search(one)) for one in some]) for some in captions])
    for recipe in range(1, RECIPE + 1):
        tagger = WordTagger(recipe=recipe)
        tags = given(tagger, vectors)
        person, people = (tags[:, tagger.labels.index(word)] for word in ("person", "people"))
        for name, rows in {"all": named == 1, "none": named == 0}.items():
            print(
                f"Recipe {recipe}, {rows.sum()} photos, {name} of whose captions name someone: "
                f"person {person[rows].mean():.1%}, or people {(person | people)[rows].mean():.1%}"
            )


def report_languages(vectors: Vectors) -> None:
    for recipe in range(1, RECIPE + 1):
        tags = {
            language: given(WordTagger(words.split(","), recipe=recipe), vectors)
            for language, words in WORDS.items()
        }
        for language, ours in tags.items():
            shared = (ours & tags["English"]).sum()
            print(f"Recipe {recipe}, {language}: {ours.sum()} tags, {shared} as in English")


def report_blur(paths: list[Path]) -> None:
    photos = [decode(path.read_bytes(), side=MEASURED.side).pixels for path in paths]
    for name, change in CHANGES.items():
        share = np.mean([is_blurry(change(photo)) for photo in photos])
        print(f"{len(photos)} photos {name}: {share:.1%} blurry")


def is_blurry(image: Image.Image) -> bool:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    picture = decode(file.getvalue(), side=MEASURED.side)
    return detail_of(MEASURED.fit(picture), image.size).is_blurry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    captions = rows_by_image(data / "flickr8k")
    vectors = vectors_of([*captions, *rows_by_image(data / "corel5k")])

    report_people(vectors[: len(captions)], list(captions.values()))
    report_languages(vectors)
    pages = sum(map(PageDetector(SIGLIP2).is_page, vectors))
    print(f"{pages} of {len(vectors)} photos are taken for a page of text")
    report_blur([*rows_by_image(data / "corel1k"), *rows_by_image(data / "scenes")])


if __name__ == "__main__":
    main()
