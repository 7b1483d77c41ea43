"""Commands that query the index."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from pixmill.cli.connection import limit_blas_threads, open_app
from pixmill.cli.output import AsJson, count, progress, remark, report, require_writable
from pixmill.cli.reports import Prefix
from pixmill.errors import PixmillError

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.index.filters import Filters
    from pixmill.results.records import Records
    from pixmill.search.hits import Hit
    from pixmill.status import IndexStatus

Tags = Annotated[
    list[str] | None, typer.Option("--tag", help="Only images with this tag. May be repeated.")
]
Since = Annotated[
    str, typer.Option(metavar="DATE", help="Only images taken on or after this, as in 2014-07.")
]
Until = Annotated[str, typer.Option(metavar="DATE", help="Only images taken on or before this.")]


class Format(StrEnum):
    PARQUET = "parquet"
    JSONL = "jsonl"
    CSV = "csv"


SUFFIXES = {f".{one}": one for one in Format} | {".ndjson": Format.JSONL, ".pq": Format.PARQUET}
STARTS = {Format.PARQUET: b"PAR1", Format.JSONL: b'{"key"', Format.CSV: b"key,etag,"}


def search(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="What the picture shows.")
    ] = None,
    like: Annotated[
        str | None, typer.Option(metavar="KEY_OR_FILE", help="Find images like this one.")
    ] = None,
    tags: Tags = None,
    prefix: Prefix = "",
    since: Since = "",
    until: Until = "",
    limit: Annotated[int, typer.Option("--limit", "-n", help="Images on a page.")] = 20,
    offset: Annotated[int, typer.Option(help="Skip this many images first.")] = 0,
    weak: Annotated[bool, typer.Option("--weak", help="Show weak matches too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find images by words or by another image. With filters alone, list the newest first."""
    limit_blas_threads()
    from pixmill.ingest.intake import key_or_prefix
    from pixmill.search.hits import Paging
    from pixmill.status import read_index_status

    if words and like is not None:
        raise PixmillError("Search by words or with --like, not both.")
    if not words and like is None and not (tags or prefix or since or until):
        raise PixmillError("Say what to look for: words, --like, or a filter such as --tag.")
    paging, app = Paging(limit=limit, offset=offset), open_app()
    filters = _filters(app.settings.image_bucket, tags, prefix, since, until)

    from pixmill.search.searcher import Searcher

    searcher = Searcher(app)
    if words:
        page = searcher.by_text(" ".join(words), filters, paging, weak=weak)
    elif like is None:
        page = searcher.browse(filters, paging)
    elif _means_file(app.records, like, key := key_or_prefix(like, app.settings.image_bucket)):
        page = searcher.by_file(Path(like), filters, paging, weak=weak)
    else:
        page = searcher.by_key(key, filters, paging, weak=weak)

    report([hit.model_dump() for hit in page.hits], *map(_line, page.hits), as_json=as_json)
    if page.more:
        remark(f"--offset {offset + limit} shows more.")
    elif page.has_weak:
        summary = "The rest are weak matches." if page.hits or offset else "No good match."
        remark(f"{summary} --weak shows the closest images anyway.")
    elif not page.hits:
        remark("No more images." if offset else "No image matches.")
    if lag := _lag_warning(read_index_status(app.ledger, app.workers, app.index_queue)):
        remark(lag)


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
    filters = _filters(app.settings.image_bucket, tags, prefix, since, until)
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
    filters = _filters(app.settings.image_bucket, tags, prefix, since, until)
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


def _filters(
    image_bucket: str | None, tags: list[str] | None, prefix: str, since: str, until: str
) -> "Filters":
    from pixmill.index.filters import Filters
    from pixmill.ingest.intake import key_or_prefix

    prefix = key_or_prefix(prefix, image_bucket)
    return Filters.parse(tags=tags or [], prefix=prefix, since=since, until=until)


def _means_file(records: "Records", like: str, key: str) -> bool:
    """If `like` names both a file and a key, it means the key only if both hold the same bytes."""
    record = records.read(key).record
    is_file = os.path.isfile(like)  # noqa: PTH113 - Path's raises for a long key
    if not record and not is_file:
        raise PixmillError(f"'{like}' is neither a file nor the key of an image with a record.")
    if not record or not is_file:
        return is_file
    with Path(like).open("rb") as file:
        return record.source.sha256 != hashlib.file_digest(file, "sha256").hexdigest()


def _line(hit: "Hit") -> str:
    score = "" if hit.score is None else f"{hit.score:.3f}{' weak' if hit.weak else ''}  "
    return f"{score}{hit.key}  {hit.caption or ', '.join(hit.tags[:5])}".rstrip()


def _lag_warning(index: "IndexStatus") -> str | None:
    if not index.processes and (index.waiting or not index.compared):
        return "The index is behind, and no worker serves its queue. `pixmill reindex` updates it."
    if not index.compared or index.lag > 30:
        return "The index is catching up, so images may be missing. `pixmill status --wait` waits."
    return None


def _update_index(app: "App") -> None:
    """Bring the index up to date, for a command whose answer must be complete."""
    from pixmill.index.rebuilding import catch_up

    with progress() as bars:
        bars.add_task("Bringing the index up to date", total=None, note="")
        catch_up(app)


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
