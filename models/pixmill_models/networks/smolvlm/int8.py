"""SmolVLM's language model in int8 on onnxruntime, called as `Llama` is."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.siglip.int8 import open_session
from pixmill_models.networks.smolvlm.llama import LlamaConfig, embedding_table, rotations
from pixmill_models.networks.smolvlm.quantize import quantize_llama
from pixmill_models.networks.weights import Weights
from pixmill_models.runtime.cache import built_once

# Raise this whenever `quantize.py` would build another graph from the same weights.
RECIPE = 1


class Int8Llama:
    """For sequences of up to `length` tokens."""

    def __init__(
        self, checkpoint: Checkpoint, config: LlamaConfig, *, length: int, threads: int | None
    ) -> None:
        self.config, self.length = config, length
        weights = partial(Weights, checkpoint, device="cpu", dtype=torch.float32)
        path = checkpoint.cache / f"language-v{RECIPE}.onnx"
        built_once(path, lambda: quantize_llama(weights(), config))
        self._session = open_session(path, threads=threads)
        self._logits, *self._caches = (one.name for one in self._session.get_outputs())
        self.embeddings = embedding_table(weights(), config)
        self._cos, self._sin = (one.numpy() for one in rotations(config, length))

    def cache_shape(self, rows: int) -> tuple[int, ...]:
        """Each layer's keys, and then its values."""
        config = self.config
        return (2 * config.layers, rows, config.key_heads, self.length, config.head_width)

    def __call__(self, x: Tensor, places: Tensor, cache: Tensor) -> Tensor:
        """(n, tokens, width) to the next token's logits, (n, vocabulary).

        It is either the start of the sequences, or one more token of each.
        """
        last = int(places[-1])
        inputs = {
            "x": x.numpy(),
            "cos": self._cos,
            "sin": self._sin,
            "last_places": np.full(len(x), last, np.int32),
            "length": np.array([last + 1], np.int32),
        }
        binding = self._session.io_binding()
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output(self._logits)
        # With one buffer as its input and its output, attention extends the cache in place.
        for number, (name, part) in enumerate(zip(self._caches, cache, strict=True)):
            buffer = ("cpu", 0, np.float32, tuple(part.shape), part.data_ptr())
            binding.bind_input(f"past{number}", *buffer)
            binding.bind_output(name, *buffer)
        self._session.run_with_iobinding(binding)
        return torch.tensor(binding.get_outputs()[0].numpy()[:, 0])
