"""Groups of images that are one picture: the same bytes, or resized or recompressed."""

import threading
import time
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from pixmill.index import reading
from pixmill.index.filters import Filters
from pixmill.index.rows import DECODED
from pixmill.index.store import Index, Table
from pixmill.state.index_queue import IndexQueue
from pixmill_models.duplicates import copies, fingerprints

FACTS = ["key", "etag", "sha256", "bytes", "width", "height"]
CHUNK = 8192


class Copy(BaseModel):
    key: str
    etag: str
    sha256: str | None
    bytes: int
    width: int
    height: int


class Group(BaseModel):
    # Whether they all have the same bytes.
    exact: bool
    # The total size of all but the first.
    spare_bytes: int
    # The one with the most pixels comes first, and each of the others is a copy of that.
    images: list[Copy]


def find_duplicates(index: Index, index_queue: IndexQueue, filters: Filters) -> list[Group]:
    """Groups of copies, the most wasteful first. This reads no image, and deletes nothing."""
    with index_queue.reading(), index.searching() as table:
        if table is None:
            return []
        query = table.search().where(filters.sql(DECODED)).select([*FACTS, "sketch"])
        rows = _best_first(query.with_row_id(True).to_arrow())
        originals = _originals(table, rows)
    is_grouped = np.bincount(originals, minlength=len(rows))[originals] > 1
    members: defaultdict[int, list[Copy]] = defaultdict(list)
    facts = rows.select(FACTS).filter(pa.array(is_grouped, pa.bool_())).to_pylist()
    for original, row in zip(originals[is_grouped].tolist(), facts, strict=True):
        members[original].append(Copy(**row))
    groups = [
        Group(
            exact=len({image.sha256 for image in images}) == 1,
            spare_bytes=sum(image.bytes for image in images[1:]),
            images=images,
        )
        for images in members.values()
    ]
    return sorted(groups, key=lambda group: (-group.spare_bytes, group.images[0].key))


class DuplicatesCache:
    """Caches the last result until the index changes, and for at least ten times its run time."""

    def __init__(self, index: Index, index_queue: IndexQueue) -> None:
        self._index_queue = index_queue
        self._index = index
        self._lock = threading.Lock()
        self._groups: list[Group] = []
        self._filters: Filters | None = None
        self._version: object = None
        self._good_until = 0.0

    def groups(self, filters: Filters) -> tuple[list[Group], bool]:
        """The groups, and whether the index has changed since they were found."""
        with self._lock:
            started, table = time.monotonic(), self._index.open()
            version = None if table is None else (table.name, table.version)
            if filters != self._filters or (
                version != self._version and started > self._good_until
            ):
                self._groups = find_duplicates(self._index, self._index_queue, filters)
                self._filters, self._version = filters, version
                self._good_until = started + 10 * (time.monotonic() - started)
            return self._groups, version != self._version


def count_without_fingerprint(index: Index, filters: Filters) -> int:
    """The number of images whose records have no fingerprint."""
    with index.searching() as table:
        return 0 if table is None else int(table.count_rows(filters.sql(DECODED, "sketch IS NULL")))


def _best_first(rows: pa.Table) -> pa.Table:
    rows = rows.append_column("pixels", pc.multiply(rows["width"], rows["height"]))
    rows = rows.append_column("key_length", pc.utf8_length(rows["key"]))
    order = [("pixels", "descending"), ("bytes", "descending"), ("key_length", "ascending")]
    return rows.sort_by([*order, ("key", "ascending")])


def _originals(table: Table, rows: pa.Table) -> NDArray[np.int64]:
    """For each row, the best row that it is a copy of, which may be itself."""
    digests = pc.coalesce(rows["sha256"], rows["key"])
    same_bytes = pc.index_in(digests, digests).to_numpy().astype(np.int64)
    has_sketch = pc.is_valid(rows["sketch"]).to_numpy()
    distinct = np.flatnonzero((same_bytes == np.arange(len(rows))) & has_sketch)
    sketches = _stacked(rows["sketch"].take(distinct), copies.BITS // 8).view(np.uint64)
    pairs = distinct[copies.candidates(sketches)]

    # Only the fingerprints of candidates are read.
    involved = np.unique(pairs)
    ids = rows["_rowid"].to_numpy()[involved]
    stacked = np.empty((len(ids), fingerprints.BYTES), np.uint8)
    for part in np.array_split(np.argsort(ids), len(ids) // CHUNK + 1):
        column = reading.take(table, ids[part].tolist(), "fingerprint")["fingerprint"]
        stacked[part] = _stacked(column, fingerprints.BYTES)
    sides = pc.min_element_wise(rows["width"], rows["height"]).to_numpy()[involved]

    originals = np.arange(len(rows))
    for group in copies.groups(stacked, sides, np.searchsorted(involved, pairs)):
        originals[involved[group]] = involved[group[0]]
    chosen: NDArray[np.int64] = originals[same_bytes]
    return chosen


def _stacked(column: Any, width: int) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(column.to_pylist()), np.uint8).reshape(-1, width)
