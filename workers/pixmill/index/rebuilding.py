"""The index queue's work, done by a command: all of it again, or what is waiting."""

from collections.abc import Callable

from pixmill.app import App
from pixmill.index.compaction import compact
from pixmill.index.comparison import compare, differences, keys_of
from pixmill.index.rows import rows_of
from pixmill.index.store import Index, Table, translating
from pixmill.index.writer import IndexWriter, append, read_records
from pixmill.results.records import Stored
from pixmill.runtime.loops import wait_out
from pixmill.search.thumbnails import Thumbnails

# Rows to a write.
BULK_SIZE = 16_000


def open_writer(app: App, index: Index) -> IndexWriter:
    return IndexWriter(index, app.index_queue, app.records, Thumbnails(app.images, app.results))


def rebuild(app: App, progress: Callable[[int], None]) -> int:
    """Build a new table from the records, then switch to it. Returns how many rows it has."""
    index, records = Index(app), app.records
    with app.index_queue.reading() as renew:
        writer, table, done = open_writer(app, index), index.create(), 0
        waiting: list[Stored] = []
        for page in records.pages(wait_out=wait_out):
            found, _ = read_records(records, keys_of(records, [one.key for one in page]))
            waiting += found
            if len(waiting) >= BULK_SIZE:
                append(table, rows_of(waiting, table.schema))
                waiting.clear()
            progress(done := done + len(found))
            renew()
        append(table, rows_of(waiting, table.schema))
        compact(index, table)
        # What has changed meanwhile has reached only the table in use.
        for keys in differences(table, records):
            writer.update(table, set(keys))
            renew()
        with app.index_queue.writing.held():
            index.publish(table)
    with translating():
        return int(catch_up(app).count_rows())


def catch_up(app: App) -> Table:
    """Bring the index up to this moment, whether or not a worker is doing so too."""
    index, queue = Index(app), app.index_queue
    writer, moment = open_writer(app, index), queue.now_ms()
    while index.open() is None or not queue.is_through(moment):
        with queue.writing.held():
            writer.table()
        if queue.compared() is None:
            compare(index, queue, app.records)
        writer.write_batch(wait=True)
    return index.open()
