"""The FastAPI dependencies and parameter types that the routes share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from pixmill.app import App
from pixmill.index.filters import Filters
from pixmill.search.hits import MAX_HITS
from pixmill.search.searcher import Searcher
from pixmill.storage.keys import MAX_KEY_BYTES


async def _app(request: Request) -> App:
    app: App = request.app.state.app
    return app


TheApp = Annotated[App, Depends(_app)]


async def _searcher(request: Request) -> Searcher:
    searcher: Searcher = request.app.state.searcher
    return searcher


def _filters(
    app: TheApp,
    tag: Annotated[list[str] | None, Query(description="An image must have them all.")] = None,
    prefix: Annotated[str, Query(description="Only keys that start with this.")] = "",
    since: Annotated[str, Query(description="Taken on or after this date, as in 2014-07.")] = "",
    until: Annotated[str, Query(description="Taken on or before this date.")] = "",
) -> Filters:
    return Filters.parse(tags=tag or [], prefix=prefix, since=since, until=until).within(app)


TheSearcher = Annotated[Searcher, Depends(_searcher)]
Filtered = Annotated[Filters, Depends(_filters)]
Key = Annotated[str, Query(min_length=1, max_length=MAX_KEY_BYTES, description="An image's key.")]
Limit = Annotated[int, Query(ge=1, le=MAX_HITS)]
Offset = Annotated[int, Query(ge=0)]
