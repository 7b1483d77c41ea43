"""File locks, which the system releases when their process dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def holding(path: Path, *, shared: bool = False) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def is_held(path: Path, *, include_shared: bool = False) -> bool:
    """Whether the lock is held exclusively or, with `include_shared`, in any way."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_NB | (fcntl.LOCK_EX if include_shared else fcntl.LOCK_SH))
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
