"""Finding the images under local paths, and the key to upload each one to."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pixmill.errors import PixmillError
from pixmill.storage.keys import as_key
from pixmill_models.formats import HEAD_BYTES, BadImage, named_like_image, screen

# Folders of thumbnails and deleted files, which desktops and NAS devices keep among photos.
HIDDEN = (".", "@eaDir", "$RECYCLE.BIN", "__MACOSX")


@dataclass(frozen=True, kw_only=True)
class LocalFile:
    path: Path
    # The folder's name plus the path inside it; for a file given by itself, its name.
    key: str


@dataclass(kw_only=True)
class Found:
    images: list[LocalFile] = field(default_factory=list)
    # How many files are not images.
    others: int = 0
    # Folders that were not entered.
    hidden: list[Path] = field(default_factory=list)
    # One line for each file or folder that cannot be read.
    problems: list[str] = field(default_factory=list)


def find_images(paths: Sequence[Path]) -> Found:
    for path in paths:
        if not path.exists():
            raise PixmillError(f"There is no file or folder '{path}'.")
    found = Found()
    for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100
        for file in _walk(path, (), found):
            try:
                is_wanted = is_image(file, name=file.name)
            except OSError as error:
                found.problems.append(f"Cannot read {file}: {error.strerror}.")
                continue
            if is_wanted:
                key = as_key(file.relative_to(path.parent).as_posix())
                found.images.append(LocalFile(path=file, key=key))
            else:
                found.others += 1
    if not found.images:
        where = ", ".join(f"'{path}'" for path in paths)
        raise PixmillError(
            found.problems[0] if found.problems else f"There are no images in {where}."
        )
    return found


def _walk(path: Path, above: tuple[Path, ...], found: Found) -> Iterator[Path]:
    """Links are followed, except one that leads back to a folder above it."""
    try:
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            for child in sorted(path.iterdir()):
                if child.name.startswith(HIDDEN) and child.is_dir():
                    found.hidden.append(child)
                else:
                    yield from _walk(child, (*above, real), found)
    except OSError as error:
        found.problems.append(f"Cannot read {path}: {error.strerror}.")


def is_image(path: Path, *, name: str) -> bool:
    """Bad images count: their records will say what is wrong with them."""
    if path.exists() and not path.is_file():
        return False
    if named_like_image(name):
        return True
    if not path.exists():
        return False
    with path.open("rb") as file:
        try:
            return screen(name, file.read(HEAD_BYTES))
        except BadImage:
            return True
