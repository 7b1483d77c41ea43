"""Captions from SmolVLM."""

import threading
from collections.abc import Sequence

import torch
from PIL import Image

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.cuda import wait_for_device
from pixmill_models.networks.shapes import Row
from pixmill_models.networks.smolvlm.description import describe
from pixmill_models.networks.smolvlm.llama import LanguageModel, Llama
from pixmill_models.networks.smolvlm.sight import Connector, Int8Sight, TorchSight
from pixmill_models.networks.smolvlm.writer import Writer
from pixmill_models.networks.weights import Weights
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.names import captioner_name


class SmolVlm:
    """In fp32 if `exact`. Otherwise in half precision on a GPU, and in int8 on a CPU."""

    @torch.inference_mode()
    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        prompt: str,
        openings: Sequence[str],
        device: Device,
        exact: bool = False,
        threads: int | None = None,
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        model = describe(checkpoint, prompt)
        self.name = captioner_name(checkpoint, prompt, openings)
        self.square = Square(side=model.side, resample=Image.Resampling.LANCZOS)
        self.takes_tensors = exact or device == "cuda"

        seeing, writing = _half_types() if device == "cuda" and not exact else [torch.float32] * 2
        weights = Weights(checkpoint, device=device, dtype=writing)
        connector = Connector(weights, model)
        self._see: TorchSight | Int8Sight
        llama: LanguageModel
        if self.takes_tensors:
            tower_weights = Weights(checkpoint, device=device, dtype=seeing)
            self._see = TorchSight(tower_weights, model, connector)
            llama = Llama(weights, model.language, length=model.length)
        else:
            from pixmill_models.networks.smolvlm.int8 import Int8Llama

            self._see = Int8Sight(checkpoint, self.square, connector, threads)
            llama = Int8Llama(checkpoint, model.language, length=model.length, threads=threads)
        self._writer = Writer(llama, model, openings, device)
        wait_for_device(device)  # other threads will use the weights on other streams
        self.batch_size = self._writer.batch_size
        self._lock = threading.Lock()

    @property
    def has_graphs(self) -> bool:
        return self._writer.has_graphs

    @torch.inference_mode()
    def caption(self, pixels: Sequence[Row]) -> list[str]:
        captions: list[str] = []
        with self._lock:
            for start in range(0, len(pixels), self.batch_size):
                captions += self._writer.write(self._see(pixels[start : start + self.batch_size]))
        return captions


def _half_types() -> list[torch.dtype]:
    """For the tower, and for the language model, which was trained in bfloat16's wider range."""
    is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    return [torch.float16, torch.bfloat16 if is_native else torch.float16]
