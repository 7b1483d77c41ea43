"""Keeping the index and the thumbnails true to the records. One process in the fleet does it."""

from pixmill.app import App
from pixmill.index.comparison import compare
from pixmill.index.reading import scan
from pixmill.index.store import Index
from pixmill.index.writer import IndexWriter
from pixmill.runtime.hashed_set import HashedSet
from pixmill.runtime.loops import PeriodicTask
from pixmill.search.thumbnails import Thumbnails

STEP_SECONDS = 1
# A comparison only makes up for a crash at an unlucky moment, so it comes after so many listings.
LISTINGS_TO_A_COMPARISON = 12


class Verification:
    """It runs beside `Maintenance`, as a comparison can take longer than an erasure may wait."""

    def __init__(self, app: App, index: Index, writer: IndexWriter) -> None:
        self._app = app
        self._index_queue = app.index_queue
        self._index = index
        self._writer = writer
        self._comparing: PeriodicTask | None = None
        # The comparison that the thumbnails were last swept after.
        self._swept: int | None = None

    def run(self) -> None:
        """For as long as this process holds the lock."""
        with self._index_queue.verification.held(wait=False) as lost:
            while lost and not lost.is_set():
                self._compare_if_due()
                self._sweep_thumbnails()
                lost.wait(STEP_SECONDS)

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
        self._writer.repair()
        compare(self._app, self._index)

    def _sweep_thumbnails(self) -> None:
        """Those of images that went while the index did not know of them."""
        compared = self._index_queue.compared()
        if compared == self._swept or not self._index_queue.is_through(0):
            return
        thumbnails, wanted = Thumbnails(self._app.images, self._app.results), HashedSet()
        with self._index_queue.reading():
            if (table := self._index.open()) is None:
                return
            for page in scan(table, "key", "etag"):
                wanted.add(thumbnails.stem(row["key"], row["etag"]) for row in page)
        thumbnails.keep_only(wanted)
        self._swept = compared
