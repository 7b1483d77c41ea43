"""From the files of a batch to the squares that its networks take, on the CPU or on a device."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from pixmill_models.decoding.picture import decode
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.formats import Buffer
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Device


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """One image, ready for the networks. The first five fields are those of `Picture`."""

    format: str
    width: int
    height: int
    taken_at: str | None
    warning: str | None
    # None unless fingerprints were asked for.
    fingerprint: bytes | None
    # (side, side, 3) bytes of RGB: numpy arrays with no device, else tensors on the device.
    squares: dict[Square, Any]


class Preprocessor(Protocol):
    """Collects one batch at a time. It may be reused, but not shared between threads."""

    def add(self, data: Buffer) -> None:
        """Decode a file now, keeping no reference to `data`. If this raises, nothing is added.

        `BadImage` always means a fault of the file, never one of the device.
        """
        ...

    def finish(self) -> list[Prepared]:
        """One for each successful `add`, in order. Leaves it empty, even if this raises."""
        ...


class PillowPreprocessor:
    """Does all the work in `add`, on the CPU."""

    def __init__(self, squares: Collection[Square], *, fingerprints: bool, max_pixels: int) -> None:
        self._squares = tuple(squares)
        self._side = decoding_side(squares)
        self._fingerprints = fingerprints
        self._max_pixels = max_pixels
        self._prepared: list[Prepared] = []

    def add(self, data: Buffer) -> None:
        picture = decode(data, side=self._side, max_pixels=self._max_pixels)
        self._prepared.append(
            Prepared(
                format=picture.format,
                width=picture.width,
                height=picture.height,
                taken_at=picture.taken_at,
                warning=picture.warning,
                fingerprint=fingerprint(picture.pixels) if self._fingerprints else None,
                squares={square: square.fit(picture) for square in self._squares},
            )
        )

    def finish(self) -> list[Prepared]:
        prepared, self._prepared = self._prepared, []
        return prepared


def decoding_side(squares: Collection[Square]) -> int:
    """The `side` to decode at: the largest square's, or with none, enough for a fingerprint."""
    return max((square.side for square in squares), default=224)


def new_preprocessor(
    squares: Collection[Square], *, device: Device | None, fingerprints: bool, max_pixels: int
) -> Preprocessor:
    """With no device, Pillow does the work and torch is not imported."""
    if device is None:
        return PillowPreprocessor(squares, fingerprints=fingerprints, max_pixels=max_pixels)

    from pixmill_models.decoding.device import DevicePreprocessor

    return DevicePreprocessor(
        squares, device=device, fingerprints=fingerprints, max_pixels=max_pixels
    )
