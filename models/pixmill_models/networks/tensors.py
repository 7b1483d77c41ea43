"""Moving pictures, vectors and weights between numpy and torch."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from pixmill_models.pixels import Pixels, Vectors

Network = TypeVar("Network", bound=torch.nn.Module)


class Standard(torch.nn.Module):
    """Gives each number of a vector a mean of 0 and a deviation of 1 over the training images."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, vectors: Vectors) -> None:
        deviation = vectors.std(axis=0)
        self.mean.copy_(torch.from_numpy(vectors.mean(axis=0)))
        # A number that hardly varies here may vary elsewhere, and must not be blown up.
        self.deviation.copy_(torch.from_numpy(np.maximum(deviation, deviation.mean() / 2) + 1e-6))

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return (vectors - self.mean) / self.deviation


def to_input(
    pixels: Sequence[Pixels] | Pixels, *, device: str, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """n of (side, side, 3) bytes to (n, 3, side, side) in -1..1."""
    return (to_device(pixels, device).permute(0, 3, 1, 2) / 127.5 - 1).to(dtype).contiguous()


def to_device(pixels: Sequence[Pixels] | Pixels, device: str) -> torch.Tensor:
    """(n, side, side, 3). They cross to a GPU as bytes, from pinned memory that torch reuses."""
    staged = torch.empty(
        (len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=device == "cuda"
    )
    np.stack(list(pixels), out=staged.numpy())
    return staged.to(device, non_blocking=True)


def weights_of(network: torch.nn.Module) -> dict[str, NDArray[Any]]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def restored(network: Network, weights: Mapping[str, NDArray[Any]], device: str) -> Network:
    """`network` with its part of `weights`, ready to serve. It may be on the meta device."""
    own = {name: torch.from_numpy(weights[name]) for name in network.state_dict()}
    network.load_state_dict(own, assign=True)
    return network.to(device).eval().requires_grad_(False)


def channels_last(network: Network) -> Network:
    """The layout in which convolutions are fastest, on CPUs and GPUs alike."""
    return network.to(memory_format=torch.channels_last)
