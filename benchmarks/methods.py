"""The figures for trained models: `python -m benchmarks.methods DATA ROW`.

DATA has the folders `scenes`, `corel5k`, `corel1k` and `flickr8k`, each with `train.csv` and
`test.csv`. Models are trained with their defaults on the first, and only scored on the second.
Vectors, epochs and finished models are kept in the cache, so the same command resumes.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pixmill.cli.labels import working
from pixmill.training.examples import find_examples
from pixmill_models.captioner import load_captioner
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.evaluation.captions import evaluate_captions
from pixmill_models.evaluation.findings import Findings
from pixmill_models.evaluation.retrieval import evaluate_retrieval
from pixmill_models.evaluation.tags import evaluate_tags
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.labels import read_labels
from pixmill_models.methods import METHODS
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.sources import Labelled
from pixmill_models.tagger import WordTagger
from pixmill_models.training.cards import Card, Trained
from pixmill_models.training.new_words import add_words
from pixmill_models.training.trainer import training

MODELS = cache_folder() / "benchmark-models"
CAPTION_SAMPLE = 48
# Every tenth word, in order of frequency, is left out of GAN-W's training and added afterwards.
NEW_WORD_STEP = 10


class Bench:
    def __init__(self, data: Path, context: Context) -> None:
        self.data = data
        self.context = context
        self.backbone = Extractor.of_backbone(SIGLIP2, context)

    def images(self, folder: str, file: str) -> list[Labelled]:
        kind = "captions" if folder == "flickr8k" else "labels"
        labels = read_labels(self.data / folder / f"{file}.csv", kind)
        return find_examples(None, labels, self.context)

    def train(self, name: str, method: str, images: Sequence[Labelled], **chosen: Any) -> Trained:
        card, weights = MODELS / f"{name}.json", MODELS / f"{name}.safetensors"
        if card.exists():
            print(f"{name}: trained earlier. Delete {card} to train it again.")
            return Trained(Card.parse(card.read_bytes(), where=name), weights.read_bytes())
        options, wall, cpu = METHODS[method].options(chosen), time.time(), time.process_time()
        with training(
            METHODS[method], images, options, name=name, backbone=SIGLIP2, context=self.context
        ) as trained:
            MODELS.mkdir(exist_ok=True)
            weights.write_bytes(trained.safetensors)
            card.write_text(trained.card.model_dump_json())
        times = f"{time.time() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
        print(f"{name}: trained in {times}. Held out: {trained.card.scores}", flush=True)
        return trained

    def load(self, trained: Trained) -> Any:
        return METHODS[trained.card.method].load(trained, self.context.device)

    def score(self, title: str, evaluate: Any, model: Any, images: Sequence[Labelled]) -> Findings:
        findings = evaluate(model, prepare(images, model.square or self.backbone, self.context))
        show(title, findings.measures)
        return findings

    def tags(self, method: str, folder: str, *, name: str = "", **chosen: Any) -> Trained:
        name = name or f"{method}-{folder}"
        trained = self.train(name, method, self.images(folder, "train"), **chosen)
        self.score(name, evaluate_tags, self.load(trained), self.images(folder, "test"))
        return trained

    def retrieval(self, title: str, extractor: Extractor, folder: str, suffix: str = "") -> None:
        queries, gallery = (
            list(prepare(self.images(folder, part + suffix), extractor, self.context))
            for part in ("test", "train")
        )
        show(title, evaluate_retrieval(queries, gallery, self.context).measures)


def show(title: str, measures: dict[str, float]) -> None:
    print(
        f"{title}:", ", ".join(f"{key} {value:.4f}" for key, value in measures.items()), flush=True
    )


def thresholds(bench: Bench) -> None:
    trained, test = bench.tags("thresholds", "scenes"), bench.images("scenes", "test")
    bench.score("no training", evaluate_tags, WordTagger(trained.card.labels), test)
    few = random.Random(0).sample(bench.images("scenes", "train"), 50)
    tagger = bench.load(bench.train("thresholds-50", "thresholds", few))
    bench.score("from 50 images", evaluate_tags, tagger, test)


def cnn_thop(bench: Bench, *, batch_norm: bool) -> None:
    name = "cnn-thop" if batch_norm else "cnn-thop-no-batch-norm"
    trained = bench.tags("cnn-thop", "scenes", name=name, batch_norm=batch_norm)
    print("Held-out loss by epoch:", *(f"{-one:.2f}" for one in trained.card.details["history"]))
    weights = trained.weights()
    flat = bench.load(
        Trained.sealed(trained.card, weights | {"thresholds": 0 * weights["thresholds"]})
    )
    bench.score(f"{name}, all at 0.5", evaluate_tags, flat, bench.images("scenes", "test"))


def new_words(bench: Bench) -> None:
    train, test = bench.images("corel5k", "train"), bench.images("corel5k", "test")
    counts = Counter(label for image in train for label in image.labels)
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    new = set(ranked[NEW_WORD_STEP // 2 :: NEW_WORD_STEP])
    lacking = [replace(one, labels=tuple(x for x in one.labels if x not in new)) for one in train]
    before = bench.train("gan-w-fewer-words", "gan-w", lacking)
    added = add_words(before, train, name="added", backbone=SIGLIP2, context=bench.context)

    for title, trained in (
        ("added", added),
        ("trained with", bench.train("gan-w-corel5k", "gan-w", train)),
    ):
        findings = bench.score(f"{title}, all words", evaluate_tags, bench.load(trained), test)
        rows = [row for row in findings.labels if row["label"] in new]
        p, r = (sum(row[key] for row in rows) / len(rows) for key in ("precision", "recall"))
        f1 = 2 * p * r / (p + r or 1)
        show(f"{title}, those {len(rows)} words", {"precision": p, "recall": r, "f1": f1})


def default_vector(bench: Bench) -> None:
    bench.retrieval("Corel-1000", bench.backbone, "corel1k")
    bench.retrieval("Corel 5K themes", bench.backbone, "corel5k", "-themes")


def vgg(bench: Bench, *, variant: str) -> None:
    trained = bench.train(variant, "vgg-na", bench.images("corel1k", "train"), variant=variant)
    extractor = Extractor(name=trained.card.model, load=partial(bench.load, trained))
    bench.retrieval(variant, extractor, "corel1k")


def cnn_lstm(bench: Bench) -> None:
    captioner = bench.load(bench.train("cnn-lstm", "cnn-lstm", bench.images("flickr8k", "train")))
    bench.score("cnn-lstm", evaluate_captions, captioner, bench.images("flickr8k", "test"))
    bench.score("cnn-lstm, on the sample", evaluate_captions, captioner, caption_sample(bench))


def smolvlm(bench: Bench) -> None:
    captioner = load_captioner(device=bench.context.device)
    bench.score("SmolVLM, on the sample", evaluate_captions, captioner, caption_sample(bench))


def caption_sample(bench: Bench) -> list[Labelled]:
    return random.Random(0).sample(bench.images("flickr8k", "test"), CAPTION_SAMPLE)


# A row of the table, or `row/part`.
TRIALS: dict[str, Callable[[Bench], object]] = {
    "tagger-scenes": lambda bench: bench.tags("tagger", "scenes"),
    "thresholds": thresholds,
    "cnn-thop/batch-norm": partial(cnn_thop, batch_norm=True),
    "cnn-thop/no-batch-norm": partial(cnn_thop, batch_norm=False),
    "tagger-corel5k": lambda bench: bench.tags("tagger", "corel5k"),
    "gan-w/trained": lambda bench: bench.tags("gan-w", "corel5k"),
    "gan-w/new-words": new_words,
    "vector": default_vector,
    **{f"vgg-na/{one}": partial(vgg, variant=one) for one in ("vgg-na", "vgg-n", "vgg-16")},
    "cnn-lstm/lstm": cnn_lstm,
    "cnn-lstm/smolvlm": smolvlm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("row", choices=sorted({*TRIALS, *(one.split("/")[0] for one in TRIALS)}))
    options = parser.parse_args()
    with working(skip_missing=False) as context:
        for name, trial in TRIALS.items():
            if options.row in (name, name.split("/")[0]):
                trial(Bench(options.data, context))


if __name__ == "__main__":
    main()
