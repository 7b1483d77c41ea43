"""Routes about the results of `GET /api/images` as a whole. They take its parameters."""

from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from pixmill.index.filters import Filters
from pixmill.search import facets
from pixmill.search.hits import MAX_HITS, Page
from pixmill.search.searcher import Searcher
from pixmill.web import search
from pixmill.web.parts import Filtered, Key, TheSearcher

router = APIRouter(tags=["search"])


class Wanted(BaseModel):
    q: str = ""
    like: str = ""
    weak: bool = False

    @property
    def is_search(self) -> bool:
        return bool(self.q.strip() or self.like)

    def best(self, searcher: Searcher, filters: Filters) -> Page:
        return search.images(searcher, filters, **dict(self), limit=MAX_HITS)


class Position(BaseModel):
    # None if the image is not among the results, or a search's best 1,000.
    offset: int | None


@router.get("/facets")
def count(
    searcher: TheSearcher, filters: Filtered, wanted: Annotated[Wanted, Depends()]
) -> facets.Facets:
    """The results' tags and folders, with counts. Of a search, the best 1,000 are counted."""
    if not wanted.is_search:
        with searcher.index.searching() as table:
            return facets.Facets() if table is None else facets.of_table(table, filters)
    page = wanted.best(searcher, filters)
    found = facets.of_hits(page.hits, filters.prefix)
    found.partial = page.more
    if (undated := facets.without_dates(filters)) != filters:
        page = wanted.best(searcher, undated)
        found.undated = sum(hit.taken_at is None for hit in page.hits)
        found.partial |= page.more
    return found


@router.get("/position")
def position(
    searcher: TheSearcher, filters: Filtered, wanted: Annotated[Wanted, Depends()], key: Key
) -> Position:
    """The offset at which the results have an image."""
    if wanted.is_search:
        keys = [hit.key for hit in wanted.best(searcher, filters).hits]
        return Position(offset=keys.index(key) if key in keys else None)
    with searcher.index.searching() as table:
        return Position(offset=None if table is None else facets.position(table, filters, key))
