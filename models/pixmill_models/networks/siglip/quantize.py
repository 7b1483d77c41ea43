"""Builds SigLIP's image tower as an int8 ONNX graph, from bytes to a unit vector.

Plain int8 ruins these vectors, because a few channels and a few tokens are far larger than the
rest and take the whole range. Three things keep the small values:

- Each layer's input is centred and scaled channel by channel, and its weights take the inverse
  (as in SmoothQuant). That is folded into the layer before, except after the GELU.
- After the GELU, where the large tokens are, each token also gets a scale of its own.
- The bias takes up the mean error of the rounded weights.

The patch embedding and the pooling head stay in fp32.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor
from transformers import SiglipVisionModel

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.onnx_graph import Graph
from pixmill_models.networks.pretrained import load_network
from pixmill_models.networks.siglip import input_square
from pixmill_models.networks.siglip.calibration import Channels, observe
from pixmill_models.pixels import Square
from pixmill_models.runtime.errors import ModelError

# How much of the channels' unevenness moves from the activations to the weights, from 0 to 1.
MIGRATION = 0.5


@dataclass(frozen=True, kw_only=True)
class Smoothing:
    """A layer is given `(x - shift) / scale` in place of an `x` whose mean is `mean`."""

    mean: Tensor
    shift: Tensor
    scale: Tensor

    @classmethod
    def centred(cls, seen: Channels, weight: Tensor) -> "Smoothing":
        return cls(mean=seen.mean, shift=seen.mean, scale=_balance(seen.deviation, weight))

    @classmethod
    def by_token(cls, seen: Channels, weight: Tensor) -> "Smoothing":
        return cls(mean=seen.mean, shift=0 * seen.mean, scale=_balance(seen.share, weight))


def _balance(sizes: Tensor, weight: Tensor) -> Tensor:
    largest = weight.abs().amax(dim=0).clamp(min=1e-4)
    scale = sizes.clamp(min=1e-4) ** MIGRATION / largest ** (1 - MIGRATION)
    return scale / scale.median()


def quantize(checkpoint: Checkpoint, *, bits: int) -> bytes:
    """The graph, from `pixels` (side, side, 3) to (1, width), with weights of `bits` bits."""
    tower = load_network(SiglipVisionModel, checkpoint)
    return quantize_tower(tower, input_square(checkpoint), bits=bits)


def quantize_tower(tower: Any, square: Square, *, bits: int) -> bytes:
    """One with no pooling head, such as SmolVLM's, gives (1, tokens, width)."""
    if tower.config.hidden_act != "gelu_pytorch_tanh":
        raise ModelError("This image tower has no int8 path. Set PIXMILL_PRECISION=fp32.")
    graph = SiglipGraph(tower.config, observe(tower, square), bits)

    x = graph.patches("pixels", tower.embeddings)
    for block in tower.encoder.layers:
        x = graph.op("Add", x, graph.attention(x, block.layer_norm1, block.self_attn))
        x = graph.op("Add", x, graph.mlp(x, block.layer_norm2, block.mlp))
    x = graph.norm(x, tower.post_layernorm)
    if hasattr(tower, "head"):
        x = graph.op("LpNormalization", graph.pooling(x, tower.head))
    return graph.serialize(inputs={"pixels": square.blank()}, output=x)


