"""The results of searching or browsing."""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from pixmill.errors import BadRequest
from pixmill.results.records import Record

MAX_HITS = 1000
MAX_QUERY_LENGTH = 1000


class Hit(BaseModel):
    key: str
    # The cosine between the query and the image. None where there is no query.
    score: float | None
    # Too far from the query to count as a match.
    weak: bool
    caption: str | None
    tags: list[str]
    width: int | None
    height: int | None
    taken_at: str | None
    etag: str

    @classmethod
    def of(cls, record: Record, *, score: float | None = None, weak: bool = False) -> Self:
        image = record.image
        return cls(
            key=record.source.key,
            score=score,
            weak=weak,
            caption=record.caption.text if record.caption else None,
            tags=[tag.label for tag in record.tags.items] if record.tags else [],
            width=image.width if image else None,
            height=image.height if image else None,
            taken_at=image.taken_at if image else None,
            etag=record.source.etag,
        )


class Page(BaseModel):
    hits: list[Hit] = []
    # Whether a further page has hits.
    more: bool = False
    # Whether weak matches were left out.
    has_weak: bool = False
    # How many images pass the filters. None for a search, where every image has a rank.
    total: int | None = None
    # The model whose vectors were compared.
    model: str | None = None


@dataclass(frozen=True, kw_only=True)
class Paging:
    limit: int = 20
    offset: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_HITS:
            raise BadRequest(f"A page has from 1 to {MAX_HITS:,} images.")
        if not 0 <= self.offset < 2**31:
            raise BadRequest("The offset must be from 0 to two billion.")


def check_query(text: str) -> None:
    if not text.strip() or len(text) > MAX_QUERY_LENGTH:
        raise BadRequest(f"A query has from 1 to {MAX_QUERY_LENGTH:,} characters.")
