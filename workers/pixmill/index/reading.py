"""Queries on the index's table."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pixmill.index.filters import Filters
from pixmill.index.rows import DECODED, vector_column
from pixmill.index.store import Table, translating
from pixmill.results.records import Record
from pixmill_models.pixels import Vectors

SCAN_ROWS = 1000


def nearest(
    table: Table, model: str, vector: Vectors, *, where: str | None, limit: int
) -> dict[int, float]:
    """The cosines of the closest rows, by `_rowid`."""
    column = vector_column(model)
    if column not in table.schema.names:
        return {}
    query = table.search(vector, vector_column_name=column).distance_type("dot")
    query = query.approx_mode("accurate").select(["_distance"]).with_row_id(True)
    rows = (query.where(where) if where else query).limit(limit).to_arrow().to_pylist()
    return {row["_rowid"]: min(1, 1 - row["_distance"]) for row in rows}


def newest_first(table: Table, filters: Filters) -> pa.Array:
    """The `_rowid`s of the images, the latest upload first."""
    query = table.search().where(filters.sql(DECODED)).select(["modified", "key"])
    rows = query.with_row_id(True).to_arrow()
    order = pc.sort_indices(rows, [("modified", "descending"), ("key", "ascending")])
    return rows["_rowid"].take(order)


def records_of(table: Table, ids: list[int]) -> list[Record]:
    return [_record(row) for row in take(table, ids, "record").to_pylist()]


def tag_counts(table: Table, filters: Filters) -> list[tuple[str, int]]:
    """Each tag with its number of images, the most common first."""
    tags = table.search().where(filters.sql(DECODED)).select(["tags"]).to_arrow()["tags"]
    return [(one["name"], one["count"]) for one in most_common(pc.list_flatten(tags)).to_pylist()]


def most_common(names: pa.Array) -> pa.Table:
    """Each `name` with its `count`. Equal counts are in order of name."""
    counts = pa.table(pc.value_counts(names).flatten(), names=["name", "count"])
    return counts.sort_by([("count", "descending"), ("name", "ascending")])


def take(table: Table, ids: list[int], column: str) -> pa.Table:
    """One column of the rows with these `_rowid`s, in that order."""
    if not ids:
        return pa.table({column: []})
    rows = table.take_row_ids(sorted(set(ids))).select([column]).with_row_id().to_arrow()
    return rows.take(pc.index_in(pa.array(ids, pa.uint64()), rows["_rowid"])).select([column])


def batches(table: Table, *columns: str, where: str | None = None) -> Iterator[pa.RecordBatch]:
    with translating():
        query = table.search().select(list(columns))
        yield from (query.where(where) if where else query).to_batches(SCAN_ROWS)


def scan(table: Table, *columns: str, where: str | None = None) -> Iterator[list[dict[str, Any]]]:
    return (batch.to_pylist() for batch in batches(table, *columns, where=where))


def _record(row: dict[str, Any]) -> Record:
    return Record.model_validate_json(row["record"])
