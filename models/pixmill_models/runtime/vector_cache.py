"""One model's vectors in the user's cache folder, by the SHA-256 of each image."""

import hashlib
import sqlite3
import threading
from collections.abc import Mapping

import numpy as np

from pixmill_models.pixels import Vectors
from pixmill_models.runtime.cache import cache_folder

# float16, as in a record, so that a model trains on the same numbers that it gets in use.
STORED = "<f2"


class VectorCache:
    def __init__(self, model: str) -> None:
        path = cache_folder() / "vectors" / f"{hashlib.sha256(model.encode()).hexdigest()[:16]}-v1"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(f"{path}.sqlite", timeout=60, check_same_thread=False)
        self._database.execute("CREATE TABLE IF NOT EXISTS vectors (sha256 PRIMARY KEY, vector)")

    def get(self, sha256: str) -> Vectors | None:
        with self._lock:
            query = "SELECT vector FROM vectors WHERE sha256 = ?"
            row = self._database.execute(query, [sha256]).fetchone()
        return np.frombuffer(row[0], STORED).astype(np.float32) if row else None

    def put(self, vectors: Mapping[str, Vectors]) -> None:
        rows = [(sha256, vector.astype(STORED).tobytes()) for sha256, vector in vectors.items()]
        with self._lock, self._database:
            self._database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    def close(self) -> None:
        self._database.close()
