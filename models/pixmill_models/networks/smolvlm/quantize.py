"""Builds SmolVLM's language model as an int8 ONNX graph, from embeddings to the next logits.

Weights and activations are both rounded in short blocks, each with a scale of its own. So the few
very large channels of a Llama spoil only their own block, nothing has to be calibrated, and no
row depends on the others of its batch.
"""

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional as F

from pixmill_models.networks.onnx_graph import Graph
from pixmill_models.networks.smolvlm.llama import NAME, LayerWeights, LlamaConfig, output_table
from pixmill_models.networks.weights import Weights
from pixmill_models.runtime.errors import ModelError

# How many numbers share a scale.
BLOCK = 32
# onnxruntime's `accuracy_level` for int8 activations.
INT8_ACTIVATIONS = 4


def quantize_llama(weights: Weights, config: LlamaConfig) -> bytes:
    """The graph. `Int8Llama` says what it takes and gives."""
    if config.activation != "silu" or config.head_width % 16:
        raise ModelError("This language model has no int8 path. Set PIXMILL_PRECISION=fp32.")
    graph, x = LlamaGraph(config), "x"
    for number in range(config.layers):
        layer = LayerWeights(weights, f"{NAME}.layers.{number}", config)
        x = graph.op("Add", x, graph.attention(x, layer, number))
        x = graph.op("Add", x, graph.mlp(x, layer))
    last = graph.op("Gather", x, [-1], axis=1)
    last = graph.norm(last, weights.read(f"{NAME}.norm.weight", config.width))
    logits = graph.linear(last, output_table(weights, config))

    floats = ["x", "cos", "sin", *(f"past{n}" for n in range(2 * config.layers))]
    inputs = dict.fromkeys(floats, TensorProto.FLOAT)
    inputs |= dict.fromkeys(["last_places", "length"], TensorProto.INT32)
    return graph.serialize_any_shape(inputs=inputs, outputs=[logits, *graph.caches])


class LlamaGraph(Graph):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config = config
        # Each layer's keys and then its values, with those of the new tokens.
        self.caches: list[str] = []

    def attention(self, x: str, layer: LayerWeights, number: int) -> str:
        qkv = self.linear(self.norm(x, layer.attention_norm), layer.qkv)
        past = f"past{2 * number}", f"past{2 * number + 1}"
        mixed, *caches = self.ops(
            "ms.GroupQueryAttention",
            *(qkv, "", "", *past, "last_places", "length", "cos", "sin"),
            outputs=3,
            num_heads=self.config.heads,
            kv_num_heads=self.config.key_heads,
            do_rotary=1,
        )
        self.caches += caches
        return self.linear(mixed, layer.out)

    def mlp(self, x: str, layer: LayerWeights) -> str:
        both = self.linear(self.norm(x, layer.mlp_norm), layer.gate_up)
        gate, up = self.ops("Split", both, outputs=2, num_outputs=2, axis=-1)
        # x * sigmoid(alpha * x), which is SiLU where alpha is 1.
        gate = self.op("ms.QuickGelu", gate, alpha=1.0)
        return self.linear(self.op("Mul", gate, up), layer.down)

    def norm(self, x: str, weight: Tensor) -> str:
        return self.op("SimplifiedLayerNormalization", x, weight, epsilon=self.config.epsilon)

    def linear(self, x: str, weight: Tensor) -> str:
        """`weight` is (out, in). It is stored as bytes, in which 128 means 0."""
        outputs, inputs = weight.shape
        blocks = F.pad(weight, (0, -inputs % BLOCK)).view(outputs, -1, BLOCK)
        scales = blocks.abs().amax(dim=2).clamp(min=1e-12) / 127
        steps = (blocks / scales[..., None]).round_().add_(128).to(torch.uint8)
        shape = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK}
        return self.op("ms.MatMulNBits", x, steps, scales, accuracy_level=INT8_ACTIVATIONS, **shape)
