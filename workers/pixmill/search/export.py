"""Exporting the records as Parquet, JSON Lines or CSV, a thousand rows at a time."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pixmill.index import reading
from pixmill.index.filters import Filters
from pixmill.index.rows import vector_column
from pixmill.index.store import Index
from pixmill.results.config import Models
from pixmill.results.records import Record
from pixmill.state.index_queue import IndexQueue
from pixmill_models.runtime.names import Role

NUMBERS = pa.list_(pa.float32())
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "etag", "sha256")),
        ("bytes", pa.int64()),
        *((name, pa.string()) for name in ("modified", "format")),
        *((name, pa.int64()) for name in ("width", "height")),
        ("taken_at", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("tag_scores", pa.list_(pa.float64())),
        *((name, pa.string()) for name in ("tags_model", "caption", "caption_model")),
        *((name, pa.string()) for name in ("error_code", "error_message")),
    ]
)
# Matches where a spreadsheet, with any separator, could see a cell that starts like a formula.
FORMULA = re.compile(
    r"(?:^|(?<=[;\t\r\n]))(?=[\s\"\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])"
)


def export(
    index: Index,
    index_queue: IndexQueue,
    file: IO[bytes],
    format: str,
    filters: Filters,
    *,
    vectors_of: Models | None,
    progress: Callable[[int], None],
) -> int:
    """Returns how many images were written, failed ones included.

    With `vectors_of`, the rows include the vectors of those models.
    """
    models = _vector_models(vectors_of) if vectors_of else {}
    schema = SCHEMA
    for name in models:
        schema = schema.append(pa.field(name, NUMBERS)).append(pa.field(f"{name}_model", "string"))
    done = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal done
        with index_queue.reading():
            for batch in _batches(index, filters, models.values()):
                yield _table(batch, models)
                progress(done := done + len(batch))

    WRITERS[format](file, schema, tables())
    return done


def _vector_models(models: Models) -> dict[str, str]:
    """Each vector column's model. A column never mixes models, even during a backbone change."""
    choice = models.chosen.get(Role.EMBEDDER)
    return {"vector": models.search_backbone.name} | (
        {"embedder_vector": choice.model} if choice else {}
    )


def _batches(index: Index, filters: Filters, models: Iterable[str]) -> Iterator[pa.RecordBatch]:
    with index.searching() as table:
        if table is not None:
            columns = [name for name in map(vector_column, models) if name in table.schema.names]
            yield from reading.batches(table, "record", *columns, where=filters.sql())


def _table(batch: pa.RecordBatch, models: dict[str, str]) -> pa.Table:
    records = (Record.model_validate_json(text) for text in batch["record"].to_pylist())
    table = pa.Table.from_pylist([_row(record) for record in records], SCHEMA)
    for name, model in models.items():
        column = vector_column(model)
        vectors = batch[column] if column in batch.schema.names else pa.nulls(len(batch))
        names = [model if is_there else None for is_there in vectors.is_valid().to_pylist()]
        table = table.append_column(name, vectors.cast(NUMBERS))
        table = table.append_column(f"{name}_model", pa.array(names, pa.string()))
    return table


def _row(record: Record) -> dict[str, Any]:
    row = record.source.model_dump() | (record.image.model_dump() if record.image else {})
    if tags := record.tags:
        row["tags"] = [tag.label for tag in tags.items]
        row |= {"tag_scores": [tag.score for tag in tags.items], "tags_model": tags.model}
    if caption := record.caption:
        row |= {"caption": caption.text, "caption_model": caption.model}
    if error := record.error:
        row |= {"error_code": error.code, "error_message": error.message}
    return row


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for table in tables:
            # Separate row groups, as DuckDB's list functions fail on one in which any list is null.
            has_vector = pc.field("vector" if "vector" in schema.names else "key").is_valid()
            for part in filter(len, (table.filter(has_vector), table.filter(~has_vector))):
                writer.write_table(part)


def _write_jsonl(file: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    for table in tables:
        file.write("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode())


def _write_csv(file: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    file.write(f"{','.join(schema.names)}\r\n".encode())
    for table in tables:
        text = io.StringIO()
        rows = ([_cell(name, value) for name, value in row.items()] for row in table.to_pylist())
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        file.write(text.getvalue().encode())


def _cell(name: str, value: Any) -> Any:
    if isinstance(value, list):
        value = "|".join(map(str, value)) if name.startswith("tag") else json.dumps(value)
    return FORMULA.sub("'", value) if isinstance(value, str) else value


WRITERS = {"parquet": _write_parquet, "jsonl": _write_jsonl, "csv": _write_csv}
