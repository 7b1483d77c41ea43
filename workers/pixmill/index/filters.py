"""Filters for a search or an export, by tag, prefix and date taken."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Self

from pixmill.errors import BadRequest
from pixmill.storage.keys import MAX_KEY_BYTES, as_key

if TYPE_CHECKING:
    from pixmill.app import App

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
    # The fleet's key prefixes, and whether the index may still hold rows that they leave out.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    is_scope_new: bool = False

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

    def within(self, app: "App") -> Self:
        """These filters, for the fleet as it is now: they also hide the keys that it excludes."""
        scope = app.config().intake
        # Once the index has caught up it has no such rows, and a search is quicker with no filter.
        is_new = bool(scope.include or scope.exclude) and not app.index_queue.is_through(0)
        return replace(
            self, include=tuple(scope.include), exclude=tuple(scope.exclude), is_scope_new=is_new
        )

    def sql(self, *others: str) -> str | None:
        """A WHERE clause for these filters and `others`. None if there are no conditions."""
        conditions = [*others, *(f"array_has(tags, {quoted(tag)})" for tag in self.tags)]
        if self.prefix:
            conditions.append(_under(self.prefix))
        if self.is_scope_new and self.include:
            conditions.append(_under(*self.include))
        if self.is_scope_new and self.exclude:
            conditions.append(f"NOT {_under(*self.exclude)}")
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


def _under(*prefixes: str) -> str:
    return "(" + " OR ".join(f"starts_with(key, {quoted(one)})" for one in prefixes) + ")"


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
