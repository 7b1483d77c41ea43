"""The user's cache folder, for what is slow to build and safe to delete."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock


def cache_folder() -> Path:
    folder = os.environ.get("PIXMILL_CACHE") or platformdirs.user_cache_dir("pixmill")
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path's raises for ~nobody


def lock_for(path: Path) -> FileLock:
    """A lock that lets one process at a time build `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f"{path.name}.lock"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, then rename it to `path`, so that no reader sees half a file."""
    draft = path.with_name(f"draft-{path.name}")
    yield draft
    draft.replace(path)


def built_once(path: Path, build: Callable[[], bytes]) -> Path:
    """Return `path`, building it first if it is missing. Other processes wait for the builder."""
    if not path.exists():
        with lock_for(path):
            if not path.exists():
                with replacing(path) as draft:
                    draft.write_bytes(build())
    return path
