"""A record as a row of the index. Each model's vectors have a column of their own."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from pixmill.index.filters import folded
from pixmill.results.records import Record, Stored
from pixmill.results.vectors import decode_vector
from pixmill_models.duplicates import fingerprints
from pixmill_models.duplicates.copies import sketch
from pixmill_models.pixels import Vectors

VECTOR = "vector_"
SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        # The ETags of the image, and of the record that the row was made from.
        ("etag", pa.string()),
        ("record_etag", pa.string()),
        # The record as JSON, without its vectors and fingerprint: one read shows a hit.
        ("record", pa.string()),
        # For filters and order. Times are ISO 8601, which sorts as text.
        ("tags", pa.list_(pa.string())),
        ("taken_at", pa.string()),
        ("modified", pa.string()),
        # The names of the vector columns that this row has a value in.
        ("vectors", pa.list_(pa.string())),
        # For duplicates. The sides are null for an image that could not be decoded.
        ("sha256", pa.string()),
        ("bytes", pa.int64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("fingerprint", pa.binary()),
        ("sketch", pa.binary()),
    ]
)
DECODED = "width IS NOT NULL"


def vector_column(model: str) -> str:
    return f"{VECTOR}{hashlib.sha256(model.encode()).hexdigest()[:12]}"


def has_vector(column: str) -> str:
    return f"array_has(vectors, '{column}')"


def rows_of(records: Sequence[Stored], schema: pa.Schema) -> pa.Table:
    """In `schema`, with a further column for each model that it has none for."""
    vectors = [dict(_vectors(stored.record)) if stored.record else {} for stored in records]
    widths = {name: len(vector) for row in reversed(vectors) for name, vector in row.items()}
    widths |= {one.name: one.type.list_size for one in schema if one.name.startswith(VECTOR)}
    vectors = [{name: v for name, v in row.items() if len(v) == widths[name]} for row in vectors]

    rows = [_row(one) | {"vectors": list(row)} for one, row in zip(records, vectors, strict=True)]
    table = pa.Table.from_pylist(rows, SCHEMA)
    for name in dict.fromkeys([*schema.names[len(SCHEMA) :], *widths]):
        table = table.append_column(name, _column([row.get(name) for row in vectors], widths[name]))
    return table


def _row(stored: Stored) -> dict[str, Any]:
    record = stored.record
    assert record
    image, source = record.image, record.source
    return {
        "key": source.key,
        "etag": source.etag,
        "record_etag": stored.etag,
        "record": record.model_dump_json(exclude={"embeddings", "fingerprint"}),
        "tags": sorted({folded(tag.label) for tag in record.tags.items}) if record.tags else [],
        "taken_at": image and image.taken_at,
        "modified": source.modified,
        "sha256": source.sha256,
        "bytes": source.bytes,
        "width": image and image.width,
        "height": image and image.height,
        **_fingerprint(record),
    }


def _fingerprint(record: Record) -> dict[str, bytes]:
    with suppress(ValueError):
        data = base64.b64decode(record.fingerprint or "")
        prints = np.frombuffer(data, np.uint8).reshape(1, fingerprints.BYTES)
        return {"fingerprint": data, "sketch": sketch(prints).tobytes()}
    return {}


def _vectors(record: Record) -> Iterator[tuple[str, Vectors]]:
    """One that is damaged is left out, so that it cannot hold up the rows beside it."""
    for embedding in record.embeddings or []:
        with suppress(ValueError):
            vector = decode_vector(embedding.vector)
            if len(vector) and np.isfinite(vector).all():
                yield vector_column(embedding.model), vector


def _column(vectors: Sequence[Vectors | None], width: int) -> pa.Array:
    values = np.zeros((len(vectors), width), np.float16)
    for row, vector in zip(values, vectors, strict=True):
        row[:] = 0 if vector is None else vector
    absent = pa.array([vector is None for vector in vectors], pa.bool_())
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), width, mask=absent)
