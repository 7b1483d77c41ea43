"""Commands that add images, or process them again."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from rich.filesize import decimal

from pixmill.cli.connection import open_app
from pixmill.cli.output import AsJson, count, duration, pace, print_error, progress, remark, report
from pixmill.errors import PixmillError
from pixmill.stages import Stage

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.ingest.files import Found
    from pixmill.ingest.intake import ScanEstimate, Scanned
    from pixmill.ingest.upload import Upload

Totals = TypeVar("Totals", "ScanEstimate", "Scanned")
Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")]
Keys = Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="Images, by key.")]


def find(paths: list[Path]) -> "Found":
    from pixmill.ingest.files import find_images

    found = find_images(paths)
    for problem in found.problems:
        print_error(problem)
    if found.others:
        remark(f"Leaving out {count(found.others, 'file')}: not images.")
    if found.hidden:
        folders = count(len(found.hidden), "hidden folder")
        remark(f"Leaving out {folders}, such as {found.hidden[0]}. Name one to have it read.")
    return found


def report_upload(sent: "Upload") -> None:
    if sent.error:
        print_error(sent.error)
    elif not sent.is_covered:
        remark(f"{sent.key} gets no record: PIXMILL_INCLUDE or PIXMILL_EXCLUDE leaves it out.")
    elif sent.key != sent.file.key:
        remark(f"Another image has the key {sent.file.key}, so {sent.file.path} is {sent.key}.")


def upload(
    paths: Paths,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a different file with the same key.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Upload images. Those already in the bucket are skipped, so the same command resumes."""
    from pixmill.ingest.upload import upload as send

    found = find(paths)
    app = open_app()
    actions = Counter(uploaded=0, replaced=0, unchanged=0, failed=len(found.problems))
    renamed = {}
    with progress() as bars:
        bar, started = (
            bars.add_task("Uploading", total=len(found.images), note=""),
            time.monotonic(),
        )
        uploads = send(app.images, app.ledger, app.configure(), found.images, overwrite=overwrite)
        for done, sent in enumerate(uploads, start=1):
            report_upload(sent)
            actions[sent.action] += 1
            if sent.key != sent.file.key:
                renamed[str(sent.file.path)] = sent.key
            note = pace(done / (time.monotonic() - started), len(found.images) - done)
            bars.update(bar, completed=done, note=note)
    summary = ", ".join(f"{number:,} {action}" for action, number in actions.items() if number)
    details = {**actions, "skipped": found.others, "renamed": renamed}
    report(details, f"s3://{app.images.name}: {summary}.", as_json=as_json)
    raise typer.Exit(1 if actions["failed"] else 0)


