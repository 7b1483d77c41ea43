"""The index queue's work, done by a command: all of it again, or what is waiting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pixmill.app import Mill
from pixmill.index.compaction import tidy
from pixmill.index.store import Index, Table, translating
from pixmill.index.writer import THREADS, Feeder, append
from pixmill.results.records import Stored

# Rows to a write.
BULK_SIZE = 16_000


def rebuild(mill: Mill, progress: Callable[[int], None]) -> int:
    """Build a new table from the records, then switch to it. Returns how many rows it has."""
    index = Index(mill)
    with ThreadPoolExecutor(THREADS) as threads, mill.backlog.reading() as go_on:
        feeder, table, done = Feeder(mill, index, threads), index.create(), 0
        waiting: list[Stored] = []
        for page in feeder.records():
            waiting += page
            if len(waiting) >= BULK_SIZE:
                append(table, waiting)
                waiting.clear()
            progress(done := done + len(page))
            go_on()
        append(table, waiting)
        tidy(index, table)
        # What has changed meanwhile has reached only the table in use.
        for keys in feeder.differences(table):
            feeder.update(table, keys)
            go_on()
        with mill.backlog.writing.taken():
            index.publish(table)
    with translating():
        return int(catch_up(mill).count_rows())


def catch_up(mill: Mill) -> Table:
    """Bring the index up to this moment, whether or not a worker is doing so too."""
    index, moment = Index(mill), mill.backlog.now_ms()
    with ThreadPoolExecutor(THREADS) as threads:
        feeder = Feeder(mill, index, threads)
        while index.open() is None or not mill.backlog.is_through(moment):
            with mill.backlog.writing.taken():
                feeder.table()
            if mill.backlog.compared() is None:
                feeder.compare()
            feeder.feed(wait=True)
    return index.open()
