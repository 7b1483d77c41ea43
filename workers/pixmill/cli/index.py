"""Commands that go through the whole index: duplicates, export and reindex."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from pixmill.cli.connection import open_app
from pixmill.cli.filters import Since, Tags, Until, parse_filters
from pixmill.cli.output import AsJson, count, progress, remark, report, require_writable
from pixmill.cli.reports import Prefix
from pixmill.errors import PixmillError
from pixmill.stages import Stage

if TYPE_CHECKING:
    from pixmill.app import App


class Format(StrEnum):
    PARQUET = "parquet"
    JSONL = "jsonl"
    CSV = "csv"


SUFFIXES = {f".{one}": one for one in Format} | {".ndjson": Format.JSONL, ".pq": Format.PARQUET}
# An export that lacks images replaces an earlier one only if it has this share of its bytes.
LEAST_SHARE = 0.8
STARTS = {Format.PARQUET: b"PAR1", Format.JSONL: b'{"key"', Format.CSV: b"key,etag,"}


def duplicates(
    tags: Tags = None,
    prefix: Prefix = "",
    since: Since = "",
    until: Until = "",
    as_json: AsJson = False,
) -> None:
    """Group exact copies, and resized or recompressed ones. Nothing is deleted."""
    from pixmill.index.store import Index
    from pixmill.search.duplicates import count_without_fingerprint, find_duplicates

    app = open_app()
    filters = parse_filters(app, tags, prefix, since, until)
    _update_index(app)
    groups, lines = find_duplicates(Index(app), app.index_queue, filters), []
    for group in groups:
        lines.append(f"{len(group.images)} {'identical files' if group.exact else 'copies'}")
        lines += [
            f"  {one.key}  {one.width} x {one.height}, {decimal(one.bytes)}" for one in group.images
        ]
    report([group.model_dump() for group in groups], *lines, as_json=as_json)
    spare = decimal(sum(group.spare_bytes for group in groups))
    summary = f"{count(len(groups), 'group')}. All but the first of each take {spare}."
    remark(summary if groups else "No duplicates.")
    if lacking := count_without_fingerprint(Index(app), filters):
        remark(
            f"Only exact copies are found for the {count(lacking, 'image')} with no fingerprint. "
            "`pixmill reprocess --stage analyze` gives them one."
        )


def export(
    out: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="A .parquet, .jsonl or .csv file. By default, standard output."
        ),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default, as FILE is named.")
    ] = None,
    vectors: Annotated[
        bool | None, typer.Option("--vectors/--no-vectors", help="By default, on except in CSV.")
    ] = None,
    tags: Tags = None,
    prefix: Prefix = "",
    since: Since = "",
    until: Until = "",
    as_json: AsJson = False,
) -> None:
    """Write a row for each image, with its tags, caption and vector."""
    from pixmill.index.store import Index
    from pixmill.search.export import export as write

    out = None if out == Path("-") else out
    named = SUFFIXES.get(out.suffix.lower()) if out else None
    if out and not (format or named):
        raise PixmillError(f"Name '{out}' .parquet, .jsonl or .csv, or give --format.")
    if format and named and format is not named:
        raise PixmillError(f"'{out}' is named like {named}, and --format says {format}.")
    format = format or named or Format.JSONL
    if out:
        require_writable(out, option="export", holding="an export", start=STARTS[format])
    elif as_json or (format is Format.PARQUET and sys.stdout.isatty()):
        raise PixmillError("Name a file to write the rows to.")
    app = open_app()
    filters = parse_filters(app, tags, prefix, since, until)
    unfinished = _unfinished(app)
    _update_index(app)
    has_vectors = format is not Format.CSV if vectors is None else vectors
    with _writing(out) as file, progress() as bars:
        bar = bars.add_task("Exporting", total=None, note="")
        rows = write(
            Index(app),
            app.index_queue,
            file,
            format,
            filters,
            vectors_of=app.stored_config().models if has_vectors else None,
            progress=lambda done: bars.update(bar, completed=done),
        )
        if unfinished and out and out.is_file() and file.tell() < LEAST_SHARE * out.stat().st_size:
            raise PixmillError(
                f"'{out}' is left as it is: the new export is much smaller, with {unfinished}. "
                "See `pixmill status`, or name another file."
            )
    if unfinished:
        remark(f"Images may be lacking, with {unfinished}. See `pixmill status`.")
    if out:
        line = f"Wrote {count(rows, 'image')} to {out}."
        report({"file": str(out), "format": format, "images": rows}, line, as_json=as_json)


def reindex(as_json: AsJson = False) -> None:
    """Build the search index again from the records. No model runs, and searches keep working."""
    from pixmill.index.rebuilding import rebuild

    app = open_app()
    with progress() as bars:
        bar = bars.add_task("Reading records", total=None, note="")
        rows = rebuild(app, lambda done: bars.update(bar, completed=done))
    report({"images": rows}, f"Indexed {count(rows, 'image')}.", as_json=as_json)


def _update_index(app: "App") -> None:
    """Bring the index up to date, for a command whose answer must be complete."""
    from pixmill.index.completeness import require_complete

    with progress() as bars:
        bars.add_task("Bringing the index up to date", total=None, note="")
        require_complete(app)


def _unfinished(app: "App") -> str | None:
    """Why the index may lack images, though it has every record."""
    if pending := app.ledger.pending(Stage.ANALYZE):
        return f"{count(pending, 'image')} still pending"
    if missing := app.ledger.missing():
        return f"{count(missing, 'image')} missing from the bucket"
    return None if app.ledger.last_listing()[0] else "a listing of the buckets still to end"


@contextmanager
def _writing(out: Path | None) -> Iterator[IO[bytes]]:
    """Write to a temporary file, so that an earlier export stays until the new one is complete."""
    if out is None:
        yield sys.stdout.buffer
    elif out.exists() and not out.is_file():
        with out.open("wb") as pipe:
            yield pipe
    else:
        real = out.resolve()
        draft = real.with_name(f".pixmill-export-{os.getpid()}")
        try:
            with draft.open("xb") as file:
                if real.exists():
                    draft.chmod(real.stat().st_mode)
                yield file
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
