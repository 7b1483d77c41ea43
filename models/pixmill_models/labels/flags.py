"""0/1 columns, in the ways that people and spreadsheets write yes and no."""

import re
from collections import Counter
from collections.abc import Iterable

TICKS = frozenset("✓✔☑✅")
# Excel saves TRUE and FALSE in the user's language.
_YES = {"true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar", "ja", "oui"}
_NO = {"false", "f", "no", "n", "-", "falsch", "faux", "falso", "onwaar", "nein", "non", "☐", ""}
_WORDS = dict.fromkeys(_YES | TICKS, True) | dict.fromkeys(_NO, False) | {"1": True, "0": False}
_NUMBER = re.compile(r"\+?\d+([.,]\d+)?([eE][+-]?\d+)?")


def flag(cell: str) -> bool | None:
    """Whether a cell says yes. None if it says neither yes nor no."""
    known = _WORDS.get(cell.lower())
    if known is None and _NUMBER.fullmatch(cell):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return known


def mostly_flags(cells: Iterable[str]) -> bool:
    """Whether a column is meant as 0/1, even if some of its values are neither."""
    counts = Counter(filter(None, cells))
    flags = sum(count for cell, count in counts.items() if flag(cell) is not None)
    return flags > 0 and 2 * flags >= counts.total()


def some_flags(cells: Iterable[str]) -> bool:
    """Whether a column says yes anywhere, and is not a count or a rating."""
    values = set(cells)
    is_count = any(value.isdecimal() and flag(value) is None for value in values)
    return any(map(flag, values)) and not is_count
