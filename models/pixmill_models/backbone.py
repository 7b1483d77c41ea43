"""The backbone turns pictures into the vectors that tags and search start from."""

from collections.abc import Sequence
from typing import Literal, Protocol

from pixmill_models.checkpoints import BACKBONES, SIGLIP2, Checkpoint
from pixmill_models.pixels import Pixels, Square, Vectors
from pixmill_models.runtime.devices import DeviceChoice, choose_device

Precision = Literal["auto", "fp32"]


class Backbone(Protocol):
    # Names the weights, not the device or precision: any two backbones of one name agree.
    name: str
    square: Square
    # How many pictures to give `embed` at once.
    batch_size: int

    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        """n of (side, side, 3) to (n, width), of unit length. No row depends on another."""
        ...


def load_backbone(
    checkpoint: Checkpoint = SIGLIP2,
    *,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> Backbone:
    """Load SigLIP 2: int8 on a CPU and half precision on a GPU, unless `fp32` is asked for."""
    checkpoint.require(BACKBONES)
    device = choose_device(device)
    if device == "cpu" and precision == "auto":
        from pixmill_models.networks.siglip.int8 import Int8Siglip

        return Int8Siglip(checkpoint, threads=threads)

    from pixmill_models.networks.siglip.eager import EagerSiglip

    return EagerSiglip(checkpoint, device=device, half=precision == "auto", threads=threads)
