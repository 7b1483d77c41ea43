"""Bringing a table that an earlier release wrote up to date, from its own rows."""

import logging

import pyarrow as pa

from pixmill.index.reading import batches
from pixmill.index.store import Index, Table, translating
from pixmill.index.words import WORDS, words_of
from pixmill.results.records import Record

log = logging.getLogger(__name__)


def is_outdated(table: Table) -> bool:
    return WORDS not in table.schema.names


def migrate(index: Index, table: Table) -> None:
    """One commit, which adds files and changes none. Needs the write lock."""
    with translating():
        table.checkout_latest()
        if not is_outdated(table):
            return
        log.info("Adding file names and tags to the search index.")
        if table.count_rows():
            index.dataset(table).add_columns(_words, read_columns=["record"])
        else:
            table.add_columns(pa.field(WORDS, pa.string()))
        table.checkout_latest()


def fill_words(table: Table) -> None:
    """Of the rows that an earlier release wrote after the migration. Needs the write lock."""
    rows = [
        _words(batch).append_column("key", batch["key"])
        for batch in batches(table, "key", "record", where=f"{WORDS} IS NULL")
        if len(batch)
    ]
    if rows:
        with translating():
            merge = table.merge_insert("key").when_matched_update_all()
            merge.execute(pa.Table.from_batches(rows))


def _words(rows: pa.RecordBatch) -> pa.RecordBatch:
    records = map(Record.model_validate_json, rows["record"].to_pylist())
    return pa.record_batch({WORDS: pa.array(map(words_of, records), pa.string())})
