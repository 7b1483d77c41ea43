"""Preprocessing whose squares end up on a device."""

from collections.abc import Collection

import torch

from pixmill_models.decoding.preprocessing import PillowPreprocessor, Prepared
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Device


class DevicePreprocessor(PillowPreprocessor):
    def __init__(
        self, squares: Collection[Square], *, device: Device, fingerprints: bool, max_pixels: int
    ) -> None:
        super().__init__(squares, fingerprints=fingerprints, max_pixels=max_pixels)
        self._device = device

    def finish(self) -> list[Prepared]:
        prepared = super().finish()
        for one in prepared:
            for square, pixels in one.squares.items():
                one.squares[square] = torch.tensor(pixels, device=self._device)
        return prepared
