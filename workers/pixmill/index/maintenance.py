"""Comparing, compacting and pruning the index. One process in the fleet does it, beside writes."""

import math
import time
from collections.abc import Callable

from pixmill.app import App
from pixmill.index.compaction import compact, drop_unused_vectors
from pixmill.index.comparison import compare
from pixmill.index.handover import finish_backbone_change
from pixmill.index.reading import scan
from pixmill.index.rows import vector_column
from pixmill.index.store import CURRENT, Index, Table, translating
from pixmill.index.writer import IndexWriter
from pixmill.runtime.hashed_set import HashedSet
from pixmill.search.thumbnails import Thumbnails

STEP_SECONDS = 1
# While nothing changes, it checks only this often whether the table is still there.
IDLE_SECONDS = 5
# Each write adds a file, which a search must read by itself until the table is compacted.
COMPACT_AFTER_WRITES = 16
COMPACT_AFTER_ROWS = 4096
# Of the time. A GPU adds rows so fast that compaction would never rest, and take its cores.
COMPACTING_SHARE = 0.2
# A version that has been replaced is kept for so long, for the searches that are reading it.
KEEP_SECONDS = 60
# A comparison only makes up for a crash at an unlucky moment, so it comes after so many listings.
LISTINGS_TO_A_COMPARISON = 12


class PeriodicTask:
    """Work that is repeated, but never takes more than a `share` of the time."""

    def __init__(self, every: float, *, ago: float = 0, share: float = 0.02) -> None:
        """It was last done `ago` seconds before now."""
        self._every = every
        self._share = share
        self._due = time.monotonic() + every - ago

    def do_if_due(self, work: Callable[[], None]) -> None:
        if (started := time.monotonic()) >= self._due:
            try:
                work()
            finally:
                took = time.monotonic() - started
                self._due = started + took + max(self._every, took / self._share - took)


class Maintenance:
    def __init__(self, app: App, index: Index, writer: IndexWriter) -> None:
        self._app = app
        self._index_queue = app.index_queue
        self._index = index
        self._writer = writer
        self._comparing: PeriodicTask | None = None
        self._purging, self._pruning = PeriodicTask(KEEP_SECONDS), PeriodicTask(KEEP_SECONDS)
        self._compacting = PeriodicTask(0, share=COMPACTING_SHARE)
        # The table, and its version and the queue's count of updates when it was last compacted.
        self._name: str | None = None
        self._compacted = (-math.inf, 0)
        self._purged_version = self._pruned_version = self._oldest_version = 0
        # The comparison that the thumbnails were last swept after.
        self._swept: int | None = None

    def run(self) -> None:
        """For as long as this process holds the lock."""
        with self._index_queue.maintenance.held(wait=False) as lost:
            seen, checked = None, -math.inf
            while lost and not lost.is_set():
                state = self._index_queue.updates(), self._index_queue.compared()
                if state != seen or time.monotonic() - checked > IDLE_SECONDS:
                    seen, checked = state, time.monotonic()
                    self.step()
                lost.wait(STEP_SECONDS)

    def step(self) -> None:
        if (table := self._index.open()) is None:
            with self._index_queue.writing.held():
                table = self._writer.table()
        if table.name != self._name:
            self._name, self._compacted = table.name, (-math.inf, 0)
            self._purged_version = self._pruned_version = self._oldest_version = 0
        # Before the long steps too, or a worker that starts on demand is stopped during them.
        self._report_purge_state(table)
        self._compare_if_due()
        with translating():
            finish_backbone_change(self._app.ledger, self._index_queue, self._app.configure, table)
        self._sweep_thumbnails(table)

        version, updates = self._compacted
        has_grown = (
            table.version > version and self._index_queue.updates() - updates >= COMPACT_AFTER_ROWS
        )
        if has_grown or table.version - version >= COMPACT_AFTER_WRITES:
            self._compacting.do_if_due(lambda: self._compact(table, purge=False))
        if table.version != self._purged_version:
            self._purging.do_if_due(lambda: self.purge(table))
        self._pruning.do_if_due(lambda: self.prune(table))
        self._report_purge_state(table)

    def purge(self, table: Table) -> None:
        """Rewrite the files that hold what was deleted or replaced."""
        if config := self._app.ledger.config():
            with self._index_queue.writing.held():
                drop_unused_vectors(table, [vector_column(one) for one in config.models.embedders])
        # While images arrive, the same files would have to be rewritten again and again.
        is_quiet = not self._index_queue.size()[0] and not self._app.ledger.pending()
        self._compact(table, purge=is_quiet)
        if is_quiet:
            self._purged_version = table.version

    def prune(self, table: Table) -> None:
        """Delete the versions that had been replaced by the last call, and the earlier tables."""
        if self._index_queue.is_being_read():
            return
        if self._pruned_version:
            with translating():
                dataset = self._index.dataset(table)
                newer = dataset.version - self._pruned_version
                dataset.cleanup_old_versions(retain_versions=newer + 1)
            self._delete_other_tables(table)
            self._oldest_version = self._pruned_version
        self._pruned_version = table.version

    def _report_purge_state(self, table: Table) -> None:
        self._index_queue.set_needs_purge(
            min(self._purged_version, self._oldest_version) < table.version
        )

    def _compare_if_due(self) -> None:
        if (compared := self._index_queue.compared()) is None:
            return self._compare()
        # Counted from the fleet's last one, as a worker that starts on demand may not live long.
        every = LISTINGS_TO_A_COMPARISON * self._app.settings.listing_interval
        self._comparing = self._comparing or PeriodicTask(
            every, ago=(self._index_queue.now_ms() - compared) / 1000
        )
        return self._comparing.do_if_due(self._compare)

    def _compare(self) -> None:
        compare(self._index, self._index_queue, self._app.records)

    def _compact(self, table: Table, *, purge: bool) -> None:
        updates = self._index_queue.updates()
        compact(self._index, table, lock=self._index_queue.writing.held, purge=purge)
        self._compacted = table.version, updates

    def _delete_other_tables(self, table: Table) -> None:
        results, prefix = self._app.results, self._index.prefix
        kept = (prefix + CURRENT, f"{prefix}{table.name}.lance/")
        for page in results.pages(prefix):
            others = [one.key for one in page if not one.key.startswith(kept)]
            # Asked after listing them: they may be those of a rebuild that has begun since.
            if others and (
                self._index_queue.is_being_read() or self._index.current()[0] != table.name
            ):
                return
            for key in others:
                results.delete(key)

    def _sweep_thumbnails(self, table: Table) -> None:
        """Those of images that went while the index did not know of them."""
        compared = self._index_queue.compared()
        if compared == self._swept or not self._index_queue.is_through(0):
            return
        with translating():
            table.checkout_latest()
        thumbnails, wanted = Thumbnails(self._app.images, self._app.results), HashedSet()
        for page in scan(table, "key", "etag"):
            wanted.add(thumbnails.stem(row["key"], row["etag"]) for row in page)
        thumbnails.keep_only(wanted)
        self._swept = compared
