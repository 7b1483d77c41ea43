"""What a backfill will take. The constants are measurements, from docs/performance.md."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pixmill.ingest.intake import ScanEstimate
from pixmill.stages import Stage

# Of the image, and for a caption also of its record. Each stage then writes the record.
READS = {Stage.ANALYZE: 1, Stage.CAPTION: 2}
# For each write of a record, as the index takes them in batches. About half are reads.
INDEX_REQUESTS = 0.01
LISTING_PAGE = 1000
# A waiting image takes 250 bytes with a key of 27, and the ledger holds its key twice.
KEY_COPIES = 2
ENTRY_BYTES = 250 - 27 * KEY_COPIES


@dataclass(frozen=True, kw_only=True)
class Requests:
    """By kind, as each has its price."""

    get: int
    put: int
    list: int


@dataclass(frozen=True, kw_only=True)
class Forecast:
    requests: Requests
    redis_bytes: int
    # None while the rate of a stage is not known.
    hours: float | None


def forecast(
    size: ScanEstimate, rates: Mapping[Stage, float | None], sample_keys: Sequence[str]
) -> Forecast:
    """`rates` has each stage in use, with the images a second that the fleet does in it."""
    key_bytes = sum(len(key.encode()) for key in sample_keys) / max(1, len(sample_keys))
    return Forecast(
        requests=_requests(size, list(rates)),
        redis_bytes=round((size.images + size.others) * (ENTRY_BYTES + KEY_COPIES * key_bytes)),
        hours=_hours(size.images, list(rates.values())),
    )


def _requests(size: ScanEstimate, stages: Sequence[Stage]) -> Requests:
    writes = size.images * len(stages)
    for_index = round(writes * INDEX_REQUESTS / 2)
    return Requests(
        get=size.images * sum(READS[stage] for stage in stages) + size.others + for_index,
        put=writes + for_index,
        list=max(1, math.ceil(size.objects / LISTING_PAGE)),
    )


def _hours(images: int, rates: Sequence[float | None]) -> float | None:
    """One stage after the other, as `status` counts the time left."""
    if images and not all(rates):
        return None
    return sum(images / rate for rate in rates if rate) / 3600
