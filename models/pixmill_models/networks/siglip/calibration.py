"""What the inputs of the image tower's linear layers look like on real photos."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from pixmill_models.networks.tensors import to_input
from pixmill_models.pixels import Pixels, Square
from pixmill_models.samples import bundled_photo

PHOTOS = [
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "page.png",
    "rocket.jpg",
    "grass.png",
]


@dataclass(frozen=True, kw_only=True)
class Channels:
    """One value for each input channel of a linear layer."""

    mean: torch.Tensor
    deviation: torch.Tensor
    # Root mean square, after each token is divided by its own largest value.
    share: torch.Tensor

    @classmethod
    def of(cls, tokens: torch.Tensor) -> "Channels":
        """From (tokens, channels)."""
        relative = tokens / tokens.abs().amax(dim=1, keepdim=True).clamp(min=1e-12)
        share = relative.square().mean(dim=0).sqrt()
        return cls(mean=tokens.mean(dim=0), deviation=tokens.std(dim=0), share=share)


def observe(tower: Any, square: Square) -> dict[torch.nn.Module, Channels]:
    """Run the calibration photos through `tower`, and describe each linear layer's input."""
    seen: dict[torch.nn.Module, Channels] = {}

    def note(layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        seen[layer] = Channels.of(inputs[0].flatten(0, 1))

    for layer in tower.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(note)
    views = [view for name in PHOTOS for view in _whole_and_centre(name, square)]
    tower(pixel_values=to_input(views, device="cpu", dtype=torch.float32))
    return seen


def _whole_and_centre(name: str, square: Square) -> list[Pixels]:
    with Image.open(bundled_photo(name)) as file:
        photo = file.convert("RGB")
    width, height = photo.size
    boxes = [(0, 0, width, height), (width / 4, height / 4, width * 3 / 4, height * 3 / 4)]
    size = (square.side, square.side)
    return [np.asarray(photo.resize(size, square.resample, box)) for box in boxes]
