"""How well `search` and `duplicates` do.

The data is a folder with `flickr8k`, `corel5k`, `corel1k` and `scenes`. The row `matches` searches
an index of their vectors and tags in a real MinIO. The row `stack` puts Corel-1000 through workers.
"""

import argparse
import io
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.bench import new_fleet
from benchmarks.search_questions import Labels, Question, read_image_labels, read_questions
from harness.collection import indexed, keys
from harness.rig import Fleet, eventually
from harness.synthetic import made_record, published
from pixmill.index.compaction import compact
from pixmill.index.filters import Filters
from pixmill.results.records import Record
from pixmill.search.hits import Paging
from pixmill.search.searcher import Searcher
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.labels import read_labels
from pixmill_models.pixels import Vectors
from pixmill_models.samples import bundled_photo
from pixmill_models.sources import File, Labelled
from pixmill_models.tagger import WordTagger

PLANTED = 100
# The images of a collection, and how many such collections are drawn from the test splits.
DRAWS = {100: 5, 1000: 2}
# The largest collection has every test image, and is filled up with training images.
LARGEST = 10_000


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


def real_vectors(paths: list[Path]) -> Vectors:
    images = [Labelled(name=path.name, source=File(path)) for path in paths]
    prepared = prepare(images, Extractor.of_backbone(SIGLIP2, Context()), Context())
    return np.stack([one.input for one in prepared])


def real_records(data: Path, keys: list[str]) -> dict[str, Record]:
    vectors = real_vectors([data / key for key in keys])
    return {
        key: made_record(key, SIGLIP2.name, vector, tags=[tag.label for tag in tags])
        for key, vector, tags in zip(keys, vectors, WordTagger().tag_batch(vectors), strict=True)
    }


def use(searcher: Searcher, records: list[Record]) -> None:
    compact(searcher.index, published(searcher.index, records))


def judge(searcher: Searcher, question: Question, labels: Labels) -> Iterator[tuple[str, bool]]:
    """The measures that a question counts for in this collection, and whether each is met."""
    showing = question.showing(labels)
    is_absent = question.kind == "distinct" and not question.is_mentioned(labels)
    if not showing and not is_absent:
        return
    found = keys(searcher.by_text(question.text, Filters(), Paging()))
    if is_absent:
        yield "absent, and refused", not found
    else:
        yield "present, and found", bool(found)
        yield "present, with a labelled image on the first page", bool(showing & set(found))


def report_collections(
    searcher: Searcher, collections: list[Labels], records: dict[str, Record]
) -> None:
    results, wrong = defaultdict(list), defaultdict(set)
    for labels in collections:
        use(searcher, [records[key] for key in labels])
        for question in read_questions("report"):
            for measure, is_met in judge(searcher, question, labels):
                for group in ("all", *question.groups):
                    results[measure, group].append(is_met)
                if not is_met:
                    wrong[measure].add(question.text)
    print(f"{len(collections)} of {len(collections[0]):,} images:")
    for (measure, group), met in sorted(results.items()):
        print(f"  {measure}, {group}: {np.mean(met):.1%} of {len(met)}")
    for measure, texts in wrong.items():
        print(f"  Not {measure}: {', '.join(sorted(texts))}", flush=True)


def report_ranking(searcher: Searcher, captions: dict[str, str]) -> None:
    pages = {
        key: searcher.by_text(caption, Filters(), Paging(limit=10), weak=True)
        for key, caption in captions.items()
    }
    first = np.mean([keys(page)[0] == key for key, page in pages.items()])
    in_ten = np.mean([key in keys(page) for key, page in pages.items()])
    print(f"A first caption finds its image first in {first:.1%}, in the top ten in {in_ten:.1%}.")
    unmatched = sum(page.hits[0].weak for page in pages.values())
    print(f"No good match: {unmatched} of {len(pages)} captions.")


def run_matches(data: Path) -> None:
    test, chance = read_image_labels(data, "test"), random.Random(0)
    largest = dict(islice((test | read_image_labels(data, "train")).items(), LARGEST))
    records, captions = real_records(data, list(largest)), first_captions(data)
    with new_fleet() as fleet:
        searcher = Searcher(fleet.app)
        for size, draws in DRAWS.items():
            drawn = chance.sample(sorted(test), size * draws)
            parts = [{key: test[key] for key in drawn[n::draws]} for n in range(draws)]
            report_collections(searcher, parts, records)
        report_collections(searcher, [largest], records)
        use(searcher, [records[key] for key in captions])
        report_ranking(searcher, captions)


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


def run_stack(data: Path) -> None:
    chance = random.Random(0)
    corel = sorted(f"corel1k/images/{path.name}" for path in data.glob("corel1k/images/*.jpg"))
    planted = {f"corel1k/copy-{n}": key for n, key in enumerate(chance.sample(corel, PLANTED))}
    with new_fleet(events=True) as fleet:
        fleet.dispatcher()
        fleet.worker("analyze,index", faults=False)
        for key in corel:
            fleet.put(key, (data / key).read_bytes())
        for key, original in planted.items():
            fleet.put(key, copy_of(data / original, chance))
        indexed(fleet, seconds=3600, done=len(corel) + PLANTED)
        report_duplicates(fleet, planted)
        report_delay(fleet, Searcher(fleet.app))


def main() -> None:
    rows = {"matches": run_matches, "stack": run_stack}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("row", choices=rows)
    options = parser.parse_args()
    rows[options.row](options.data)


if __name__ == "__main__":
    main()
