"""A set of millions of names in little memory."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np


class HashedSet:
    """Keeps an 8-byte hash of each name. Add them all first: a lookup after an add sorts again."""

    def __init__(self) -> None:
        self._hashes = array("q")
        self._is_sorted = True

    def add(self, names: Iterable[object]) -> None:
        self._hashes.extend(map(hash, names))
        self._is_sorted = False

    def count(self, name: object) -> int:
        if not self._is_sorted:
            np.frombuffer(self._hashes, np.int64).sort()
            self._is_sorted = True
        return bisect_right(self._hashes, hash(name)) - bisect_left(self._hashes, hash(name))

    def __contains__(self, name: object) -> bool:
        return self.count(name) > 0
