"""Deleting the index's files that no version of the table in use refers to."""

from collections.abc import Callable
from typing import Any

from pixmill.index.store import CURRENT
from pixmill.storage import Bucket

# Where Lance puts what a commit then refers to.
FOLDERS = ("data/", "_deletions/", "_indices/", "_transactions/")


def delete_uncommitted(results: Bucket, root: str, dataset: Any) -> None:
    """What a killed or failed write left under `root`, which Lance would keep for a week.

    Only files from before the oldest version go. Their writer can no longer commit, because the
    version that it started from is gone.
    """
    files = [one for page in results.pages(root) for one in page]
    oldest = min((one.modified for one in files if one.key.endswith(".manifest")), default=0)
    tracked = set(dataset.tracked_files().read_all()["path"].to_pylist())
    for file in files:
        path = file.key.removeprefix(root)
        if file.modified < oldest and path.startswith(FOLDERS) and path not in tracked:
            results.delete(file.key)


def delete_other_tables(
    results: Bucket, prefix: str, root: str, *, may_be_in_use: Callable[[], bool]
) -> None:
    """All under `prefix` but the table at `root`."""
    for page in results.pages(prefix):
        others = [one.key for one in page if not one.key.startswith((prefix + CURRENT, root))]
        # Asked after listing them: they may be those of a rebuild that has begun since.
        if others and may_be_in_use():
            return
        for key in others:
            results.delete(key)
