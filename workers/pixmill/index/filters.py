"""Filters for a search or an export, by tag, prefix and date taken."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pixmill.errors import BadRequest
from pixmill.storage.keys import MAX_KEY_BYTES, as_key

MAX_TAGS = 20
_MOMENT = re.compile(
    r"(\d{4})(?:[-/.:](\d\d?)(?:[-/.:](\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d))?)?)?)?",
    re.ASCII | re.IGNORECASE,
)
# The length of an ISO 8601 time that ends at the year, the month, the day and so on.
_LENGTHS = (4, 7, 10, 13, 16, 19)


@dataclass(frozen=True, kw_only=True)
class Filters:
    # An image must have them all.
    tags: tuple[str, ...] = ()
    prefix: str = ""
    # The start of an ISO 8601 time, such as "2014-07". Both ends are included.
    since: str = ""
    until: str = ""

    @classmethod
    def parse(
        cls, *, tags: Sequence[str] = (), prefix: str = "", since: str = "", until: str = ""
    ) -> Self:
        if len(tags) > MAX_TAGS:
            raise BadRequest(f"Filter by at most {MAX_TAGS} tags.")
        if any(len(as_key(text).encode()) > MAX_KEY_BYTES for text in (*tags, prefix)):
            raise BadRequest(f"A tag or a prefix has at most {MAX_KEY_BYTES:,} bytes.")
        since, until = _moment(since), _moment(until)
        if until and since[: len(until)] > until:
            raise BadRequest(f"The dates are the wrong way round: {since} is after {until}.")
        wanted = tuple(folded(as_key(tag)) for tag in tags if tag.strip())
        return cls(tags=wanted, prefix=as_key(prefix), since=since, until=until)

    def sql(self, *others: str) -> str | None:
        """A WHERE clause for these filters and `others`. None if there are no conditions."""
        conditions = [*others, *(f"array_has(tags, {quoted(tag)})" for tag in self.tags)]
        if self.prefix:
            conditions.append(f"starts_with(key, {quoted(self.prefix)})")
        if self.since:
            conditions.append(f"taken_at >= {quoted(self.since)}")
        if self.until:
            # A tilde sorts after every character of a time, so the whole period is included.
            conditions.append(f"taken_at < {quoted(self.until + '~')}")
        return " AND ".join(conditions) or None


def folded(tag: str) -> str:
    return " ".join(unicodedata.normalize("NFC", tag).casefold().split())


def quoted(text: str) -> str:
    """A string literal in Lance's SQL, where a backslash is not an escape."""
    return "'" + text.replace("'", "''") + "'"


def key_in(keys: Sequence[str]) -> str:
    return f"key IN ({', '.join(map(quoted, keys))})"


def _moment(text: str) -> str:
    if not text.strip():
        return ""
    found = _MOMENT.fullmatch(text.strip())
    numbers = [int(part) for part in found.groups() if part] if found else []
    try:
        year, month, day, hour, minute, second = numbers + [0, 1, 1, 0, 0, 0][len(numbers) :]
        return datetime(year, month, day, hour, minute, second).isoformat()[
            : _LENGTHS[len(numbers) - 1]
        ]
    except ValueError:
        raise BadRequest(
            f"'{text:.40}' is not a date. Write the year first: 2014, 2014-07 or 2014-07-12."
        ) from None
