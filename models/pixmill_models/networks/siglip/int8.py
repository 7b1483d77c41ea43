"""SigLIP's image tower in int8 on onnxruntime. Once it is built, this needs no torch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.onnx_graph import Graph
from pixmill_models.networks.siglip import input_square
from pixmill_models.pixels import Pixels, Vectors
from pixmill_models.runtime.cache import built_once

# Raise this whenever `quantize.py` would build another graph from the same weights.
RECIPE = 1


class Int8Siglip:
    # The range of the activations is measured for each call, so a picture that shared a call
    # would change its neighbours' vectors. On a CPU a larger call is hardly faster.
    batch_size = 1
    takes_tensors = False

    def __init__(self, checkpoint: Checkpoint, *, threads: int | None = None) -> None:
        self.name = checkpoint.name
        self.square = input_square(checkpoint)
        self._session = open_session(int8_file(checkpoint, weight_bits()), threads=threads)

    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        return np.concatenate([self._session.run(None, {"pixels": one})[0] for one in pixels])


def int8_path(checkpoint: Checkpoint, bits: int) -> Path:
    return checkpoint.cache / f"image-w{bits}-v{RECIPE}.onnx"


def int8_file(checkpoint: Checkpoint, bits: int) -> Path:
    """The network's file, built if it is not in the cache."""

    def build() -> bytes:
        from pixmill_models.networks.siglip.quantize import quantize

        return quantize(checkpoint, bits=bits)

    return built_once(int8_path(checkpoint, bits), build)


@cache
def weight_bits() -> int:
    """8 where this CPU multiplies bytes exactly (VNNI, Arm), else 7.

    Without VNNI, x86 adds pairs of products in 16 bits, where 2 * 255 * 127 saturates. Running
    the worst case asks the very kernel that will do the work, which CPU flags cannot.
    """
    size = 64
    graph = Graph()
    ones = np.ones((size, size), np.float32)
    product = graph.int8_matmul("x", (127 * ones).astype(np.int8), scales=ones[0])
    model = graph.serialize(inputs={"x": ones}, output=product)
    (result,) = open_session(model, threads=1).run(None, {"x": ones})
    return 8 if np.allclose(result, 127 * size, rtol=1e-3) else 7


def open_session(model: Path | bytes, *, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Idle threads that spin take cores from decoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
