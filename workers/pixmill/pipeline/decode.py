"""From downloaded files to the squares that the networks take, and the facts of a record."""

import base64
import time
from collections import defaultdict
from contextlib import suppress

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.fetch import Files
from pixmill.pipeline.stage import LoadedStage
from pixmill.results.records import ImageFacts
from pixmill_models.decoding.detail import confirmed
from pixmill_models.decoding.preprocessing import Prepared, Preprocessor
from pixmill_models.formats import BadImage
from pixmill_models.pixels import Square
from pixmill_models.runtime.memory import is_out_of_memory


def decode(batch: Batch, stage: LoadedStage, files: Files) -> None:
    """Each image is decoded once, for all the networks that need it."""
    alike: defaultdict[frozenset[Square], Files] = defaultdict(dict)
    for item, data in files.items():
        alike[stage.squares_for(item)][item] = data
    for squares, some in alike.items():
        preprocessor = stage.preprocessor(squares, max_pixels=batch.settings.max_pixels)
        try:
            added = _add_all(batch, stage, preprocessor, some)
        except Exception:
            with suppress(RuntimeError):
                preprocessor.finish()  # so that this thread's next batch finds it empty
            raise
        started = time.monotonic()
        prepared = preprocessor.finish()
        if stage.tensor_device:
            batch.metrics.steps["device"].observe(time.monotonic() - started)
        for item, one in zip(added, prepared, strict=True):
            item.squares, item.facts = (
                one.squares,
                _facts(one, some[item], batch.settings.max_pixels),
            )
            item.parts = one.divided.squares if one.divided else None


def _add_all(
    batch: Batch, stage: LoadedStage, preprocessor: Preprocessor, files: Files
) -> list[Item]:
    """Returns the images that were decoded. If that proves slow, the rest are left untried."""
    added, until = [], batch.deadline()
    for item, data in files.items():
        started = time.monotonic()
        try:
            preprocessor.add(data)
            added.append(item)
        except BadImage as error:
            item.fail(error)
        except Exception as error:
            # A full or broken GPU is not the image's fault.
            if is_out_of_memory(error) and not isinstance(error, MemoryError):
                raise
            stage.networks[0].try_out()
            item.fail(error)
        batch.metrics.steps["decode"].observe((now := time.monotonic()) - started)
        if batch.is_lost or now > until:
            break
    return added


def _facts(image: Prepared, data: memoryview, max_pixels: int) -> dict[str, object]:
    if image.fingerprint is None or image.detail is None:
        return {}
    detail = image.divided.detail if image.divided else image.detail
    detail = confirmed(detail, data, max_pixels=max_pixels)
    facts = ImageFacts(
        format=image.format,
        width=image.width,
        height=image.height,
        taken_at=image.taken_at,
        warning=image.warning,
        sharpness=detail.sharpness,
        blank=detail.is_blank,
    )
    return {"image": facts, "fingerprint": base64.b64encode(image.fingerprint).decode()}
