"""The error for a model that cannot be used as asked."""

from collections.abc import Sequence


class ModelError(Exception):
    """A checkpoint, device or word list is unusable. The message says which, in one line."""


def some(names: Sequence[str], *, most: int = 10, joiner: str = ", ") -> str:
    """Join the first `most` names and count the rest, for a message."""
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return joiner.join([*names[:most], *more])


def first_line(error: Exception) -> str:
    """The first line of a library's error, for a message."""
    return str(error).strip().partition("\n")[0]
