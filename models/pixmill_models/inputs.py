"""From labelled images to what a network takes: pixels, or vectors that are made only once."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import joblib
import numpy as np

from pixmill_models.backbone import Precision, load_backbone
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.decoding import Picture, decode
from pixmill_models.decoding.preprocessing import views_of
from pixmill_models.formats import MAX_PIXELS, BadImage
from pixmill_models.networks.siglip.pooling import pooled
from pixmill_models.pixels import Square, unit
from pixmill_models.roles import Embedder, Input
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError, some
from pixmill_models.runtime.memory import in_parts
from pixmill_models.runtime.vector_cache import VectorCache
from pixmill_models.sources import Labelled

# Called with the name of a step, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, kw_only=True)
class Extractor:
    """An embedder of pixels, which is loaded only if some vector is neither stored nor cached."""

    name: str
    load: Callable[[], Embedder]
    # Whether one call uses only one core, so that calls should run in parallel.
    is_single_threaded: bool = False
    # Whether it looks at a very long image in parts, as the backbone of a worker does.
    divides: bool = False

    @classmethod
    def of_backbone(cls, checkpoint: Checkpoint, context: "Context") -> "Extractor":
        is_cpu = context.device == "cpu"
        load = partial(
            load_backbone,
            checkpoint,
            device=context.device,
            precision=context.precision,
            threads=1 if is_cpu else None,
        )
        return cls(name=checkpoint.name, load=load, is_single_threaded=is_cpu, divides=True)


@dataclass(frozen=True, kw_only=True)
class Prepared:
    image: Labelled
    sha256: str
    input: Input


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where a job runs, and how it reports progress and remarks."""

    device: Device = "cpu"
    # For the default models. A stored or cached vector is reused whatever its precision.
    precision: Precision = "auto"
    progress: Progress = field(default=lambda *_: None)
    remark: Callable[[str], None] = field(default=lambda _: None)
    # Whether to skip the images that cannot be read.
    skip_missing: bool = False
    max_pixels: int = MAX_PIXELS

    def report_missing(self, problems: Sequence[str], *, among: int) -> None:
        """Name the images that cannot be used, and stop unless they are to be skipped."""
        if not problems:
            return None
        names = some(problems, joiner="; ")
        if self.skip_missing and len(problems) < among:
            return self.remark(f"Leaving out {len(problems):,} of {among:,} images: {names}.")
        advice = " --skip-missing continues without them." if len(problems) < among else ""
        raise ModelError(f"{len(problems):,} of {among:,} images cannot be used: {names}.{advice}")


def prepare(
    images: Sequence[Labelled], form: Square | Extractor, context: Context, *, step: str = "Images"
) -> Iterator[Prepared]:
    """Each image that can be read, in order. The others are reported at the end."""
    cores, size = joblib.cpu_count(), 64 if context.device == "cuda" else 8
    groups = [images[start : start + size] for start in range(0, len(images), size)]
    convert: Callable[[Sequence[Labelled]], list[Prepared | str]]
    problems: list[str] = []
    done = 0
    with ExitStack() as stack:
        if isinstance(form, Square):
            convert = partial(_squares, form, context)
        else:
            cache = stack.enter_context(closing(VectorCache(form.name)))
            convert = _Vectors(form, cache, context).of
        threads = ThreadPoolExecutor(cores + 2)
        stack.callback(threads.shutdown, cancel_futures=True)
        # A page at a time, so that the threads do not run far ahead of a slow network.
        for start in range(0, len(groups), 8 * cores):
            for results in threads.map(convert, groups[start : start + 8 * cores]):
                problems += [one for one in results if isinstance(one, str)]
                yield from (one for one in results if isinstance(one, Prepared))
                context.progress(step, done := done + len(results), len(images))
    context.report_missing(problems, among=len(images))


def distinct(prepared: Iterable[Prepared]) -> list[Prepared]:
    """Merge identical images into one, with the labels and captions of them all."""
    merged: dict[str, Prepared] = {}
    for one in prepared:
        first = merged.setdefault(one.sha256, one).image
        labels = tuple(sorted({*first.labels, *one.image.labels}))
        captions = first.captions + tuple(x for x in one.image.captions if x not in first.captions)
        merged[one.sha256] = replace(one, image=replace(first, labels=labels, captions=captions))
    return list(merged.values())


def _squares(square: Square, context: Context, images: Sequence[Labelled]) -> list[Prepared | str]:
    def one(image: Labelled) -> Prepared:
        data = image.source.read()
        return Prepared(
            image=image, sha256=_digest(data), input=square.fit(_decode(data, square, context))
        )

    return [_or_problem(one, image) for image in images]


class _Vectors:
    def __init__(self, extractor: Extractor, cache: VectorCache, context: Context) -> None:
        self._extractor = extractor
        self._cache = cache
        self._context = context
        self._lock = threading.Lock()
        self._loaded: Embedder | None = None

    def of(self, images: Sequence[Labelled]) -> list[Prepared | str]:
        found = [_or_problem(self._vector_or_pixels, image) for image in images]
        new = {
            one.sha256: one.input
            for one in found
            if isinstance(one, Prepared) and one.input.ndim == 4
        }
        if new:
            embedder, pixels = self._embedder(), [view for views in new.values() for view in views]
            size = embedder.batch_size
            parts = (pixels[start : start + size] for start in range(0, len(pixels), size))
            with nullcontext() if self._extractor.is_single_threaded else self._lock:
                vectors = [row for part in parts for row in in_parts(embedder.embed, part)]
            ends = np.cumsum([len(views) for views in new.values()])
            of_each = np.split(unit(np.stack(vectors)), ends[:-1])
            self._cache.put(dict(zip(new, map(pooled, of_each), strict=True)))
        return [
            self._from_cache(one) if isinstance(one, Prepared) and one.sha256 in new else one
            for one in found
        ]

    def _vector_or_pixels(self, image: Labelled) -> Prepared:
        data = None
        if known := image.source.known():
            sha256 = known.sha256
        else:
            sha256 = _digest(data := image.source.read())
        vector = self._cache.get(sha256)
        if vector is None and (known := known or image.source.known(sha256)):
            vector = known.vectors.get(self._extractor.name)
        if vector is not None:
            return Prepared(image=image, sha256=sha256, input=vector)
        if data is None:
            sha256 = _digest(data := image.source.read())
        square = self._embedder().square
        assert square
        picture = _decode(data, square, self._context)
        views = views_of(picture, square) if self._extractor.divides else [square.fit(picture)]
        return Prepared(image=image, sha256=sha256, input=np.stack(views))

    def _from_cache(self, one: Prepared) -> Prepared:
        vector = self._cache.get(one.sha256)
        assert vector is not None
        return replace(one, input=vector)

    def _embedder(self) -> Embedder:
        if self._loaded is None:
            with self._lock:
                self._loaded = self._loaded or self._extractor.load()
        return self._loaded


def _or_problem(step: Callable[[Labelled], Prepared], image: Labelled) -> Prepared | str:
    try:
        return step(image)
    except BadImage as error:
        return f"{image.name} ({str(error).rstrip('.')})"


def _decode(data: bytes, square: Square, context: Context) -> Picture:
    return decode(data, side=square.side, max_pixels=context.max_pixels)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
