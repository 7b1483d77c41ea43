"""The queries of search_queries.txt, and which images the data sets' labels give as answers."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Each image's captions, or its labels as one text.
Labels = dict[str, list[str]]

SETS = ("corel5k", "scenes", "corel1k", "flickr8k")
# Of an image's captions. One in five may name a thing by mistake.
AGREEING = 0.4


@dataclass(frozen=True, kw_only=True)
class Question:
    text: str
    language: str
    kind: str
    patterns: list[re.Pattern[str]]

    @property
    def groups(self) -> list[str]:
        form = "phrases" if " " in self.text else "words"
        groups = [f"English {form}" if self.language == "en" else "other languages"]
        return [*groups, "broad"] if self.kind == "broad" else groups

    def showing(self, labels: Labels) -> set[str]:
        return {key for key, texts in labels.items() if self._share(texts) >= AGREEING}

    def is_mentioned(self, labels: Labels) -> bool:
        return any(map(self._share, labels.values()))

    def _share(self, texts: list[str]) -> float:
        return sum(all(one.search(text) for one in self.patterns) for text in texts) / len(texts)


def read_questions(split: str) -> list[Question]:
    return [
        Question(
            text=query.rpartition(":")[2],
            language=query.rpartition(":")[0] or "en",
            kind=kind,
            patterns=[re.compile(rf"\b(?:{one})(?:e?s)?\b") for one in names.split("&")],
        )
        for kind in ("broad", "common", "distinct")
        for names, queries in _section(f"{split} {kind}")
        for query in queries.split(", ")
    ]


def read_image_labels(data: Path, split: str) -> Labels:
    labels = defaultdict(list)
    for name in SETS:
        with (data / name / f"{split}.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                columns = " ".join(column for column, value in row.items() if value == "1")
                text = row.get("caption") or row.get("labels") or columns
                labels[f"{name}/{row['image']}"].append(text.lower())
    for key, words in _section("unlabelled"):
        if key in labels:
            labels[key] = [f"{text} {words}" for text in labels[key]]
    return dict(labels)


def _section(name: str) -> Iterator[list[str]]:
    text = Path(__file__).with_name("search_queries.txt").read_text(encoding="utf-8")
    lines = text.partition(f"[{name}]\n")[2].partition("\n\n")[0].splitlines()
    return (line.split(": ", 1) for line in lines if not line.startswith("#"))
