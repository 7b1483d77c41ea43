"""Commands that report progress, records and failures."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from pixmill.cli.connection import open_app
from pixmill.cli.output import AsJson, count, pace, progress, remark, report
from pixmill.errors import PixmillError

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.results.records import Record
    from pixmill.status import Status

Prefix = Annotated[str, typer.Option(help="Only keys that start with this.")]
EXAMPLES = 5


def status(
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Wait until nothing is pending, and it is all searchable."),
    ] = False,
    prefix: Prefix = "",
    as_json: AsJson = False,
) -> None:
    """Count the images that are pending, done, failed and skipped."""
    from pixmill.ingest.intake import key_or_prefix
    from pixmill.status import read_status

    app = open_app(ledger_only=True)
    prefix = key_or_prefix(prefix, app.settings.image_bucket)
    before = read_status(app, prefix)
    now = _wait(app, prefix) if wait else before
    report(now.model_dump(mode="json"), *_status_lines(now), as_json=as_json)
    if wait and now.cancelled:
        message = (
            f"Cancelled, and not processed: {count(now.cancelled, 'image')}. "
            "`pixmill scan` queues them again."
        )
        # Only if it ended the work that was waited for.
        if now.cancelled > before.cancelled:
            raise PixmillError(message)
        remark(message)


def _wait(app: "App", prefix: str) -> "Status":
    from pixmill.status import read_index_status, read_status

    told: set[str] = set()
    with progress() as bars:
        bar, started = bars.add_task("Working", total=None, note=""), time.monotonic()
        while not (now := read_status(app, prefix)).is_idle:
            finished = now.done + now.failed + now.skipped
            note = pace(now.rate, now.pending)
            bars.update(bar, completed=finished, total=finished + now.pending, note=note)
            if time.monotonic() - started > 5:
                for blocker in set(_blockers(now)) - told:
                    told.add(blocker)
                    remark(blocker)
            time.sleep(0.25)
    wait_for_index(app)
    return now.model_copy(
        update={"index": read_index_status(app.ledger, app.workers, app.index_queue)}
    )


def wait_for_index(app: "App") -> None:
    from pixmill.status import follow_index

    told = None
    with progress() as bars:
        bar = bars.add_task("Indexing", total=None, note="")
        for index in follow_index(app.ledger, app.workers, app.index_queue):
            bars.update(bar, note=f"{index.waiting:,} left")
            if index.error and index.error != told:
                remark(told := index.error)


def _status_lines(now: "Status") -> Iterator[str]:
    yield ", ".join(
        f"{getattr(now, name):,} {name}" for name in ("pending", "done", "failed", "skipped")
    )
    remaining = 0
    for name, stage in now.stages.items():
        remaining += stage.waiting + stage.running
        parts = [f"{stage.waiting:,} waiting", f"{stage.running:,} running"]
        parts += [count(stage.processes, "process"), pace(stage.rate, remaining)]
        yield f"  {name:8} {', '.join(filter(None, parts))}"
    yield f"  {'index':8} {now.index.waiting:,} waiting, {count(now.index.processes, 'process')}"
    yield from _blockers(now)
    if now.index.outgoing:
        yield f"Searches use {now.index.outgoing} until every image has the new backbone's vector."
    if now.rate_limit:
        yield f"Limited to {now.rate_limit:g} images a second. `pixmill limit off` lifts that."
    if now.failed:
        yield "`pixmill failures` says what failed, and why."
    if now.missing:
        yield (
            f"Missing from the bucket: {count(now.missing, 'image')}. Their records stay in case "
            "they come back. `pixmill prune` deletes those."
        )
    if now.unscanned:
        yield f"Waiting for a `pixmill scan`: {count(now.unscanned, 'older or cancelled object')}."


def _blockers(now: "Status") -> Iterator[str]:
    if now.redis_error:
        yield f"{now.redis_error} Until then, new images are not counted."
        return
    yield from now.worker_errors
    if now.paused:
        yield "Paused. Run `pixmill resume` to continue."
    if now.catching_up:
        yield "The dispatcher is still reading events or a listing, so more may be pending."
    for name, stage in now.stages.items():
        if stage.waiting and not stage.processes:
            yield f"No worker is ready for the {name} queue."
    if now.index.waiting and not now.index.processes:
        yield "No worker is ready for the index queue, so searches do not show new images."
    if now.index.error:
        yield now.index.error


def show(
    key: Annotated[str, typer.Argument(help="The image's key.")], as_json: AsJson = False
) -> None:
    """Print one image's record."""
    from pixmill.ingest.intake import key_or_prefix

    app = open_app()
    key = key_or_prefix(key, app.settings.image_bucket)
    if not app.config().intake.covers(key):
        raise PixmillError(f"PIXMILL_INCLUDE or PIXMILL_EXCLUDE leaves out '{key}'.")
    record = app.records.read(key).record
    if record is None:
        (entry,) = app.ledger.entries([key])
        why = f"it is {entry.state}" if entry else "Pixmill knows no such image"
        raise PixmillError(f"There is no record for '{key}': {why}.")
    report(record.as_json(), *_record_lines(record), as_json=as_json)


def _record_lines(record: "Record") -> Iterator[str]:
    yield f"s3://{record.source.bucket}/{record.source.key}"
    if image := record.image:
        taken = f", taken {image.taken_at}" if image.taken_at else ""
        yield f"  image    {image.format}, {image.width} x {image.height}{taken}"
    if record.image and record.image.warning:
        yield f"  warning  {record.image.warning}"
    if record.missing:
        yield "  missing  The image is gone. This record stays until `pixmill prune`."
    if record.tags:
        yield "  tags     " + ", ".join(f"{tag.label} {tag.score:.2f}" for tag in record.tags.items)
    if record.caption:
        yield f"  caption  {record.caption.text}"
    for embedding in record.embeddings or []:
        yield f"  vector   {embedding.model}"
    if error := record.error:
        yield f"  failed   in {error.stage}, {error.code}: {error.message}"


def failures(
    prefix: Prefix = "",
    code: Annotated[str | None, typer.Option(help="List every image with this code.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what failed and why, grouped by cause."""
    from pixmill.ingest.intake import key_or_prefix

    app = open_app()
    covers = app.config().intake.covers
    causes: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for key, failure in sorted(
        app.ledger.failures(key_or_prefix(prefix, app.settings.image_bucket)).items()
    ):
        if code in (None, failure.code) and covers(key):
            causes[failure.code].append(
                {"key": key, "stage": failure.stage, "message": failure.message}
            )

    groups, lines = [], []
    for cause, images in sorted(causes.items(), key=lambda item: -len(item[1])):
        groups.append({"code": cause, "count": len(images), "images": images})
        shown = images if code else images[:EXAMPLES]
        lines.append(f"{cause}: {count(len(images), 'image')}")
        lines += [f"  {image['key']}: {image['message']}" for image in shown]
        if len(shown) < len(images):
            lines.append(f"  and {len(images) - len(shown):,} more: add --code {cause}")
    none = "No failure matches." if code or prefix else "Nothing has failed."
    report(groups, *(lines or [none]), as_json=as_json)
