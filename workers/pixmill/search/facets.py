"""What a set of results holds: its tags, its folders, and the undated images left out of it."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pixmill.index import reading
from pixmill.index.filters import Filters, folded, quoted
from pixmill.index.rows import DECODED
from pixmill.index.store import Table
from pixmill.search.hits import Hit

MAX_NAMES = 1000


class Count(BaseModel):
    name: str
    count: int


class Facets(BaseModel):
    # The most common first, spelled as the filter spells them.
    tags: list[Count] = []
    # Those directly inside the prefix's folder, by name. Each name is a whole prefix.
    folders: list[Count] = []
    # Whether there are more folders than those.
    more_folders: bool = False
    # How many images are left out only because they have no date taken.
    undated: int = 0
    # Whether only a search's best matches were counted, so that the counts are lower bounds.
    partial: bool = False


def of_table(table: Table, filters: Filters) -> Facets:
    """Of every image that passes the filters."""
    rows = table.search().where(filters.sql(DECODED)).select(["key", "tags"]).to_arrow()
    facets = _counted(rows["key"], pc.list_flatten(rows["tags"]), filters.prefix)
    if (undated := without_dates(filters)) != filters:
        facets.undated = table.count_rows(undated.sql(DECODED, "taken_at IS NULL"))
    return facets


def of_hits(hits: Sequence[Hit], prefix: str) -> Facets:
    keys = pa.array([hit.key for hit in hits], pa.string())
    tags = pa.array([tag for hit in hits for tag in set(map(folded, hit.tags))], pa.string())
    return _counted(keys, tags, prefix)


def without_dates(filters: Filters) -> Filters:
    return replace(filters, since="", until="")


def position(table: Table, filters: Filters, key: str) -> int | None:
    """The image's offset among the newest uploads, if it passes the filters."""
    query = table.search().where(f"key = {quoted(key)}").select(["key"]).with_row_id(True)
    is_it = pc.is_in(reading.newest_first(table, filters), query.to_arrow()["_rowid"])
    offset: int = pc.index(is_it, True).as_py()
    return offset if offset >= 0 else None


def _counted(keys: pa.Array, tags: pa.Array, prefix: str) -> Facets:
    depth = prefix.count("/") + 1
    found = pc.extract_regex(keys, f"^(?P<folder>{'[^/]*/' * depth})").drop_null()
    folders = reading.most_common(pc.struct_field(found, "folder")).sort_by("name")
    return Facets(
        tags=reading.most_common(tags).slice(0, MAX_NAMES).to_pylist(),
        folders=folders.slice(0, MAX_NAMES).to_pylist(),
        more_folders=len(folders) > MAX_NAMES,
    )
