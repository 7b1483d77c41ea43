"""Carrying records to the index."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.index.filters import key_in
from pixmill.index.reading import scan
from pixmill.index.rows import rows_of
from pixmill.index.store import Index, Table, translating
from pixmill.results.records import Stored
from pixmill.runtime.hashed_set import HashedSet
from pixmill.runtime.loops import wait_out
from pixmill.search.thumbnails import Thumbnails
from pixmill.storage.keys import record_key

log = logging.getLogger(__name__)

BATCH_SIZE = 1000
THREADS = 8
# LanceDB otherwise refuses a row that has no vector in one of the columns.
KEEP_NULLS = "null"


class IndexWriter:
    def __init__(self, app: App, index: Index, threads: Executor) -> None:
        self._app = app
        self._index = index
        self._threads = threads
        self._thumbnails = Thumbnails(app.images, app.results)

    def table(self) -> Table:
        """The table in use, or an empty one in place of one that was wiped. Needs the turn."""
        if (table := self._index.open()) is None:
            log.info("Starting a new search index.")
            self._index.publish(table := self._index.create())
        return table

    def feed(self, *, wait: bool) -> int:
        """Take one batch out of the backlog. Returns its size."""
        index_queue, token = self._app.index_queue, uuid.uuid4().hex
        with index_queue.writing.held(wait=wait) as lock:
            if lock is None or not (keys := index_queue.take(token, BATCH_SIZE)):
                return 0
            # After the batch is chosen: a table published later is compared with all records.
            errors = self.update(self.table(), keys)
            if readable := [key for key in keys if key not in errors]:
                index_queue.done(token, readable)
        for error in errors.values():
            raise error
        return len(keys)

    def update(self, table: Table, keys: Sequence[str]) -> dict[str, Unavailable]:
        """Make the rows of `keys` those of their records. Returns why some could not be read."""
        read = dict(zip(keys, self._threads.map(self._read, keys), strict=True))
        if records := {key: one for key, one in read.items() if isinstance(one, Stored)}:
            with translating():
                self._write(table, records)
        return {key: one for key, one in read.items() if isinstance(one, Unavailable)}

    def compare(self) -> None:
        """Put every key whose row is not its record's in the backlog."""
        index_queue = self._app.index_queue
        with index_queue.comparing(), index_queue.reading() as go_on:
            if (table := self._index.open()) is None:
                index_queue.mark_unverified()
                return
            for keys in self.differences(table):
                index_queue.add(keys)
                go_on()

    def differences(self, table: Table) -> Iterator[list[str]]:
        """By a listing of the records, which reads only those with hashed names."""
        records, bucket = self._app.records, self._app.images.name
        rows, keys, listed = HashedSet(), HashedSet(), HashedSet()
        for page in scan(table, "key", "record_etag"):
            rows.add((record_key(bucket, row["key"]), row["record_etag"]) for row in page)
            keys.add(row["key"] for row in page)
        for versions in records.pages(wait_out=wait_out):
            listed.add(one.key for one in versions)
            unknown = [one.key for one in versions if (one.key, one.etag) not in rows]
            yield list(filter(None, self._threads.map(records.key_of, unknown)))
        for page in scan(table, "key"):
            indexed = (row["key"] for row in page)
            yield [k for k in indexed if record_key(bucket, k) not in listed or keys.count(k) > 1]

    def records(self) -> Iterator[list[Stored]]:
        """All that can be read just now."""
        for versions in self._app.records.pages(wait_out=wait_out):
            names = [one.key for one in versions]
            keys = filter(None, self._threads.map(self._app.records.key_of, names))
            read = self._threads.map(self._read, keys)
            yield [one for one in read if isinstance(one, Stored) and one.record]

    def _read(self, key: str) -> Stored | Unavailable:
        try:
            stored = self._app.records.read(key)
        except Unavailable as error:
            return error
        return stored if stored.record and stored.record.source.key == key else Stored()

    def _write(self, table: Table, records: dict[str, Stored]) -> None:
        query = table.search().where(key_in(list(records))).select(["key", "etag", "record_etag"])
        rows = query.to_arrow().to_pylist()
        times = Counter(row["key"] for row in rows)
        # First, as only these rows say which thumbnails there may be.
        outdated = [row for row in rows if _image_etag(records[row["key"]]) != row["etag"]]
        list(
            self._threads.map(lambda row: self._thumbnails.drop(row["key"], row["etag"]), outdated)
        )

        if gone := [key for key, count in times.items() if count > 1 or not records[key].record]:
            table.delete(key_in(gone))
        current = {row["key"]: row["record_etag"] for row in rows if times[row["key"]] == 1}
        changed = [
            one for key, one in records.items() if one.record and one.etag != current.get(key)
        ]
        if changed:
            new = _widened_for(table, changed)
            merge = table.merge_insert("key").when_matched_update_all()
            merge.when_not_matched_insert_all().execute(new, on_bad_vectors=KEEP_NULLS)


def append(table: Table, records: Sequence[Stored]) -> None:
    if records:
        with translating():
            table.add(_widened_for(table, records), on_bad_vectors=KEEP_NULLS)


def _widened_for(table: Table, records: Sequence[Stored]) -> Any:
    """The rows of `records`, once the table has every column that they need."""
    rows = rows_of(records, table.schema)
    if new := list(rows.schema)[len(table.schema) :]:
        table.add_columns(new)
    return rows


def _image_etag(stored: Stored) -> str | None:
    return stored.record.source.etag if stored.record else None
