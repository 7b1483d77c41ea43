"""The index queue's work, done by a command: all of it again, or what is waiting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pixmill.app import App
from pixmill.index.compaction import compact
from pixmill.index.store import Index, Table, translating
from pixmill.index.writer import THREADS, IndexWriter, append
from pixmill.results.records import Stored

# Rows to a write.
BULK_SIZE = 16_000


def rebuild(app: App, progress: Callable[[int], None]) -> int:
    """Build a new table from the records, then switch to it. Returns how many rows it has."""
    index = Index(app)
    with ThreadPoolExecutor(THREADS) as threads, app.index_queue.reading() as go_on:
        writer, table, done = IndexWriter(app, index, threads), index.create(), 0
        waiting: list[Stored] = []
        for page in writer.records():
            waiting += page
            if len(waiting) >= BULK_SIZE:
                append(table, waiting)
                waiting.clear()
            progress(done := done + len(page))
            go_on()
        append(table, waiting)
        compact(index, table)
        # What has changed meanwhile has reached only the table in use.
        for keys in writer.differences(table):
            writer.update(table, keys)
            go_on()
        with app.index_queue.writing.held():
            index.publish(table)
    with translating():
        return int(catch_up(app).count_rows())


def catch_up(app: App) -> Table:
    """Bring the index up to this moment, whether or not a worker is doing so too."""
    index, moment = Index(app), app.index_queue.now_ms()
    with ThreadPoolExecutor(THREADS) as threads:
        writer = IndexWriter(app, index, threads)
        while index.open() is None or not app.index_queue.is_through(moment):
            with app.index_queue.writing.held():
                writer.table()
            if app.index_queue.compared() is None:
                writer.compare()
            writer.feed(wait=True)
    return index.open()
