"""A record as a row of the index. Each model's vectors have a column of their own."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from pixmill.index.filters import folded
from pixmill.index.words import WORDS, words_of
from pixmill.results.records import Record, Stored
from pixmill_models.duplicates import fingerprints
from pixmill_models.duplicates.copies import sketch
from pixmill_models.runtime.vector_cache import STORED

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
        # For the full-text search.
        (WORDS, pa.string()),
    ]
)
NOT_SHOWN = {"embeddings", "fingerprint", "missing"}
DECODED = "width IS NOT NULL"


@cache
def vector_column(model: str) -> str:
    return f"{VECTOR}{hashlib.sha256(model.encode()).hexdigest()[:12]}"


def has_vector(column: str) -> str:
    return f"array_has(vectors, '{column}')"


def rows_of(records: Sequence[Stored], schema: pa.Schema = SCHEMA) -> pa.Table:
    """In `schema`, with a further column for each model that it has none for."""
    present = [stored.record for stored in records if stored.record]
    vectors = _vector_columns(present, schema)
    has = {name: column.is_valid().to_pylist() for name, column in vectors.items()}
    sources, images = [one.source for one in present], [one.image for one in present]
    columns = {
        "key": [source.key for source in sources],
        "etag": [source.etag for source in sources],
        "record_etag": [stored.etag for stored in records],
        "record": [one.model_dump_json(exclude=NOT_SHOWN) for one in present],
        "tags": [_tags(record) for record in present],
        "taken_at": [image and image.taken_at for image in images],
        "modified": [source.modified for source in sources],
        "vectors": [[name for name in has if has[name][row]] for row in range(len(present))],
        "sha256": [source.sha256 for source in sources],
        "bytes": [source.bytes for source in sources],
        "width": [image and image.width for image in images],
        "height": [image and image.height for image in images],
        **_fingerprints(present),
        WORDS: [words_of(record) for record in present],
    }
    table = pa.Table.from_pydict(columns, SCHEMA)
    for name, column in vectors.items():
        table = table.append_column(name, column)
    return table


def fits(schema: pa.Schema, widths: Mapping[str, int]) -> bool:
    """Whether the column of each of these models, if it has one, is as wide as its vectors."""
    wanted = {vector_column(model): width for model, width in widths.items()}
    return all(one.type.list_size == wanted[one.name] for one in schema if one.name in wanted)


def encode_rows(rows: pa.Table) -> bytes:
    """As a worker hands them to the index's writer."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


def decode_rows(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


_folded = lru_cache(maxsize=2**15)(folded)


def _tags(record: Record) -> list[str]:
    return sorted({_folded(tag.label) for tag in record.tags.items}) if record.tags else []


def _fingerprints(records: Sequence[Record]) -> dict[str, list[bytes | None]]:
    decoded = (base64.b64decode(record.fingerprint or "") for record in records)
    prints = [one if len(one) == fingerprints.BYTES else None for one in decoded]
    whole = np.frombuffer(b"".join(filter(None, prints)), np.uint8)
    sketches = iter(sketch(whole.reshape(-1, fingerprints.BYTES)))
    return {"fingerprint": prints, "sketch": [one and next(sketches).tobytes() for one in prints]}


def _vector_columns(records: Sequence[Record], schema: pa.Schema) -> dict[str, pa.Array]:
    """Widths can differ only while no worker has noted the model's. The most common then counts."""
    widths = {one.name: one.type.list_size for one in schema if one.name.startswith(VECTOR)}
    found: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    for row, record in enumerate(records):
        for embedding in record.embeddings or []:
            found[vector_column(embedding.model)][row] = base64.b64decode(embedding.vector)
    for name, vectors in found.items():
        widths.setdefault(name, Counter(map(len, vectors.values())).most_common(1)[0][0] // 2)
    return {name: _column(found[name], len(records), width) for name, width in widths.items()}


def _column(vectors: dict[int, bytes], length: int, width: int) -> pa.Array:
    """Null in the rows that have no vector of that width."""
    rows = [row for row, data in vectors.items() if len(data) == 2 * width]
    given = np.frombuffer(b"".join(vectors[row] for row in rows), STORED).reshape(-1, width)
    values, absent = np.zeros((length, width), np.float16), np.ones(length, bool)
    values[rows], absent[rows] = given, False
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), width, mask=pa.array(absent))
