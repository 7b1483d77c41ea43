"""The index queue's work, done by a command: all of it again, or what is waiting."""

from collections.abc import Callable

from pixmill.app import App
from pixmill.index.compaction import compact
from pixmill.index.comparison import compare, differences, keys_of
from pixmill.index.rows import rows_of
from pixmill.index.store import Index, Table, translating
from pixmill.index.writer import IndexWriter, append
from pixmill.results.records import Stored
from pixmill.runtime.loops import wait_out
from pixmill.search.thumbnails import Thumbnails

# Rows to a write.
BULK_SIZE = 16_000


def open_writer(app: App, index: Index) -> IndexWriter:
    thumbnails = Thumbnails(app.images, app.results)
    return IndexWriter(
        index, app.index_queue, app.ledger, app.records, thumbnails, lambda: app.config().intake
    )


def rebuild(app: App, progress: Callable[[int], None]) -> int:
    """Build a new table from the records, then switch to it. Returns how many rows it has."""
    index, records, scope = Index(app), app.records, app.config().intake
    with app.index_queue.rebuilds.held():
        writer, table, done = open_writer(app, index), index.create(), 0
        waiting: list[Stored] = []
        for page in records.pages(wait_out=wait_out):
            found, _ = writer.read(keys_of(records, [one.key for one in page], scope))
            waiting += found
            if len(waiting) >= BULK_SIZE:
                append(table, rows_of(waiting, table.schema))
                waiting.clear()
            progress(done := done + len(found))
        append(table, rows_of(waiting, table.schema))
        compact(index, table)
        # What has changed meanwhile has reached only the table in use.
        for keys in differences(table, records, scope):
            writer.update(table, set(keys))
        with app.index_queue.writing.held():
            index.publish(table)
    with translating():
        return int(catch_up(app).count_rows())


def catch_up(app: App) -> Table:
    """Bring the index up to this moment, whether or not a worker is doing so too."""
    index, queue = Index(app), app.index_queue
    writer, moment = open_writer(app, index), queue.now_ms()
    writer.repair()
    while index.open() is None or not queue.is_through(moment):
        with queue.writing.held():
            writer.table()
        if queue.compared() is None:
            compare(app, index)
        writer.write_batch(wait=True)
    return index.open()
