"""Rows for the search index that no worker made."""

from pixmill.index.rows import rows_of
from pixmill.index.writer import append
from pixmill.results.records import Embedding, ImageFacts, Record, Source, Stored, Tag, Tags
from pixmill.results.vectors import encode_vector


def made_record(key, model, vector, *, tags=(), bucket="images", **facts):
    """`facts` are those of the image, such as `taken_at`."""
    source = Source(bucket=bucket, key=key, etag="1", bytes=1, modified="2024-07-12T16:03:11Z")
    return Record(
        source=source,
        image=ImageFacts(
            **{"format": "jpeg", "width": 640, "height": 480, "taken_at": None} | facts
        ),
        embeddings=[Embedding(model=model, vector=encode_vector(vector))],
        tags=Tags(model=model, items=[Tag(label=tag, score=0.9) for tag in tags]),
    )


def add_records(table, records):
    append(table, rows_of([Stored(record=record, etag="1") for record in records], table.schema))


def published(index, records):
    """A new table of these records, in place of the one in use."""
    add_records(table := index.create(), records)
    index.publish(table)
    return table
