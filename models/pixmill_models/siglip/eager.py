"""SigLIP's image tower in torch: half precision on a GPU, or the fp32 reference anywhere."""

from collections.abc import Sequence

import torch
from transformers import SiglipVisionModel

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.devices import Device
from pixmill_models.pixels import Pixels, Vectors
from pixmill_models.pretrained import load_network
from pixmill_models.siglip import input_square
from pixmill_models.tensors import to_input


class EagerSiglip:
    def __init__(
        self, checkpoint: Checkpoint, *, device: Device, half: bool, threads: int | None = None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.name = checkpoint.name
        self.square = input_square(checkpoint)
        self.batch_size = 128 if device == "cuda" else 8
        self._device = device
        self._dtype = torch.float16 if half else torch.float32
        self._tower = load_network(SiglipVisionModel, checkpoint, device=device, dtype=self._dtype)

    @torch.inference_mode()
    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        batch = to_input(pixels, device=self._device, dtype=self._dtype)
        pooled = self._tower(pixel_values=batch).pooler_output
        return torch.nn.functional.normalize(pooled.float(), dim=-1).cpu().numpy()
