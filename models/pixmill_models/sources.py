"""Where training and evaluation get an image from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pixmill_models.formats import BadImage
from pixmill_models.pixels import Vectors


@dataclass(frozen=True, kw_only=True)
class Known:
    """What a record already holds for an image's current bytes."""

    sha256: str
    # By the name of the model that made each.
    vectors: dict[str, Vectors]


class Source(Protocol):
    def read(self) -> bytes:
        """Raises `BadImage` if this one image cannot be read."""
        ...

    def known(self, sha256: str | None = None) -> Known | None:
        """Called before the image is read and, if that returns None, again with its digest."""
        ...


@dataclass(frozen=True)
class File:
    path: Path

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise BadImage("unreadable", f"Cannot read it: {error.strerror}.") from error

    def known(self, sha256: str | None = None) -> Known | None:
        return None


@dataclass(frozen=True, kw_only=True)
class Labelled:
    # As the user wrote it.
    name: str
    source: Source
    labels: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()
