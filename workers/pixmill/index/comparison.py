"""Comparing the index with a listing of the records, which makes up for a wipe or a crash."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pixmill.index.reading import scan
from pixmill.index.store import Index, Table
from pixmill.results.records import Records
from pixmill.runtime.hashed_set import HashedSet
from pixmill.runtime.loops import wait_out
from pixmill.state.index_queue import IndexQueue
from pixmill.storage.concurrency import AT_ONCE


def compare(index: Index, queue: IndexQueue, records: Records) -> None:
    """Queue every key whose row is not its record's."""
    with queue.comparing(), queue.reading() as renew:
        if (table := index.open()) is None:
            queue.mark_unverified()
            return
        for keys in differences(table, records):
            queue.add(keys)
            renew()


def differences(table: Table, records: Records) -> Iterator[list[str]]:
    """Only the records with hashed names are read."""
    rows, keys, listed = HashedSet(), HashedSet(), HashedSet()
    for page in scan(table, "key", "record_etag"):
        rows.add((records.name_of(row["key"]), row["record_etag"]) for row in page)
        keys.add(row["key"] for row in page)
    for versions in records.pages(wait_out=wait_out):
        listed.add(one.key for one in versions)
        yield keys_of(records, [one.key for one in versions if (one.key, one.etag) not in rows])
    for page in scan(table, "key"):
        indexed = (row["key"] for row in page)
        yield [key for key in indexed if records.name_of(key) not in listed or keys.count(key) > 1]


def keys_of(records: Records, names: Sequence[str]) -> list[str]:
    """The images that these records are of."""
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(filter(None, threads.map(records.key_of, names)))
