"""SigLIP's image tower in torch: half precision on a GPU, or the fp32 reference anywhere."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import SiglipVisionModel

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.gpu.shapes import FixedShapes, sizes_within
from pixmill_models.networks.pretrained import load_network
from pixmill_models.networks.siglip import input_square
from pixmill_models.networks.tensors import scaled, to_device
from pixmill_models.pixels import Pixels, Vectors
from pixmill_models.runtime.devices import Device

CPU_SIZES = range(1, 9)


class EagerSiglip:
    def __init__(
        self, checkpoint: Checkpoint, *, device: Device, half: bool, threads: int | None = None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.name = checkpoint.name
        self.square = input_square(checkpoint)
        self._device = device
        self._dtype = torch.float16 if half else torch.float32
        self._tower = load_network(SiglipVisionModel, checkpoint, device=device, dtype=self._dtype)
        sizes: Sequence[int] = CPU_SIZES
        if device == "cuda":
            sizes = sizes_within(torch.cuda.mem_get_info()[0], bytes_each=self._bytes_each())
        self.batch_size = max(sizes)
        # All calls share one input buffer.
        self._lock = threading.Lock()
        with torch.inference_mode():
            self._run = FixedShapes(
                self._forward, side=self.square.side, sizes=sizes, device=device
            )

    @property
    def has_graphs(self) -> bool:
        return self._run.has_graphs

    @torch.inference_mode()
    def embed(self, pixels: Sequence[Pixels | Tensor]) -> Vectors:
        """Tensors must be on the device already."""
        arrays = [one for one in pixels if not isinstance(one, Tensor)]
        moved = iter(to_device(arrays, self._device) if arrays else ())
        rows = [one if isinstance(one, Tensor) else next(moved) for one in pixels]
        with self._lock:
            return self._run(rows).numpy()

    def _forward(self, pixels: Tensor) -> Tensor:
        pooled = self._tower(pixel_values=scaled(pixels, self._dtype)).pooler_output
        return torch.nn.functional.normalize(pooled.float(), dim=-1)

    def _bytes_each(self) -> int:
        """What an image takes up at the widest point of a layer."""
        config = self._tower.config
        tokens = (config.image_size // config.patch_size) ** 2
        return (
            tokens * (2 * config.intermediate_size + 6 * config.hidden_size) * self._dtype.itemsize
        )
