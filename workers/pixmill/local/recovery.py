"""Gets a server past damaged files, where nothing in them is the only copy."""

import logging
import re
import shutil
from pathlib import Path

from pixmill.local.home import Home

log = logging.getLogger(__name__)

# For each server: how its log marks a start, and how it says that it cannot load its files.
SIGNS = {
    "redis": ("Redis is starting", r" # .*(append.only file|AOF|RDB)"),
    "prometheus": ("Starting Prometheus", r"opening storage failed"),
}
# A server reports these in the same words, and its files are fine.
NOT_DAMAGE = r"(?i)no space left|quota exceeded|permission denied|read-only file|lock DB directory"
CONSEQUENCES = {
    "redis": "It is rebuilt from the buckets, and no finished image is processed again.",
    "prometheus": "The history of the metrics starts again.",
}


def recover(home: Home, server: str) -> None:
    """Call when `server` has ended. If damaged files ended it, its next start will work."""
    start, damage = SIGNS[server]
    said = home.log(server).read_text(errors="replace").rpartition(start)[2]
    if "Ready to accept" in said or not re.search(damage, said) or re.search(NOT_DAMAGE, said):
        return
    data = home.data(server)
    if sum(map(_trim_zeros, data.glob("appendonlydir/*.incr.aof"))):
        notice = "Redis's append-only file ended in zeros, as after a power cut. They were removed."
    else:
        notice = (
            f"{server.title()}'s data was damaged, and is now in {_set_aside(home, data)}. "
            f"{CONSEQUENCES[server]}"
        )
    log.warning("%s", notice)
    with home.notices.open("a") as notices:
        print(notice, file=notices)


def _trim_zeros(path: Path) -> bool:
    """Redis loads a file that ends early, so this keeps all that was written before the zeros."""
    content = path.read_bytes()
    length = len(content.rstrip(b"\0"))
    with path.open("r+b") as file:
        file.truncate(length)
    return length < len(content)


def _set_aside(home: Home, data: Path) -> Path:
    aside = home.damaged / data.name
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    for path in list(data.iterdir()):
        shutil.move(path, aside)
    return aside
