"""From the files of a batch to the squares that its networks take, on the CPU or on a device."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from pixmill_models.decoding.detail import MEASURED, Detail, detail_of
from pixmill_models.decoding.long_images import grid, is_long
from pixmill_models.decoding.picture import Picture, decode
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.formats import Buffer
from pixmill_models.pixels import Pixels, Square
from pixmill_models.runtime.devices import Device


@dataclass(frozen=True, kw_only=True)
class Divided:
    """The parts of a very long image, in order, without those that are blank."""

    # Always numpy arrays.
    squares: dict[Square, list[Pixels]]
    # That of the sharpest part. Squashing hides blur, and thin lines too.
    detail: Detail


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """One image, ready for the networks. The first five fields are those of `Picture`."""

    format: str
    width: int
    height: int
    taken_at: str | None
    warning: str | None
    # Both are None unless fingerprints were asked for.
    fingerprint: bytes | None
    detail: Detail | None
    # (side, side, 3) bytes of RGB: numpy arrays with no device, else tensors on the device.
    squares: dict[Square, Any]
    divided: Divided | None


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
        squares = {square: square.fit(picture) for square in self._squares}
        self._prepared.append(
            Prepared(
                format=picture.format,
                width=picture.width,
                height=picture.height,
                taken_at=picture.taken_at,
                warning=picture.warning,
                fingerprint=fingerprint(picture.pixels) if self._fingerprints else None,
                detail=_detail(picture, squares) if self._fingerprints else None,
                squares=squares,
                divided=divide(picture, self._squares),
            )
        )

    def finish(self) -> list[Prepared]:
        prepared, self._prepared = self._prepared, []
        return prepared


def _detail(picture: Picture, squares: dict[Square, Pixels]) -> Detail:
    square = squares[MEASURED] if MEASURED in squares else MEASURED.fit(picture)
    return detail_of(square, (picture.width, picture.height))


def divide(picture: Picture, squares: Collection[Square]) -> Divided | None:
    """None unless the picture is very long, and has a part that is not blank."""
    size = picture.width, picture.height
    if not is_long(size):
        return None
    (across, down), fitted = (
        grid(size),
        {one: one.fit_parts(picture) for one in {*squares, MEASURED}},
    )
    details = [detail_of(part, (size[0] // across, size[1] // down)) for part in fitted[MEASURED]]
    if not (kept := [number for number, detail in enumerate(details) if not detail.is_blank]):
        return None
    return Divided(
        squares={square: [fitted[square][number] for number in kept] for square in squares},
        detail=max(details, key=lambda detail: detail.sharpness),
    )


def views_of(picture: Picture, square: Square) -> list[Pixels]:
    """What the backbone is shown: the whole picture, or the parts of a very long one."""
    divided = divide(picture, [square])
    return divided.squares[square] if divided else [square.fit(picture)]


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
