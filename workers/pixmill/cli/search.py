"""The search command."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pixmill.cli.connection import limit_blas_threads, open_app
from pixmill.cli.filters import Since, Tags, Until, parse_filters
from pixmill.cli.output import AsJson, remark, report
from pixmill.cli.reports import Prefix
from pixmill.errors import PixmillError

if TYPE_CHECKING:
    from pixmill.app import App
    from pixmill.index.filters import Filters
    from pixmill.results.records import Records
    from pixmill.search.hits import Hit, Page, Paging
    from pixmill.search.searcher import Searcher
    from pixmill.status import IndexStatus


def search(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]", help="What it shows, a tag or a file name."),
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
    from pixmill.search.hits import Paging, check_query
    from pixmill.status import read_index_status

    if words and like is not None:
        raise PixmillError("Search by words or with --like, not both.")
    text = " ".join(words) if words else None
    if text is not None:
        check_query(text)
    elif like is None and not (tags or prefix or since or until):
        raise PixmillError("Say what to look for: words, --like, or a filter such as --tag.")
    paging, app = Paging(limit=limit, offset=offset), open_app(ledger_only=True)
    filters = parse_filters(app, tags, prefix, since, until)
    key = None if like is None else key_or_prefix(like, app.settings.image_bucket)
    if like is not None and _means_file(app.records, like, key or ""):
        page = _page_like_file(app, filters, paging, Path(like), weak=weak)
    else:
        page = _page(app, filters, paging, text=text, key=key, weak=weak)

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


def _page(
    app: "App",
    filters: "Filters",
    paging: "Paging",
    *,
    text: str | None,
    key: str | None,
    weak: bool,
) -> "Page":
    """From the web server if there is one. Whatever it cannot do is tried here, and explained."""
    from pixmill.storage.keys import as_key

    query = {"q": as_key(text or ""), "like": key or "", "weak": weak}
    if page := _from_server(app, filters, paging, "images", **query):
        return page
    if text is not None:
        return _searcher(app).by_text(text, filters, paging, weak=weak)
    if key is not None:
        return _searcher(app).by_key(key, filters, paging, weak=weak)
    return _searcher(app).browse(filters, paging)


def _page_like_file(
    app: "App", filters: "Filters", paging: "Paging", path: Path, *, weak: bool
) -> "Page":
    from pixmill.results.vectors import encode_vector
    from pixmill.search.query_file import file_vector
    from pixmill_models.runtime.names import Role

    models = app.config().models
    # Only the index knows whether a trained embedder has taken over.
    if Role.EMBEDDER in models.chosen:
        return _searcher(app).by_file(path, filters, paging, weak=weak)
    model = models.search_backbone.name
    vector = file_vector(app, path, model, models)
    query = {"model": model, "vector": encode_vector(vector), "weak": weak}
    page = _from_server(app, filters, paging, "nearest", **query)
    return page or _searcher(app).by_image_vector(model, vector, filters, paging, weak=weak)


def _from_server(
    app: "App", filters: "Filters", paging: "Paging", route: str, **query: object
) -> "Page | None":
    from pixmill.search.remote import ask_server

    url = os.environ.get("PIXMILL_WEB_URL")
    return ask_server(url, app.namespace, filters, paging, route, **query) if url else None


def _searcher(app: "App") -> "Searcher":
    from pixmill.search.searcher import Searcher

    app.check()
    return Searcher(app)


def _means_file(records: "Records", like: str, key: str) -> bool:
    """If `like` names both a file and a key, it means the key only if both hold the same bytes."""
    from pixmill.storage import Missing

    try:
        record = records.existing(key)
    except Missing:
        record = None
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