def scan(
    location: Annotated[
        str, typer.Argument(metavar="[s3://BUCKET/PREFIX]", help="By default, the whole bucket.")
    ] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what it would read, and what that takes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Queue the images that the bucket already holds. Finished ones are not processed again."""
    from pixmill.ingest import intake

    app = open_app()
    prefix = intake.key_or_prefix(location, app.settings.image_bucket)
    if prefix == location != "" and Path(location).exists() and not next(app.images.pages(prefix)):
        raise PixmillError(f"`scan` reads the bucket. For '{location}', use `pixmill upload`.")
    if dry_run:
        _dry_run(app, prefix, as_json=as_json)
    else:
        total = _last(intake.scan(app.images, app.ledger, app.configure, prefix), intake.Scanned())
        line = f"Listed {count(total.objects, 'object')}: {total.admitted:,} new or changed."
        report(asdict(total), line, as_json=as_json)


def _dry_run(app: "App", prefix: str, *, as_json: bool) -> None:
    from pixmill.ingest import intake
    from pixmill.ingest.forecast import forecast
    from pixmill.status import read_status

    config = app.stored_config()
    totals = intake.estimate_scan(app.images, app.ledger, config.intake, prefix)
    size = _last(totals, intake.ScanEstimate())
    sample = next(filter(None, intake.covered_pages(app.images, config.intake, prefix)), [])
    measured = {stage: status.rate for stage, status in read_status(app).stages.items()}
    rates = {stage: measured.get(stage) for stage in config.models.stages}
    cost = forecast(size, rates, [version.key for version in sample])
    others = f", and the start of {count(size.others, 'other object')}" if size.others else ""
    report(
        asdict(size) | asdict(cost),
        f"A scan would read {count(size.images, 'image')} ({decimal(size.bytes)}){others}.",
        f"S3 requests: about {cost.requests.get:,} GET, {cost.requests.put:,} PUT "
        f"and {cost.requests.list:,} LIST.",
        _memory_line(cost.redis_bytes, *app.redis_memory()),
        _time_line(cost.hours, rates, is_paused=config.intake.paused),
        as_json=as_json,
    )


def _memory_line(needed: int, used: int, most: int | None) -> str:
    line = f"Redis memory: about {decimal(needed)} more."
    if most and used + needed > most:
        return f"{line} It has only {decimal(max(0, most - used))} left, so give it more first."
    return line


def _time_line(hours: float | None, rates: dict[Stage, float | None], *, is_paused: bool) -> str:
    if hours == 0:
        return "Time: next to none."
    if hours is not None:
        return f"Time: about {duration(hours * 3600)}, at the rate of the workers that run now."
    if is_paused:
        return "Time: not known while the fleet is paused."
    unknown = " or ".join(stage for stage, rate in rates.items() if not rate)
    return (
        f"Time: not known yet, as no running worker has measured its rate for {unknown}. "
        "Start the workers, scan a small prefix, and ask again."
    )


def _last(running_totals: Iterator[Totals], total: Totals) -> Totals:
    with progress() as bars:
        bar, started = bars.add_task("Listing", total=None, note=""), time.monotonic()
        for total in running_totals:
            note = pace(total.objects / (time.monotonic() - started), 0)
            bars.update(bar, completed=total.objects, note=note)
    return total


def connect(
    arn: Annotated[
        str | None,
        typer.Argument(
            help="MinIO's Redis target, or an SQS queue. By default, PIXMILL_SQS_URL's."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send the image bucket's events to Pixmill. Its other notification rules stay."""
    from pixmill.dispatcher.inboxes import SqsInbox

    app = open_app()
    if not arn and app.settings.sqs_url:
        arn = SqsInbox(app.settings.sqs_url).arn()
    if not arn:
        raise PixmillError("Give the ARN of MinIO's Redis target, or set PIXMILL_SQS_URL.")
    app.configure()
    added = app.images.send_events_to(arn)
    if any(one.target == arn and one.lacks_expirations for one in app.images.event_rules()):
        remark(
            "Another rule has the events of lifecycle deletions, and S3 sends each to one place. "
            "Those deletions wait for a listing, unless the events go through EventBridge."
        )
    line = f"s3://{app.images.name} {'now' if added else 'already'} sends its events to {arn}."
    report({"arn": arn, "added": added}, line, as_json=as_json)


def retry(
    keys: Keys = None,
    prefix: Annotated[str, typer.Option(help="Only keys that start with this.")] = "",
    code: Annotated[str | None, typer.Option(help="Only failures with this code.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try failed images again: all of them, or those that you choose."""
    from pixmill.ingest import intake

    app = open_app()
    keys = [intake.key_or_prefix(key, app.settings.image_bucket) for key in keys or []]
    number = intake.retry(
        app.ledger,
        keys=keys,
        prefix=intake.key_or_prefix(prefix, app.settings.image_bucket),
        code=code,
    )
    report({"queued": number}, f"Retrying {count(number, 'image')}.", as_json=as_json)


def reprocess(
    keys: Keys = None,
    prefix: Annotated[str | None, typer.Option(help="Every key that starts with this.")] = None,
    stage: Annotated[
        Stage | None, typer.Option(help="Only this stage. By itself, for every image.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every image.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the models again. Records keep their results until the new ones are written."""
    from pixmill.ingest import intake

    if everything and (keys or prefix):
        raise PixmillError("--all means every image. Leave it out, or the keys and --prefix.")
    if not keys and prefix is None:
        if not (stage or everything):
            raise PixmillError("Say what to reprocess: keys, --prefix, --stage or --all.")
        prefix = ""
    app = open_app()
    number = intake.reprocess(
        app.ledger,
        app.configure,
        keys=[intake.key_or_prefix(key, app.settings.image_bucket) for key in keys or []],
        prefix=prefix and intake.key_or_prefix(prefix, app.settings.image_bucket),
        stage=stage,
    )
    report({"queued": number}, f"Reprocessing {count(number, 'image')}.", as_json=as_json)
