"""From pairs that may be copies to groups in which each picture is a copy of the first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from pixmill_models.duplicates import copies
from pixmill_models.duplicates.copies import Pairs
from pixmill_models.duplicates.fingerprints import Fingerprints

# Pairs to compare at once.
CHUNK = 4096
# A picture is linked to only this many better ones, the most alike.
MOST_LINKS = 3
# Look-alikes that differ this often are a series, such as invoices. The rest are not read.
MOST_MISMATCHES = 200
THREADS = 4

_Rows = NDArray[np.int64]
_Links = dict[int, list[int]]
# Given two rows, the better first: whether their files show the same in every detail.
Confirm = Callable[[int, int], bool]


@dataclass(frozen=True)
class _Pictures:
    prints: Fingerprints
    # (n, 2): width and height.
    sizes: NDArray[np.int64]

    def are_alike(self, one: _Rows, other: _Rows) -> NDArray[np.bool]:
        """Which pairs may be copies. No fingerprint can show another digit on the same form."""
        first, second, sides = self.prints[one], self.prints[other], self._sides(one, other)
        alike = copies.are_copies(first, second, sides)
        alike[~alike] = copies.are_recoloured(first[~alike], second[~alike], sides[~alike])
        return alike

    def have_same_colours(self, one: _Rows, other: _Rows) -> NDArray[np.bool]:
        return copies.are_copies(self.prints[one], self.prints[other], self._sides(one, other))

    def _sides(self, one: _Rows, other: _Rows) -> NDArray[np.int64]:
        return np.minimum(self.sizes[one], self.sizes[other]).min(axis=1)

    def distance(self, one: _Rows, other: _Rows) -> NDArray[np.floating]:
        return np.square(self.prints[one].astype(np.float32) - self.prints[other]).mean(axis=1)


def groups(
    prints: Fingerprints, sizes: NDArray[np.int64], pairs: Pairs, confirm: Confirm
) -> list[list[int]]:
    """Rows that are copies of the first row of their group. Put the best pictures first.

    `sizes` has each one's width and height. `confirm` is called from several threads.
    """
    pictures = _Pictures(prints, sizes)
    links = _links(pictures, pairs)

    def split(rows: list[int]) -> list[list[int]]:
        return list(_split(pictures, links, rows, _giving_up(confirm)))

    threads = ThreadPoolExecutor(THREADS)
    try:
        return list(chain.from_iterable(threads.map(split, _connected(links))))
    finally:
        threads.shutdown(cancel_futures=True)


def _giving_up(confirm: Confirm) -> Confirm:
    mismatches = 0

    def limited(better: int, worse: int) -> bool:
        nonlocal mismatches
        is_same = mismatches < MOST_MISMATCHES and confirm(better, worse)
        mismatches += not is_same
        return is_same

    return limited


def _links(pictures: _Pictures, pairs: Pairs) -> _Links:
    betters: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
    for part in np.array_split(pairs, len(pairs) // CHUNK + 1):
        alike = part[pictures.are_alike(*part.T)]
        distances = pictures.distance(*alike.T).tolist()
        for (better, worse), distance in zip(alike.tolist(), distances, strict=True):
            betters[worse].append((distance, better))
    links: _Links = defaultdict(list)
    for worse, candidates in betters.items():
        for _, better in sorted(candidates)[:MOST_LINKS]:
            links[better].append(worse)
            links[worse].append(better)
    return links


def _connected(links: _Links) -> Iterator[list[int]]:
    seen: set[int] = set()
    for first in sorted(links):
        if first not in seen:
            yield sorted(_reached(links, first, seen, lambda near: near))


def _split(
    pictures: _Pictures, links: _Links, rows: list[int], confirm: Confirm
) -> Iterator[list[int]]:
    """Being a copy of a copy is not enough, or a time-lapse would be one group."""
    taken: set[int] = set()
    for first in rows:

        def copies_among(near: list[int], first: int = first) -> list[int]:
            alike = pictures.are_alike(np.full(len(near), first), np.array(near))
            return [row for row in compress(near, alike) if confirm(first, row)]

        if first not in taken and len(group := _reached(links, first, taken, copies_among)) > 1:
            yield group + list(_without_profiles(pictures, links, group, taken, confirm))


def _without_profiles(
    pictures: _Pictures, links: _Links, group: list[int], taken: set[int], confirm: Confirm
) -> Iterator[int]:
    """A copy that lost its colour profile matches only the member that has that profile."""
    for member in group[1:]:
        for row in sorted(set(links[member]) - taken):
            pair = sorted((member, row))
            if not pictures.have_same_colours(*np.array([pair]).T)[0] and confirm(*pair):
                taken.add(row)
                yield row


def _reached(
    links: _Links, first: int, taken: set[int], admit: Callable[[list[int]], Iterable[int]]
) -> list[int]:
    """`first`, and the rows that links lead to through admitted rows. They are added to `taken`."""
    found, tried, latest = [], {first}, [first]
    while latest:
        found += latest
        taken.update(latest)
        near = sorted({row for one in latest for row in links[one]} - taken - tried)
        tried.update(near)
        latest = list(admit(near)) if near else []
    return found
