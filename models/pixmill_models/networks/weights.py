"""Reading single tensors from a checkpoint, without transformers, which takes seconds to import."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError, first_line

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"


class Weights:
    """Only the tensors that are asked for are read, straight to the device."""

    def __init__(self, checkpoint: Checkpoint, *, device: Device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._source = checkpoint.source
        try:
            files: list[Any] = [safe_open(path, "pt") for path in _paths(checkpoint)]
        except (OSError, KeyError, SafetensorError) as error:
            raise ModelError(f"Cannot load {self._source}: {first_line(error)}") from error
        self._files = {name: file for file in files for name in file.offset_keys()}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str, *shape: int) -> Tensor:
        if name not in self._files:
            raise ModelError(f"{self._source} lacks the weight {name}.")
        tensor: Tensor = self._files[name].get_tensor(name)
        if tensor.shape != shape:
            raise ModelError(
                f"Cannot load {self._source}: {name} has the shape {tuple(tensor.shape)}, "
                f"but its configuration needs {shape}."
            )
        # A copy, as a view would keep the whole file mapped.
        return tensor.to(self.device, self.dtype, copy=True)

    def with_bias(self, layer: str, *shape: int) -> tuple[Tensor, Tensor]:
        """The weight of that shape, and the bias."""
        return self.read(f"{layer}.weight", *shape), self.read(f"{layer}.bias", shape[0])


def _paths(checkpoint: Checkpoint) -> list[Path]:
    folder = checkpoint.folder()
    if (folder / WHOLE).exists() or not (folder / INDEX).exists():
        return [folder / WHOLE]
    return [folder / name for name in set(checkpoint.read_json(INDEX)["weight_map"].values())]


def activation(name: str) -> Callable[[Tensor], Tensor]:
    """The function that a configuration's `hidden_act` names."""
    if name == "gelu_pytorch_tanh":
        return lambda x: F.gelu(x, approximate="tanh")
    if name == "silu":
        return F.silu
    from transformers.activations import ACT2FN

    if name not in ACT2FN:
        raise ModelError(f"The checkpoint's activation function '{name}' is unknown.")
    return ACT2FN[name]
