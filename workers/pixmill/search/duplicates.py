"""Groups of images that are one picture: the same bytes, or resized or recompressed."""

import json
import math
import threading
import time
from collections import defaultdict
from typing import Any, NamedTuple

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
from pixmill.storage import Bucket, Missing, Refused
from pixmill_models.duplicates import copies, detail, fingerprints, grouping
from pixmill_models.formats import MAX_PIXELS, BadImage

FACTS = ["key", "etag", "sha256", "bytes", "width", "height"]
CHUNK = 8192
# How long one request to the web server may start comparing files for. The next goes on.
COMPARING_SECONDS = 5

_Rows = NDArray[np.int64]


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


class _Candidates(NamedTuple):
    # The rows that may be copies, and their fingerprints.
    rows: _Rows
    prints: fingerprints.Fingerprints
    # Places in those two.
    pairs: copies.Pairs


class FileComparer:
    """Reads and compares the files of copies that are in doubt, and remembers its verdicts."""

    def __init__(self, images: Bucket) -> None:
        self._images = images
        self._verdicts: dict[tuple[str, str], bool] = {}
        self._seconds = math.inf
        self._until: float | None = None
        # Whether it has taken a pair to differ for lack of time.
        self.ran_out_of_time = False

    def allow(self, seconds: float) -> None:
        """From the next comparison on."""
        self._seconds, self._until, self.ran_out_of_time = seconds, None, False

    def are_same(self, better: Copy, worse: Copy) -> bool:
        pair = better.sha256 or better.etag, worse.sha256 or worse.etag
        if pair not in self._verdicts:
            now = time.monotonic()
            self._until = self._until or now + self._seconds
            if now > self._until:
                self.ran_out_of_time = True
                return False
            try:
                files = self._read(better), self._read(worse)
                # A worker has decoded both, so they are within its limit.
                most = max(better.width * better.height, MAX_PIXELS)
                self._verdicts[pair] = detail.are_same(*files, max_pixels=most)
            except (Missing, Refused, BadImage):
                return False
        return self._verdicts[pair]

    def _read(self, image: Copy) -> bytes:
        with self._images.open(image.key) as (version, body):
            if version.etag != image.etag:
                raise Missing(f"'{image.key}' has changed.")
            return body.read()


def find_duplicates(
    index: Index, index_queue: IndexQueue, filters: Filters, files: FileComparer | None = None
) -> list[Group]:
    """Groups of copies, the most wasteful first. This reads only the images that are in doubt."""
    with index_queue.reading(), index.searching() as table:
        if table is None:
            return []
        query = table.search().where(filters.sql(DECODED)).select([*FACTS, "sketch"])
        rows = _best_first(query.with_row_id(True).to_arrow())
        digests = pc.coalesce(rows["sha256"], rows["key"])
        same_bytes = pc.index_in(digests, digests).to_numpy().astype(np.int64)
        candidates = _candidates(table, rows, same_bytes)
    originals = _originals(rows, candidates, files or FileComparer(index.images))[same_bytes]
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
        self._files = FileComparer(index.images)
        self._lock = threading.Lock()
        self._groups: list[Group] = []
        self._filters: Filters | None = None
        self._version: object = None
        self._good_until = 0.0

    def groups(self, filters: Filters) -> tuple[list[Group], bool]:
        """The groups, and whether asking again may give others."""
        with self._lock:
            started, table = time.monotonic(), self._index.open()
            version = None if table is None else (table.name, table.version)
            is_outdated = version != self._version and started > self._good_until
            if filters != self._filters or is_outdated or self._files.ran_out_of_time:
                self._filters = None  # in case this fails
                self._files.allow(COMPARING_SECONDS)
                self._groups = find_duplicates(self._index, self._index_queue, filters, self._files)
                self._filters, self._version = filters, version
                self._good_until = started + 10 * (time.monotonic() - started)
            return self._groups, version != self._version or self._files.ran_out_of_time


def count_without_fingerprint(index: Index, filters: Filters) -> int:
    """The number of images whose records have no fingerprint."""
    with index.searching() as table:
        return 0 if table is None else int(table.count_rows(filters.sql(DECODED, "sketch IS NULL")))


def _best_first(rows: pa.Table) -> pa.Table:
    rows = rows.append_column("pixels", pc.multiply(rows["width"], rows["height"]))
    rows = rows.append_column("key_length", pc.utf8_length(rows["key"]))
    order = [("pixels", "descending"), ("bytes", "descending"), ("key_length", "ascending")]
    return rows.sort_by([*order, ("key", "ascending")])


def _candidates(table: Table, rows: pa.Table, same_bytes: _Rows) -> _Candidates:
    has_sketch = pc.is_valid(rows["sketch"]).to_numpy()
    distinct = np.flatnonzero((same_bytes == np.arange(len(rows))) & has_sketch)
    sketches = _stacked(rows["sketch"].take(distinct), copies.BITS // 8).view(np.uint64)
    pairs = distinct[copies.candidates(sketches)]

    # Only the fingerprints of candidates are read.
    involved = np.unique(pairs)
    ids = rows["_rowid"].to_numpy()[involved]
    prints = np.empty((len(ids), fingerprints.BYTES), np.uint8)
    may_join = np.empty(len(ids), np.bool)
    for part in np.array_split(np.argsort(ids), len(ids) // CHUNK + 1):
        column = reading.take(table, ids[part].tolist(), "fingerprint")["fingerprint"]
        prints[part] = _stacked(column, fingerprints.BYTES)
        records = reading.take(table, ids[part].tolist(), "record")["record"]
        may_join[part] = list(map(_may_join, records.to_pylist()))
    pairs = np.searchsorted(involved, pairs)
    return _Candidates(involved, prints, pairs[may_join[pairs].all(axis=1)])


def _may_join(record: str) -> bool:
    """No JPEG can stand in for a RAW file, and no damaged file for a whole one."""
    image = json.loads(record)["image"]
    return image["format"] != "RAW" and not image.get("warning")


def _originals(rows: pa.Table, candidates: _Candidates, files: FileComparer) -> _Rows:
    """For each row, the best row that it is a copy of, which may be itself."""
    involved = candidates.rows
    facts = rows.select(FACTS).take(involved).combine_chunks()
    sizes = np.stack([facts[side].to_numpy() for side in ("width", "height")], axis=1)

    def confirm(*pair: int) -> bool:
        return files.are_same(*(Copy(**facts.slice(row, 1).to_pylist()[0]) for row in pair))

    originals = np.arange(len(rows))
    for group in grouping.groups(candidates.prints, sizes, candidates.pairs, confirm):
        originals[involved[group]] = involved[group[0]]
    return originals


def _stacked(column: Any, width: int) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(column.to_pylist()), np.uint8).reshape(-1, width)
