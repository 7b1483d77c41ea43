"""Writing to the index: the rows that workers hand over, or else rows made from the records."""

import logging
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from pixmill.errors import Unavailable
from pixmill.index.filters import key_in
from pixmill.index.migration import fill_words, is_outdated, migrate
from pixmill.index.rows import decode_rows, fits, rows_of
from pixmill.index.store import Index, Table, translating
from pixmill.index.words import WORDS
from pixmill.results.config import Scope
from pixmill.results.records import Records, Stored
from pixmill.search.thumbnails import Thumbnails
from pixmill.state.entries import Mode
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger
from pixmill.storage.concurrency import AT_ONCE, for_each

log = logging.getLogger(__name__)

BATCH_SIZE = 8192
# LanceDB otherwise refuses a row that has no vector in one of the columns.
KEEP_NULLS = "null"


class IndexWriter:
    """A record has a row unless it is damaged, or its image is missing or excluded."""

    def __init__(
        self,
        index: Index,
        queue: IndexQueue,
        ledger: Ledger,
        records: Records,
        thumbnails: Thumbnails,
        scope: Callable[[], Scope],
    ) -> None:
        self._index = index
        self._queue = queue
        self._ledger = ledger
        self._records = records
        self._thumbnails = thumbnails
        self._scope = scope

    def table(self) -> Table:
        """The table in use, or an empty one if that was wiped. Needs the write lock."""
        if (table := self._index.open()) is None:
            log.info("Starting a new search index.")
            self._index.publish(table := self._index.create())
        elif is_outdated(table):
            migrate(self._index, table)
        return table

    def repair(self) -> None:
        """Start again if a column has another width than its model's, and so lacks its vectors."""
        widths = self._records.widths.read()
        with self._queue.writing.held():
            if fits((table := self.table()).schema, widths):
                fill_words(table)
            else:
                log.warning("The search index has a column of the wrong width. Starting a new one.")
                self._index.publish(self._index.create())

    def write_batch(self, *, wait: bool) -> int:
        """Write one batch from the index queue. Returns its size."""
        token = uuid.uuid4().hex
        with self._queue.writing.held(wait=wait) as lock:
            if lock is None or not (taken := self._queue.take(token, BATCH_SIZE)):
                return 0
            # After the batch is chosen: a table published later is compared with all records.
            table = self.table()
            errors = self.update(table, taken, self._handed_rows(taken, table.schema))
            if written := {key: change for key, change in taken.items() if key not in errors}:
                self._queue.done(token, written)
        for error in errors.values():
            raise error
        return len(taken)

    def update(
        self, table: Table, keys: Collection[str], handed: pa.Table | None = None
    ) -> dict[str, Unavailable]:
        """Make the rows of `keys` those of their records, which are read unless they are `handed`.

        Returns why some could not be read.
        """
        rows = table.schema.empty_table() if handed is None else handed
        covered, given = set(filter(self._scope().covers, keys)), set(rows["key"].to_pylist())
        if given - covered:
            rows = _only(rows, covered)
        records, errors = self.read(covered - given)
        if records:
            rows = _joined([rows, rows_of(records, rows.schema)])
        if readable := [key for key in keys if key not in errors]:
            with translating():
                self._write(table, readable, rows)
        return errors

    def read(self, keys: Collection[str]) -> tuple[list[Stored], dict[str, Unavailable]]:
        """The records to make rows from, and why some could not be read."""
        found: dict[str, Stored] = {}
        errors: dict[str, Unavailable] = {}

        async def read(key: str) -> None:
            try:
                found[key] = await self._records.read_async(key)
            except Unavailable as error:
                errors[key] = error

        for_each(read, keys)
        self._ledger.revisit([key for key, one in found.items() if one.is_damaged], Mode.VERIFY)
        return [one for one in found.values() if one.record and not one.record.missing], errors

    def _handed_rows(self, taken: Mapping[str, str], schema: pa.Schema) -> pa.Table:
        keys = defaultdict(list)
        for key, change in taken.items():
            keys[change].append(key)
        tables = [schema.empty_table()]
        types = {field.name: field.type for field in schema}
        for change, data in self._queue.rows(keys):
            rows = decode_rows(data)
            # The records are read instead if a vector has another width than its column, or if an
            # earlier release made the rows.
            is_fitting = all(
                types.setdefault(one.name, one.type) == one.type for one in rows.schema
            )
            if is_fitting and WORDS in rows.schema.names:
                tables.append(_only(rows, keys[change]))
        return _joined(tables)

    def _write(self, table: Table, keys: Sequence[str], rows: pa.Table) -> None:
        """Those of `keys` that are not in `rows` have no record."""
        versions = ["key", "etag", "record_etag"]
        old = table.search().where(key_in(keys)).select(versions).to_arrow().to_pylist()
        new = {row["key"]: row for row in rows.select(versions).to_pylist()} if old else {}
        # First, as only the old rows say which thumbnails there may be.
        outdated = [row for row in old if new.get(row["key"], {}).get("etag") != row["etag"]]
        if outdated:
            self._queue.note_erasure()
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(lambda row: self._thumbnails.drop(row["key"], row["etag"]), outdated))

        times = Counter(row["key"] for row in old)
        if gone := {key for key, count in times.items() if count > 1 or key not in new}:
            table.delete(key_in(list(gone)))
        kept = [row for row in old if row["key"] not in gone]
        if same := [row["key"] for row in kept if row == new[row["key"]]]:
            rows = _only(rows, new.keys() - set(same))
        if len(same) == len(kept):
            append(table, rows)
        else:
            merge = _widened(table, rows).merge_insert("key").when_matched_update_all()
            merge.when_not_matched_insert_all().execute(rows, on_bad_vectors=KEEP_NULLS)


def append(table: Table, rows: pa.Table) -> None:
    if len(rows):
        with translating():
            _widened(table, rows).add(rows, on_bad_vectors=KEEP_NULLS)


def _widened(table: Table, rows: pa.Table) -> Table:
    """`table`, with every column of `rows`."""
    known = table.schema.names
    if new := [field for field in rows.schema if field.name not in known]:
        table.add_columns(new)
    return table


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that one of them lacks is null in its rows."""
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


def _only(rows: pa.Table, keys: Collection[str]) -> pa.Table:
    return rows.filter(pc.is_in(rows["key"], pa.array(keys, pa.string())))
