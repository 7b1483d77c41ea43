"""Preprocessing on a device, which leaves the CPU little but the decoding itself.

A JPEG is decoded at reduced size into a pinned buffer. When that is full it crosses in one copy,
and the device resizes the pictures, turns them upright, converts their colours and makes the
miniatures for their fingerprints. Pillow finishes any other image, whose squares are only moved.
The device measures the sharpness of them all.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixmill_models.decoding import colour, jpeg, resampling
from pixmill_models.decoding.detail import MEASURED, Detail, details_of, measure
from pixmill_models.decoding.jpeg_segments import Parts
from pixmill_models.decoding.long_images import is_long
from pixmill_models.decoding.picture import blame_file, decode, upright_size
from pixmill_models.decoding.preprocessing import Divided, Prepared, decoding_side, divide
from pixmill_models.decoding.staging import Staging
from pixmill_models.duplicates.fingerprints import SIDE, fingerprint, fingerprints_of
from pixmill_models.formats import BadImage, Buffer, identify
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Device

# Of each of the two pinned buffers.
STAGING_BYTES = 16 * 2**20
# Small pictures grow when resized, so the squares made from one buffer have a limit too.
SQUARE_PIXELS_AT_ONCE = 4 * 2**20
# Measuring holds about 1 MB for each.
MEASURED_AT_ONCE = 128
# A fingerprint is made from a square. A smaller square or picture than these would blur it.
_LEAST_FINGERPRINT_SOURCE, _SHORTEST_SIDE = 4 * SIDE, 64


@dataclass(kw_only=True, slots=True)
class _Entry:
    """An image that was added. Its squares are filled in when its buffer is sent."""

    format: str
    # Of the upright picture at full size.
    size: tuple[int, int]
    taken_at: str | None
    warning: str | None = None
    fingerprint: bytes | None = None
    detail: Detail | None = None
    squares: dict[Square, Tensor] = field(default_factory=dict)
    divided: Divided | None = None
    # What it takes up in the buffer.
    staged_bytes: int
    # The width and height of the picture in the buffer. None if finished squares are there.
    staged_size: tuple[int, int] | None = None
    orientation: int = 1
    colour_table: NDArray[np.uint8] | None = None


# Entries with their bytes on the device, by the width and height of those pictures.
_BySize = dict[tuple[int, int], list[tuple[_Entry, Tensor]]]


class DevicePreprocessor:
    def __init__(
        self, squares: Collection[Square], *, device: Device, fingerprints: bool, max_pixels: int
    ) -> None:
        self._wanted = _by_side(squares)
        self._squares = _by_side([*squares, MEASURED] if fingerprints else squares)
        self._side = decoding_side(squares)
        self._fingerprints = fingerprints
        self._max_pixels = max_pixels
        self._fingerprint_source = _fingerprint_source(self._wanted) if fingerprints else None
        self._can_resize = (
            bool(squares)
            and all(square.resample in resampling.FILTERS for square in squares)
            and (self._fingerprint_source is not None or not fingerprints)
        )
        square_pixels = sum(square.side**2 for square in self._squares)
        self._square_bytes = 3 * square_pixels
        self._most_staged = max(1, SQUARE_PIXELS_AT_ONCE // max(1, square_pixels))
        self._staging = Staging(device, max(STAGING_BYTES, self._square_bytes))
        self._clear()

    def add(self, data: Buffer) -> None:
        file = memoryview(data).cast("B")
        entry = self._stage_jpeg(file) if self._can_resize and identify(file) == "JPEG" else None
        entry = entry or self._stage_squares(data)
        self._staging.commit(entry.staged_bytes)
        self._staged.append(entry)
        self._entries.append(entry)

    def finish(self) -> list[Prepared]:
        try:
            if self._has_lost_images:
                raise RuntimeError("The device failed earlier in this batch, so run it again.")
            if self._entries:
                self._flush()
                self._wait_and_describe()
            return [_prepared(entry, self._wanted) for entry in self._entries]
        finally:
            self._clear()

    def _clear(self) -> None:
        self._entries: list[_Entry] = []
        # The entries in the buffer that is being filled, in the order of their bytes.
        self._staged: list[_Entry] = []
        # Entries that still lack a fingerprint, with their miniatures on the device.
        self._miniatures: list[tuple[list[_Entry], Tensor]] = []
        self._has_lost_images = False
        self._staging.release()

    def _stage_jpeg(self, file: memoryview) -> _Entry | None:
        """Decode it into the buffer. None if Pillow is to finish it."""
        parts = blame_file("JPEG", lambda: jpeg.read_header(file, self._max_pixels))
        scale = jpeg.scale_for(parts, self._side)
        width, height = jpeg.scaled_size(parts, scale)
        if not self._suits_device(parts, width, height):
            return None
        out = self._reserve(3 * width * height)
        try:
            width, height = blame_file("JPEG", lambda: jpeg.decode_into(out, parts, scale))
        except BadImage:
            return None  # `decode` alone judges a damaged file
        orientation, taken_at = jpeg.orientation_and_date(parts)
        profile = parts.icc_profile if parts.channels == 3 else None
        return _Entry(
            format=jpeg.format_of(parts),
            size=upright_size(parts.size, orientation),
            taken_at=taken_at,
            staged_bytes=3 * width * height,
            staged_size=(width, height),
            orientation=orientation,
            colour_table=colour.lookup_table(profile) if profile else None,
        )

    def _suits_device(self, parts: Parts, width: int, height: int) -> bool:
        """`width` and `height` are those at which it would be decoded."""
        is_plain_grey = parts.channels == 1 and colour.is_srgb(parts.icc_profile, "L")
        return (
            (parts.channels == 3 or is_plain_grey)
            and not is_long(parts.size)
            and min(width, height) >= _SHORTEST_SIDE
            and max(width, height) <= resampling.MOST_SHRINKING * self._squares[0].side
            and 3 * width * height <= self._staging.capacity
        )

    def _stage_squares(self, data: Buffer) -> _Entry:
        """Finish the image with Pillow, and put its squares in the buffer one after another."""
        picture = decode(data, side=self._side, max_pixels=self._max_pixels)
        out = self._reserve(self._square_bytes)
        if self._squares:
            np.concatenate([square.fit(picture).ravel() for square in self._squares], out=out)
        return _Entry(
            format=picture.format,
            size=(picture.width, picture.height),
            taken_at=picture.taken_at,
            warning=picture.warning,
            fingerprint=fingerprint(picture.pixels) if self._fingerprints else None,
            divided=divide(picture, self._wanted),
            staged_bytes=self._square_bytes,
        )

    def _reserve(self, size: int) -> NDArray[np.uint8]:
        if len(self._staged) >= self._most_staged or not self._staging.has_room(size):
            self._flush()
        return self._staging.reserve(size)

    def _flush(self) -> None:
        """Send the buffer, and queue the work on its pictures without waiting for it."""
        staged, self._staged = self._staged, []
        try:
            if staged:
                with self._staging.on_stream():
                    self._make_squares(staged, self._staging.send())
        except BaseException:
            self._has_lost_images = True
            self._staging.release()
            raise

    def _make_squares(self, staged: list[_Entry], moved: Tensor) -> None:
        """A torch call costs the CPU about the same for many pictures as for one, so group them."""
        finished = []
        alike: defaultdict[tuple[int, int], _BySize] = defaultdict(dict)
        pieces = moved.split_with_sizes([entry.staged_bytes for entry in staged])
        for entry, piece in zip(staged, pieces, strict=True):
            if entry.staged_size:
                by_size = alike[entry.orientation, id(entry.colour_table)]
                by_size.setdefault(entry.staged_size, []).append((entry, piece))
            else:
                finished.append((entry, piece))
        for by_size in alike.values():
            self._resample(by_size)
        if finished:
            self._unpack(finished)

    def _resample(self, by_size: _BySize) -> None:
        """Make the squares of pictures that share an orientation and a colour table."""
        resized: dict[Square, list[Tensor]] = {square: [] for square in self._squares}
        for size, group in by_size.items():
            pictures = resampling.as_floats([piece for _, piece in group], size)
            for square, done in resized.items():
                done.append(resampling.resized(pictures, square))

        entries = [entry for group in by_size.values() for entry, _ in group]
        orientation, colour_table = entries[0].orientation, entries[0].colour_table
        table = None if colour_table is None else self._staging.upload(colour_table)
        for square in self._squares:
            pixels = resampling.upright_bytes(resampling.joined(resized.pop(square)), orientation)
            if table is not None:
                resampling.convert_colour(pixels, table)
            if square is self._fingerprint_source:
                self._miniatures.append((entries, resampling.miniatures(pixels)))
            _hand_out(entries, square, pixels)

    def _unpack(self, finished: list[tuple[_Entry, Tensor]]) -> None:
        """Copy out the squares that Pillow made, so that the rest of the buffer can be freed."""
        entries = [entry for entry, _ in finished]
        rows = torch.stack([piece for _, piece in finished])
        columns = rows.split_with_sizes([3 * square.side**2 for square in self._squares], dim=1)
        for square, pixels in zip(self._squares, columns, strict=True):
            _hand_out(entries, square, pixels.unflatten(1, (square.side, square.side, 3)))

    def _wait_and_describe(self) -> None:
        """The one time in a batch that the CPU waits for the device to finish its work."""
        with self._staging.on_stream():
            miniatures = [some for _, some in self._miniatures]
            on_host = torch.cat(miniatures).to("cpu", non_blocking=True) if miniatures else None
            measured = self._measure() if self._fingerprints else None
            self._staging.wait()
        if on_host is not None:
            entries = [entry for some, _ in self._miniatures for entry in some]
            for entry, one in zip(entries, fingerprints_of(on_host.numpy()), strict=True):
                entry.fingerprint = one
        if measured is not None:
            details = details_of(measured.numpy(), [entry.size for entry in self._entries])
            for entry, detail in zip(self._entries, details, strict=True):
                entry.detail = detail

    def _measure(self) -> Tensor:
        """On the host, once the device has finished."""
        squares, size = [entry.squares[MEASURED] for entry in self._entries], MEASURED_AT_ONCE
        groups = (squares[start : start + size] for start in range(0, len(squares), size))
        measured = [measure(torch.stack(group), torch) for group in groups]
        return resampling.joined(measured).to("cpu", non_blocking=True)


def _by_side(squares: Collection[Square]) -> list[Square]:
    return sorted(dict.fromkeys(squares), key=lambda square: square.side)


def _fingerprint_source(squares: list[Square]) -> Square | None:
    """The first square that the device can make a faithful fingerprint from."""
    sides = range(_LEAST_FINGERPRINT_SOURCE, resampling.MOST_SHRINKING * SIDE + 1)
    return next((square for square in squares if square.side in sides), None)


def _hand_out(entries: list[_Entry], square: Square, pixels: Tensor) -> None:
    for entry, one in zip(entries, pixels.unbind(), strict=True):
        entry.squares[square] = one


def _prepared(entry: _Entry, squares: list[Square]) -> Prepared:
    return Prepared(
        format=entry.format,
        width=entry.size[0],
        height=entry.size[1],
        taken_at=entry.taken_at,
        warning=entry.warning,
        fingerprint=entry.fingerprint,
        detail=entry.detail,
        squares={square: entry.squares[square] for square in squares},
        divided=entry.divided,
    )
