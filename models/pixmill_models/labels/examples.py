"""What a label file holds, whatever its form."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pixmill_models.runtime.errors import some

Kind = Literal["labels", "captions"]

MAX_NAMED = 12
# NULs, zero-width spaces and byte order marks, which come with exports and pasted text.
_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF])


@dataclass(frozen=True, kw_only=True)
class Example:
    image: str  # as written: a relative or absolute path, a bucket key, or s3://bucket/key
    labels: tuple[str, ...] = ()  # lower case and sorted; empty if the image has none of them
    captions: tuple[str, ...] = ()  # in file order


@dataclass(frozen=True, kw_only=True)
class LabelFile:
    folders: tuple[Path, ...]  # where relative paths may start, in order of preference
    examples: list[Example]  # one for each image, in file order
    labels: list[str]  # sorted, with those that the file declares and no image has
    remarks: list[str]  # one-line sentences for the user


def gather(
    kind: Kind,
    entries: Iterable[tuple[str, Sequence[str]]],
    *,
    folders: Iterable[Path],
    declared: Iterable[str] = (),
    remarks: Iterable[str] = (),
) -> LabelFile:
    """Merge entries, each an image with some of its labels or captions, into examples."""
    merged: dict[str, list[str]] = {}
    for image, texts in entries:
        merged.setdefault(image, []).extend(texts)
    examples = [_example(kind, image, texts) for image, texts in merged.items()]
    labels = {label for example in examples for label in example.labels}
    return LabelFile(
        folders=tuple(folders),
        examples=examples,
        labels=sorted(labels.union(filter(None, map(as_label, declared)))),
        remarks=list(remarks),
    )


def trimmed(text: str) -> str:
    return (text if text.isprintable() else text.translate(_INVISIBLE)).strip()


def collapsed(text: str) -> str:
    return " ".join(trimmed(text).split())


def as_label(text: str) -> str:
    return unicodedata.normalize("NFC", collapsed(text).lower())


def quoted(text: str) -> str:
    """A user's text, fit for a one-line message."""
    return f"'{collapsed(text):.60}'"


def listed(names: Iterable[str]) -> str:
    return some(list(map(quoted, names)), most=MAX_NAMED)


def _example(kind: Kind, image: str, texts: list[str]) -> Example:
    if kind == "captions":
        return Example(image=image, captions=tuple(filter(None, map(collapsed, texts))))
    return Example(image=image, labels=tuple(sorted(set(map(as_label, texts)) - {""})))
