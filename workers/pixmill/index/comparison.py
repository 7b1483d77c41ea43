"""Comparing the index with a listing of the records, which makes up for a wipe or a crash."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

from pixmill.app import App
from pixmill.index.reading import scan
from pixmill.index.store import Index, Table, translating
from pixmill.results.config import Scope
from pixmill.results.records import Records
from pixmill.runtime.hashed_set import HashedSet
from pixmill.runtime.loops import wait_out
from pixmill.storage.concurrency import AT_ONCE


def compare(app: App, index: Index) -> None:
    """Queue every key whose row is not its record's."""
    queue = app.index_queue
    with queue.comparing():
        # With the lock, so that no write under an earlier scope is still on its way.
        with queue.writing.held():
            table, scope = index.open(), app.config().intake
        if table is None:
            queue.mark_unverified()
            return
        for keys in differences(table, app.records, scope, queue.reading):
            queue.add(keys)


def differences(
    table: Table,
    records: Records,
    scope: Scope,
    reading: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[list[str]]:
    """Only records with hashed names are read. No version of the table is kept for the listing."""
    rows, keys, listed = HashedSet(), HashedSet(), HashedSet()
    with reading():
        for page in scan(table, "key", "record_etag"):
            rows.add((records.name_of(row["key"]), row["record_etag"]) for row in page)
            keys.add(row["key"] for row in page)
            yield [row["key"] for row in page if not scope.covers(row["key"])]
    for versions in records.pages(wait_out=wait_out):
        listed.add(one.key for one in versions)
        changed = [one.key for one in versions if (one.key, one.etag) not in rows]
        yield keys_of(records, changed, scope)
    with reading(), translating():
        table.checkout_latest()
        for page in scan(table, "key"):
            earlier = (row["key"] for row in page if row["key"] in keys)
            yield [
                key for key in earlier if records.name_of(key) not in listed or keys.count(key) > 1
            ]


def keys_of(records: Records, names: Sequence[str], scope: Scope) -> list[str]:
    """The images that these records are of, but for those that `scope` leaves out."""
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return [key for key in threads.map(records.key_of, names) if key and scope.covers(key)]
