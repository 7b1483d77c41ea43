"""Deleting the records that stay until a person says so: of missing images, and excluded ones."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from pixmill.results.config import Scope
from pixmill.results.records import Records
from pixmill.state.entries import Absence, State
from pixmill.state.ledger import PAGE, Ledger
from pixmill.storage.concurrency import AT_ONCE


def missing_keys(ledger: Ledger, prefix: str) -> list[str]:
    entries = (entry for page in ledger.pages(prefix) for entry in page)
    return sorted({entry.key for entry in entries if entry.state is State.MISSING})


def excluded_keys(records: Records, scope: Scope, prefix: str) -> Iterator[str]:
    """Those that have a record."""
    keys = (records.key_of(one.key) for page in records.pages() for one in page)
    return (key for key in keys if key and key.startswith(prefix) and not scope.covers(key))


def prune_excluded(records: Records, keys: list[str]) -> None:
    """No worker writes these records, and the index has no rows for them."""
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(records.delete, keys))


def prune_missing(ledger: Ledger, keys: list[str]) -> None:
    """Have the workers delete these records. One whose image has come back meanwhile stays."""
    for start in range(0, len(keys), PAGE):
        ledger.report_absent(keys[start : start + PAGE], Absence.DELETED)
