"""Routes that query the index."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel

from pixmill.errors import BadRequest
from pixmill.results.vectors import decode_vector
from pixmill.search.duplicates import Group
from pixmill.search.hits import Page, Paging
from pixmill.search.remote import COLLECTION_HEADER, collection_id
from pixmill.web.parts import Filtered, Limit, Offset, TheApp, TheSearcher
from pixmill_models.pixels import unit

router = APIRouter(tags=["search"])


class TagCount(BaseModel):
    tag: str
    count: int


class Duplicates(BaseModel):
    groups: list[Group]
    # Across all pages.
    total: int
    spare_bytes: int
    # Whether the index has changed since they were found. Asking again later gives the new ones.
    stale: bool


async def _name_collection(app: TheApp, response: Response) -> None:
    response.headers[COLLECTION_HEADER] = collection_id(app.namespace)


@router.get("/images", dependencies=[Depends(_name_collection)])
def images(
    searcher: TheSearcher,
    filters: Filtered,
    q: Annotated[str, Query(description="What it shows, a tag or part of a file name.")] = "",
    like: Annotated[str, Query(description="The key of an image to find others like.")] = "",
    weak: Annotated[bool, Query(description="Give weak matches too.")] = False,
    limit: Limit = 20,
    offset: Offset = 0,
) -> Page:
    """Search by words or by an image, best first. With neither, list the newest uploads first."""
    paging = Paging(limit=limit, offset=offset)
    if q.strip() and like:
        raise BadRequest("Give q or like, not both.")
    if q.strip():
        return searcher.by_text(q, filters, paging, weak=weak)
    return (
        searcher.by_key(like, filters, paging, weak=weak)
        if like
        else searcher.browse(filters, paging)
    )


@router.get("/nearest", dependencies=[Depends(_name_collection)], include_in_schema=False)
def nearest(
    searcher: TheSearcher,
    filters: Filtered,
    model: str,
    vector: str,
    weak: bool = False,
    limit: Limit = 20,
    offset: Offset = 0,
) -> Page:
    """For `pixmill search --like FILE`, which computes the file's vector itself."""
    try:
        (query,) = unit(decode_vector(vector)[None])
    except ValueError as error:
        raise BadRequest("A vector is base64 of finite float16 numbers.") from error
    paging = Paging(limit=limit, offset=offset)
    return searcher.by_image_vector(model, query, filters, paging, weak=weak)


@router.get("/tags")
def tags(
    searcher: TheSearcher, filters: Filtered, limit: Annotated[int, Query(ge=1)] = 100
) -> list[TagCount]:
    """The most common tags among the images that pass the filters."""
    return [TagCount(tag=tag, count=count) for tag, count in searcher.tags(filters)[:limit]]


@router.get("/duplicates")
def duplicates(
    request: Request, filters: Filtered, limit: Limit = 20, offset: Offset = 0
) -> Duplicates:
    """Groups of copies, those that waste the most first."""
    groups, stale = request.app.state.duplicates.groups(filters)
    spare = sum(group.spare_bytes for group in groups)
    return Duplicates(
        groups=groups[offset : offset + limit], total=len(groups), spare_bytes=spare, stale=stale
    )
