"""The operations that choose which images are processed: scan, retry, reprocess and cancel."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pixmill.errors import BadRequest, PixmillError
from pixmill.results.config import Config, Configure, Intake
from pixmill.stages import Stage
from pixmill.state.entries import Mode, ObjectChange, Priority, State
from pixmill.state.ledger import PAGE, Ledger, OutdatedConfig
from pixmill.storage import Bucket, Version, WaitOut
from pixmill.storage.keys import as_key
from pixmill_models.formats import named_like_image

NO_IMAGE = (State.SKIPPED, State.MISSING)


@dataclass(frozen=True, kw_only=True)
class Scanned:
    """Totals so far."""

    objects: int = 0
    # How many of them were new to the ledger, changed, or stale.
    admitted: int = 0


@dataclass(frozen=True, kw_only=True)
class ScanEstimate:
    """What a scan would read. Totals so far."""

    objects: int = 0
    # Objects that are named like images and are not finished.
    images: int = 0
    bytes: int = 0
    # Unfinished objects with other names. Their first bytes say whether they are images.
    others: int = 0


def key_or_prefix(location: str, image_bucket: str | None) -> str:
    """`location` without a leading `s3://BUCKET/`, which must name the image bucket."""
    location = as_key(location)
    if not location.startswith("s3://"):
        return location
    bucket, _, rest = location.removeprefix("s3://").partition("/")
    if bucket != image_bucket:
        raise PixmillError(
            f"This Pixmill reads the bucket '{image_bucket}', not '{bucket}'. "
            "PIXMILL_IMAGE_BUCKET chooses it."
        )
    return rest


def covered_pages(
    images: Bucket, intake: Intake, prefix: str = "", *, wait_out: WaitOut | None = None
) -> Iterator[list[Version]]:
    for root in intake.prefixes_under(prefix):
        for page in images.pages(root, wait_out=wait_out):
            yield [version for version in page if intake.covers(version.key)]


def scan(images: Bucket, ledger: Ledger, configure: Configure, prefix: str) -> Iterator[Scanned]:
    """Admit the images under `prefix`. If this is interrupted, the dispatcher finishes it."""
    config = configure(lambda old: old.with_intake(scanned=old.intake.scanned_with(prefix)))
    total = Scanned()
    for page in covered_pages(images, config.intake, prefix):
        changes = [ObjectChange(key=version.key, etag=version.etag) for version in page]
        try:
            admitted, _ = ledger.admit(changes, config, Priority.BACKFILL)
        except OutdatedConfig:
            raise PixmillError("The scan was cancelled, or Redis was wiped during it.") from None
        total = Scanned(objects=total.objects + len(page), admitted=total.admitted + admitted)
        yield total


def estimate_scan(
    images: Bucket, ledger: Ledger, intake: Intake, prefix: str
) -> Iterator[ScanEstimate]:
    """Count what `scan` would read, and change nothing."""
    total = ScanEstimate()
    for page in covered_pages(images, intake, prefix):
        entries = ledger.entries([version.key for version in page])
        unfinished = [
            version
            for version, entry in zip(page, entries, strict=True)
            if not entry
            or entry.etag != version.etag
            or entry.is_pending
            or entry.state is State.CANCELLED
        ]
        named = [version for version in unfinished if named_like_image(version.key)]
        total = ScanEstimate(
            objects=total.objects + len(page),
            images=total.images + len(named),
            bytes=total.bytes + sum(version.size for version in named),
            others=total.others + len(unfinished) - len(named),
        )
        yield total


def admit_uploaded(ledger: Ledger, config: Config, changes: Sequence[ObjectChange]) -> None:
    """Start on images without waiting for their events, which not every storage sends."""
    covered = [one for one in changes if config.intake.covers(one.key)]
    with suppress(OutdatedConfig):
        ledger.admit(covered, config, Priority.LIVE)


def retry(ledger: Ledger, *, keys: Sequence[str], prefix: str, code: str | None) -> int:
    """Try failed images again: all of them, or those that match. Returns how many."""
    failures = ledger.failures(prefix)
    for key in keys:
        if key not in failures:
            raise BadRequest(f"'{key}' has not failed. `pixmill failures` lists what has.")
    matching = [key for key in keys or failures if code in (None, failures[key].code)]
    for start in range(0, len(matching), PAGE):
        ledger.revisit(matching[start : start + PAGE], Mode.RETRY)
    return len(matching)


def reprocess(
    ledger: Ledger,
    configure: Configure,
    *,
    keys: Sequence[str],
    prefix: str | None,
    stage: Stage | None,
) -> int:
    """Run the models again on images in the ledger, whatever their records hold."""
    if stage and stage not in configure().models.stages:
        raise PixmillError(
            "Captions are off. Turn them on with --captions on `up` or `dispatcher`."
        )
    mode = Mode(f"redo-{stage}") if stage else Mode.REDO
    for key, entry in zip(keys, ledger.entries(keys), strict=True):
        if entry is None:
            raise PixmillError(f"'{key}' is not known to Pixmill. Check the key, or `scan` it.")
    ledger.revisit(keys, mode)
    count = len(keys)
    for entries in ledger.pages(prefix) if prefix is not None else ():
        images = [entry.key for entry in entries if entry.state not in NO_IMAGE]
        ledger.revisit(images, mode)
        count += len(images)
    return count


def cancel(images: Bucket, ledger: Ledger, configure: Configure) -> int:
    """Drop all unfinished work until a `scan` asks for it again. Returns how many images."""
    # The storage's clock has whole seconds, so the cut-off is the start of the next second.
    since = images.now() + 1
    while images.now() < since:
        time.sleep(0.05)
    configure(lambda old: old.with_intake(since=since, scanned=[]))
    ledger.sweep()
    return ledger.cancelled()
