"""What a method is given to learn from, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.evaluation.measures.tags import LabelMatrix
from pixmill_models.inputs import Context
from pixmill_models.runtime.cache import cache_folder
from pixmill_models.training.cards import Weights

Indices = NDArray[np.intp]
MAX_HELD_OUT = 1000


class Options(BaseModel):
    """Each method's options extend these. They are named as on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0, lt=2**32)


@dataclass(frozen=True, kw_only=True)
class Run:
    # (n, width) vectors, or (n, side, side, 3) pixels on disk. No two images are identical.
    inputs: NDArray[Any]
    labels: list[str]
    truth: LabelMatrix
    captions: list[tuple[str, ...]]
    backbone: Checkpoint
    seed: int
    # For the state that lets it resume. The same data and options get the same folder.
    folder: Path
    context: Context

    @property
    def is_exclusive(self) -> bool:
        """Whether the labels are classes, of which an image has one."""
        return bool(self.truth.sum(axis=1).max() == 1)

    def assign_folds(self, parts: int, *, together: int = 1) -> Indices:
        """Each image's fold. The folds are stratified by label, the rarest label first."""
        counts = self.truth.sum(axis=0)
        rarity = np.argsort(np.argsort(counts, kind="stable"))
        rarest = np.where(self.truth, rarity, len(counts)).min(axis=1, initial=len(counts))
        order = np.lexsort([np.random.default_rng(self.seed).random(len(rarest)), rarest])
        return np.argsort(order) // together % parts

    def split(self, *, together: int = 1) -> tuple[Indices, Indices]:
        """The images to learn from, and those held out: a tenth, or a fifth of a small set.

        Images of one label are assigned in groups of `together`.
        """
        size = len(self.inputs)
        parts = 5 if size < 500 else max(10, -(-size // MAX_HELD_OUT))
        is_held = self.assign_folds(parts, together=together) == 0
        # If all of a label's examples were held out, train on them instead.
        unseen = self.truth[:, ~self.truth[~is_held].any(axis=0)].any(axis=1)
        if self.truth[is_held & ~unseen].sum(axis=0).max(initial=0) >= together:
            is_held &= ~unseen
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)


@dataclass(frozen=True, kw_only=True)
class Learned:
    weights: Weights
    # A tagger's labels, an embedder's classes or a captioner's vocabulary.
    labels: list[str]
    # On held-out images.
    scores: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)


def in_batches(rows: Indices, size: int = 32) -> list[Indices]:
    return np.array_split(rows, range(size, len(rows), size))


def on_disk(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An array that may be larger than memory. It maps a temporary file, freed with the array."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=cache_folder()) as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
