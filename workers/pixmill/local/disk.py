"""Whether the disk has room for the local stack. A full one makes servers fail in obscure ways."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from pixmill.errors import PixmillError

# What the servers write in order to start, with a margin.
LEAST_BYTES = 20_000_000


def require_space(folder: Path) -> None:
    if (free := shutil.disk_usage(folder).free) < LEAST_BYTES:
        raise PixmillError(
            f"The disk that holds {folder} is full: {decimal(free)} are free. "
            "Free some space, and try again."
        )