class SiglipGraph(Graph):
    def __init__(self, config: Any, seen: dict[torch.nn.Module, Channels], bits: int) -> None:
        super().__init__()
        self.config = config
        self.seen = seen
        self.largest_weight = 2 ** (bits - 1) - 1

    def patches(self, pixels: str, embeddings: Any) -> str:
        """(side, side, 3) bytes to (1, tokens, width). The scaling to -1..1 is in the weights."""
        size = self.config.patch_size
        count = self.config.image_size // size
        x = self.op("Slice", pixels, [0, 0], [count * size, count * size])
        x = self.op("Reshape", x, [count, size, count, size * 3])
        x = self.op("Reshape", self.op("Transpose", x, perm=[0, 2, 1, 3]), [1, count * count, -1])
        weight = embeddings.patch_embedding.weight.permute(0, 2, 3, 1).flatten(1)
        offset = embeddings.patch_embedding.bias - weight.sum(dim=1)
        x = self.op("MatMul", self.op("Cast", x, to=TensorProto.FLOAT), weight.T / 127.5)
        return self.op("Add", x, embeddings.position_embedding.weight + offset)

    def attention(self, x: str, norm: Any, attention: Any) -> str:
        query, key, value, out = (getattr(attention, f"{n}_proj") for n in ("q", "k", "v", "out"))
        # Attention averages the values, so smoothing them smooths its result.
        mixed = Smoothing.centred(self.seen[out], out.weight)
        weight = torch.cat([query.weight, key.weight, value.weight / mixed.scale[:, None]])
        bias = torch.cat([query.bias, key.bias, (value.bias - mixed.shift) / mixed.scale])
        entering = Smoothing.centred(
            self.seen[query], torch.cat([query.weight, key.weight, value.weight])
        )

        x = self.int8_linear(self.smoothed_norm(x, norm, entering), weight, bias, entering)
        parts = self.ops("Split", x, outputs=3, num_outputs=3, axis=-1)
        x = self.op("ms.MultiHeadAttention", *parts, num_heads=self.config.num_attention_heads)
        return self.int8_linear(x, out.weight, out.bias, mixed)

    def mlp(self, x: str, norm: Any, mlp: Any) -> str:
        entering = Smoothing.centred(self.seen[mlp.fc1], mlp.fc1.weight)
        x = self.smoothed_norm(x, norm, entering)
        x = self.op("ms.FastGelu", self.int8_linear(x, mlp.fc1.weight, mlp.fc1.bias, entering))

        activated = Smoothing.by_token(self.seen[mlp.fc2], mlp.fc2.weight)
        weights, scales, bias = self.rounded(mlp.fc2.weight, mlp.fc2.bias, activated)
        x = self.op("Mul", x, 1 / activated.scale)
        peaks = self.op("Max", self.op("ReduceMax", self.op("Abs", x), [-1]), np.float32(1e-12))
        x = self.int8_matmul(
            self.op("Mul", x, self.op("Reciprocal", peaks)), weights, scales=scales
        )
        return self.op("Add", self.op("Mul", x, peaks), bias)

    def pooling(self, x: str, head: Any) -> str:
        """(1, tokens, width) to (1, width), by attention with one fixed query.

        The query is folded into the keys' weights and the values are projected after averaging,
        so no token is projected by itself.
        """
        heads, width = self.config.num_attention_heads, self.config.hidden_size
        weights = head.attention.in_proj_weight.view(3, heads, -1, width)
        biases = head.attention.in_proj_bias.view(3, heads, -1)
        query = (weights[0] @ head.probe.flatten() + biases[0]) / (width / heads) ** 0.5
        scores = self.op("MatMul", x, torch.einsum("hd,hdw->wh", query, weights[1]))
        shares = self.op("Softmax", self.op("Transpose", scores, perm=[0, 2, 1]))
        x = self.op("Reshape", self.op("MatMul", shares, x), [heads, 1, width])
        x = self.op("Reshape", self.op("MatMul", x, weights[2].transpose(1, 2)), [1, width])
        x = self.linear(self.op("Add", x, biases[2].flatten()), head.attention.out_proj)
        hidden = self.op("ms.FastGelu", self.linear(self.norm(x, head.layernorm), head.mlp.fc1))
        return self.op("Add", x, self.linear(hidden, head.mlp.fc2))

    def linear(self, x: str, layer: Any) -> str:
        return self.op("Gemm", x, layer.weight, layer.bias, transB=1)

    def norm(self, x: str, norm: Any) -> str:
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps)

    def smoothed_norm(self, x: str, norm: Any, smoothing: Smoothing) -> str:
        weight = norm.weight / smoothing.scale
        bias = (norm.bias - smoothing.shift) / smoothing.scale
        return self.op("LayerNormalization", x, weight, bias, epsilon=norm.eps)

    def int8_linear(self, x: str, weight: Tensor, bias: Tensor, smoothing: Smoothing) -> str:
        weights, scales, corrected = self.rounded(weight, bias, smoothing)
        return self.int8_matmul(x, weights, scales=scales, bias=corrected)

    def rounded(
        self, weight: Tensor, bias: Tensor, smoothing: Smoothing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From (out, in): int8 weights (in, out), their scales, and a bias that keeps the mean."""
        smoothed = weight * smoothing.scale
        scales = smoothed.abs().amax(dim=1).clamp(min=1e-12) / self.largest_weight
        steps = (smoothed / scales[:, None]).round()
        mean_input = (smoothing.mean - smoothing.shift) / smoothing.scale
        corrected = bias + weight @ smoothing.mean - scales * (steps @ mean_input)
        return steps.T.to(torch.int8), scales, corrected
