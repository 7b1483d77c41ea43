"""What `pixmill run` shows while it waits, and at the end."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from pixmill.app import App
from pixmill.cli.images import report_upload
from pixmill.cli.output import count, duration, pace, print_error, progress, remark, say, say_json
from pixmill.errors import PixmillError
from pixmill.ingest.files import LocalFile
from pixmill.ingest.upload import upload
from pixmill.ingest.watch import StageTracker
from pixmill.results.records import Record, Records
from pixmill.stages import Stage
from pixmill.status import read_status

TITLES = {Stage.ANALYZE: "Tags", Stage.CAPTION: "Captions"}
POLL_SECONDS = 0.25


def follow(
    app: App, files: Sequence[LocalFile], stages: Sequence[Stage], *, quietly: bool
) -> tuple[list[str], int]:
    """Upload, and show results as they arrive. Returns the keys, and how many were not sent."""
    tracker = StageTracker(app.ledger, stages)
    keys: dict[str, None] = {}
    unsent, left, has_estimated, is_paused = 0, len(files), False, False
    uploads = upload(app.images, app.ledger, app.configure(), files)
    with progress() as bars, closing(uploads):
        upload_bar, started = bars.add_task("Upload", total=left, note=""), time.monotonic()
        stage_bars = {stage: bars.add_task(TITLES[stage], total=left, note="") for stage in stages}
        while left or tracker.left(stages[-1]):
            next_poll = time.monotonic() + POLL_SECONDS
            while left and time.monotonic() < next_poll:
                report_upload(sent := next(uploads))
                left -= 1
                unsent += sent.action == "failed"
                if sent.action != "failed":
                    keys[sent.key] = None
                    tracker.add(sent.key)
                speed = (len(files) - left) / (time.monotonic() - started)
                bars.update(upload_bar, advance=1, note=pace(speed, left))
            time.sleep(max(0, next_poll - time.monotonic()))

            for key, stage in tracker.advance():
                if not quietly:
                    say(*_lines(key, app.records.read(key).record, stage))
            status = read_status(app)
            for error in status.worker_errors:
                raise PixmillError(error)
            if status.paused and not is_paused:
                remark("Paused. Run `pixmill resume` to continue.")
            is_paused = status.paused
            for stage, bar in stage_bars.items():
                rate = status.stages[stage].rate if stage in status.stages else None
                to_do = left + tracker.left(stage)
                bars.update(bar, completed=len(files) - to_do, note=pace(rate, to_do))
                if stage is Stage.CAPTION and rate and to_do and not has_estimated:
                    has_estimated = True
                    remark(f"{count(to_do, 'caption')} will take about {duration(to_do / rate)}.")
    return list(keys), unsent


def _lines(key: str, record: Record | None, stage: Stage) -> Iterator[str]:
    if record is None:
        return
    if record.error and record.failed_in(stage):
        yield f"{key}  failed ({record.error.code}): {record.error.message}"
    elif stage is Stage.ANALYZE and record.tags:
        yield f"{key}  tags: {', '.join(tag.label for tag in record.tags.items) or '(none)'}"
    elif stage is Stage.CAPTION and record.caption:
        yield f"{key}  caption: {record.caption.text}"


def present(
    records: Records,
    keys: Sequence[str],
    stages: Sequence[Stage],
    *,
    out: Path | None,
    as_json: bool,
) -> int:
    """Write the records to `out` or as JSON, and summarise. Returns how many images failed."""
    failed = 0
    printed = []
    with ExitStack() as opened:
        lines = out and opened.enter_context(out.open("w", encoding="utf-8"))
        for key, record in _records(records, keys):
            if record is None or _is_unfinished(record, stages):
                print_error(f"{key} was not finished: it was cancelled, deleted or left out.")
            failed += (
                record is None
                or _is_unfinished(record, stages)
                or any(map(record.failed_in, stages))
            )
            if record and lines:
                print(json.dumps(record.as_json()), file=lines)
            if record and as_json:
                printed.append(record.as_json())
    if as_json:
        say_json(printed)
    where = f" The records are in {out}." if out else ""
    remark(f"{count(len(keys) - failed, 'image')} done, {failed:,} failed.{where}")
    return failed


def _is_unfinished(record: Record, stages: Sequence[Stage]) -> bool:
    last = record.caption if Stage.CAPTION in stages else record.tags
    return not last and not record.error


def _records(records: Records, keys: Sequence[str]) -> Iterator[tuple[str, Record | None]]:
    with ThreadPoolExecutor(8) as threads:
        for start in range(0, len(keys), 256):
            page = keys[start : start + 256]
            for key, stored in zip(page, threads.map(records.read, page), strict=True):
                yield key, stored.record
