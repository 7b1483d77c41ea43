"""Which images match a query, and in what order.

First come those with the query in their file name, which a person chose. Then those that have it
as a tag or are close enough to it, and last the weak matches. Each group is ordered by cosine.
Every image is judged by itself, so a filter only takes images away.
"""

from dataclasses import dataclass
from enum import IntEnum

from pixmill.index import reading, words
from pixmill.index.migration import is_outdated
from pixmill.index.store import Table
from pixmill_models.pixels import Vectors


class Group(IntEnum):
    NAMED = 0
    MATCH = 1
    WEAK = 2


@dataclass(frozen=True, kw_only=True)
class Ranked:
    group: Group
    score: float
    row_id: int


def rank(
    table: Table,
    model: str,
    vector: Vectors,
    *,
    threshold: float,
    text: str | None,
    where: str | None,
    count: int,
) -> list[Ranked]:
    """The first `count` images. `text` is the query's, if it is not an image."""

    def nearest(*conditions: str) -> dict[int, float]:
        clause = " AND ".join(filter(None, [where, *conditions]))
        return reading.nearest(table, model, vector, where=clause, limit=count)

    closest, named, tagged = nearest(), {}, {}
    if text is not None and not is_outdated(table):
        named, tagged = nearest(words.has_text(text)), nearest(words.has_label(text))
        # A blank image is close to all sorts of words. Ask first, as a NOT reads the whole column.
        if closest.keys() & nearest(words.IS_BLANK).keys():
            closest = nearest(f"NOT {words.IS_BLANK}")

    def group(row_id: int, score: float) -> Group:
        if row_id in named:
            return Group.NAMED
        return Group.MATCH if row_id in tagged or score >= threshold else Group.WEAK

    found = [
        Ranked(group=group(row_id, score), score=score, row_id=row_id)
        for row_id, score in (closest | tagged | named).items()
    ]
    return sorted(found, key=lambda one: (one.group, -one.score, one.row_id))[:count]
