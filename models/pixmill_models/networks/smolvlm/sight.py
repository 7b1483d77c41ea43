"""How SmolVLM sees: from a picture, taken whole as one tile, to tokens of its prompt."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.shapes import FixedShapes, Row
from pixmill_models.networks.siglip.tower import Tower
from pixmill_models.networks.smolvlm.description import Description
from pixmill_models.networks.weights import Weights
from pixmill_models.pixels import Square
from pixmill_models.runtime.cache import built_once

TOWER = "model.vision_model"


class Connector:
    """Joins each square of neighbouring patches, and projects it to one token."""

    def __init__(self, weights: Weights, model: Description) -> None:
        self._scale = model.scale_factor
        self._grid = model.side // model.tower.patch_size // self._scale
        self._weight = weights.read(
            "model.connector.modality_projection.proj.weight",
            model.language.width,
            model.tower.hidden_size * self._scale**2,
        )

    def __call__(self, patches: Tensor) -> Tensor:
        """(n, patches, the tower's width) to (n, image tokens, the language model's width)."""
        n, grid = len(patches), self._grid
        x = patches.view(n, grid, self._scale, grid, -1).transpose(2, 3).reshape(n, grid**2, -1)
        return F.linear(x.to(self._weight.dtype), self._weight)


class TorchSight:
    def __init__(self, weights: Weights, model: Description, connector: Connector) -> None:
        tower = Tower(weights, TOWER, model.tower, side=model.side)
        self._shapes = FixedShapes(
            lambda pixels: [connector(tower(pixels))],
            side=model.side,
            sizes=tower.gpu_batch_sizes() if weights.device == "cuda" else [1],
            device=weights.device,
        )

    def __call__(self, pixels: Sequence[Row]) -> Iterator[Tensor]:
        """The tokens of each group of pictures in turn. The next group overwrites them."""
        return (tokens for (tokens,) in self._shapes.run(pixels))


class Int8Sight:
    """On onnxruntime. On a CPU the tower is most of a caption's work."""

    def __init__(
        self, checkpoint: Checkpoint, square: Square, connector: Connector, threads: int | None
    ) -> None:
        from pixmill_models.networks.siglip.int8 import int8_path, open_session, weight_bits

        build = partial(_quantized, checkpoint, square, weight_bits())
        path = built_once(int8_path(checkpoint, weight_bits()), build)
        self._session, self._connector = open_session(path, threads=threads), connector

    def __call__(self, pixels: Sequence[Row]) -> Iterator[Tensor]:
        for one in pixels:
            yield self._connector(torch.from_numpy(self._session.run(None, {"pixels": one})[0]))


def _quantized(checkpoint: Checkpoint, square: Square, bits: int) -> bytes:
    from transformers import AutoConfig, AutoModel

    from pixmill_models.networks.pretrained import load_part
    from pixmill_models.networks.siglip.quantize import quantize_tower

    # The tower alone, as the language model would take gigabytes more.
    tower = AutoModel.from_config(load_part(AutoConfig, checkpoint).vision_config).float()
    weights = Weights(checkpoint, device="cpu", dtype=torch.float32)
    for name, tensor in tower.state_dict().items():
        tensor.copy_(weights.read(f"{TOWER}.{name}", *tensor.shape))
    return quantize_tower(tower.eval().requires_grad_(False), square, bits=bits)
