"""Compacting, purging and pruning the index. One process in the fleet does it, beside writes."""

import math
import time

from pixmill.app import App
from pixmill.index.compaction import compact, drop_unused_vectors
from pixmill.index.handover import finish_backbone_change
from pixmill.index.leftovers import delete_other_tables, delete_uncommitted
from pixmill.index.rows import vector_column
from pixmill.index.store import Index, Table, translating
from pixmill.index.writer import IndexWriter
from pixmill.runtime.loops import PeriodicTask
from pixmill.state.server import rewrite_log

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
# The longest that a deleted image's row waits for a purge, however busy the fleet is.
ERASE_SECONDS = 120
# Of the time, for purges and pruning that an erasure waits for.
ERASING_SHARE = 0.5


class Maintenance:
    def __init__(self, app: App, index: Index, writer: IndexWriter) -> None:
        self._app = app
        self._index_queue = app.index_queue
        self._index = index
        self._writer = writer
        self._purging = PeriodicTask(KEEP_SECONDS)
        self._erasing = PeriodicTask(ERASE_SECONDS, share=ERASING_SHARE)
        self._pruning = PeriodicTask(KEEP_SECONDS, share=ERASING_SHARE)
        self._compacting = PeriodicTask(0, share=COMPACTING_SHARE)
        # The table, and its version and the queue's count of updates when it was last compacted.
        self._name: str | None = None
        self._compacted = (-math.inf, 0)
        self._purged_version = self._pruned_version = self._oldest_version = 0
        # The queue's last erasure when the last purge began. None if there has been no purge.
        self._erased: str | None = None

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
            self._begin(table)
        # Before the long steps too, or a worker that starts on demand is stopped during them.
        self._report_purge_state(table)
        with translating():
            finish_backbone_change(self._app.ledger, self._index_queue, self._app.configure, table)

        version, updates = self._compacted
        has_grown = (
            table.version > version and self._index_queue.updates() - updates >= COMPACT_AFTER_ROWS
        )
        if has_grown or table.version - version >= COMPACT_AFTER_WRITES:
            self._compacting.do_if_due(lambda: self._compact(table, purge=False))
        if self._has_erasure():
            self._erasing.do_if_due(lambda: self.purge(table))
        # While images arrive, the same files would have to be rewritten again and again.
        if table.version != self._purged_version and self._is_quiet():
            self._purging.do_if_due(lambda: self.purge(table))
        self._pruning.do_if_due(lambda: self.prune(table))
        self._report_purge_state(table)

    def purge(self, table: Table) -> None:
        """Rewrite the files that hold what was deleted or replaced."""
        with self._index_queue.writing.held():
            erasure = self._index_queue.last_erasure()
            if config := self._app.ledger.config():
                drop_unused_vectors(table, [vector_column(one) for one in config.models.embedders])
        self._compact(table, purge=True)
        with translating():
            # A deletion's own version names its keys, so it must not stay the latest.
            self._index.dataset(table).update_config({"pixmill.purged": str(time.time())})
            table.checkout_latest()
        if erasure != self._erased:
            rewrite_log(self._app.redis)
        self._purged_version, self._erased = table.version, erasure

    def prune(self, table: Table) -> None:
        """Delete the versions that had been replaced by the last call, and the earlier tables."""
        if self._index_queue.readers.is_held():
            return
        if self._pruned_version > self._oldest_version:
            with translating():
                dataset = self._index.dataset(table)
                newer = dataset.version - self._pruned_version
                dataset.cleanup_old_versions(retain_versions=newer + 1)
                delete_uncommitted(self._app.results, self._root(table), dataset)
            self._oldest_version = self._pruned_version
        if self._pruned_version:
            self._delete_other_tables(table)
        self._pruned_version = table.version

    def _begin(self, table: Table) -> None:
        if self._name:
            # It may be a table from a backup.
            self._index_queue.mark_unverified()
        self._name, self._compacted, self._erased = table.name, (-math.inf, 0), None
        self._purged_version = self._pruned_version = self._oldest_version = 0

    def _has_erasure(self) -> bool:
        return self._index_queue.last_erasure() != self._erased

    def _is_quiet(self) -> bool:
        return not self._index_queue.size()[0] and not self._app.ledger.pending()

    def _report_purge_state(self, table: Table) -> None:
        is_behind = min(self._purged_version, self._oldest_version) < table.version
        self._index_queue.set_needs_purge(is_behind or self._has_erasure())

    def _compact(self, table: Table, *, purge: bool) -> None:
        updates = self._index_queue.updates()
        compact(self._index, table, lock=self._index_queue.writing.held, purge=purge)
        self._compacted = table.version, updates

    def _delete_other_tables(self, table: Table) -> None:
        queue = self._index_queue

        def may_be_in_use() -> bool:
            is_held = queue.readers.is_held() or queue.rebuilds.is_held()
            return is_held or self._index.current()[0] != table.name

        prefix, root = self._index.prefix, self._root(table)
        delete_other_tables(self._app.results, prefix, root, may_be_in_use=may_be_in_use)

    def _root(self, table: Table) -> str:
        return f"{self._index.prefix}{table.name}.lance/"
