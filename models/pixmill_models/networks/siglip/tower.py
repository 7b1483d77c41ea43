"""SigLIP's image tower as plain tensors. SmolVLM sees with the same tower, without the head.

It computes what transformers does, in fewer kernels: one matrix gives queries, keys and values,
the GELU is part of the product before it, and the head projects no token by itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pixmill_models.networks.cuda import total_memory
from pixmill_models.networks.weights import Weights, activation
from pixmill_models.runtime.memory import sizes_within

BATCH_SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128)
# Working memory on a GPU. Larger batches than fit in this are no faster.
MOST_BYTES, MOST_SHARE = 2**29, 1 / 28


@dataclass(frozen=True, kw_only=True)
class TowerConfig:
    """Named as in config.json, which leaves a setting out if it has the value given here."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    patch_size: int = 16
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "TowerConfig":
        return cls(**{one.name: settings[one.name] for one in fields(cls) if one.name in settings})


class Tower:
    def __init__(self, weights: Weights, name: str, config: TowerConfig, *, side: int) -> None:
        width, patch = config.hidden_size, config.patch_size
        self._config, self._grid = config, side // patch
        kernel, self._patch_bias = weights.with_bias(
            f"{name}.embeddings.patch_embedding", width, 3, patch, patch
        )
        self._patch_weight = kernel.permute(0, 2, 3, 1).flatten(1).contiguous()
        self._positions = weights.read(
            f"{name}.embeddings.position_embedding.weight", self._grid**2, width
        )
        self._blocks = [
            (
                Attention(weights, f"{name}.encoder.layers.{number}", config),
                Mlp(weights, f"{name}.encoder.layers.{number}", "layer_norm2", config),
            )
            for number in range(config.num_hidden_layers)
        ]
        self._norm = Norm(weights, f"{name}.post_layernorm", config)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(n, side, side, 3) bytes to (n, tokens, width)."""
        x = self._patches(pixels)
        for attention, mlp in self._blocks:
            x += attention(x)
            x += mlp(x)
        return self._norm(x)

    def gpu_batch_sizes(self) -> list[int]:
        """By what an image takes up at the widest point of a layer."""
        numbers = self._config.intermediate_size + 6 * self._config.hidden_size
        each = self._grid**2 * numbers * self._positions.dtype.itemsize
        budget = min(MOST_BYTES, MOST_SHARE * total_memory())
        return sizes_within(BATCH_SIZES, budget, bytes_each=each)

    def _patches(self, pixels: Tensor) -> Tensor:
        """Pixels beyond the last whole patch are dropped, as by the convolution."""
        n, grid, patch = len(pixels), self._grid, self._config.patch_size
        x = pixels[:, : grid * patch, : grid * patch].reshape(n, grid, patch, grid, patch * 3)
        x = x.transpose(2, 3).reshape(n, grid**2, -1).to(self._positions.dtype) / 127.5 - 1
        return F.linear(x, self._patch_weight, self._patch_bias) + self._positions


class Norm:
    def __init__(self, weights: Weights, name: str, config: TowerConfig) -> None:
        self._layer = weights.with_bias(name, config.hidden_size)
        self._epsilon = config.layer_norm_eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._layer, self._epsilon)


class Attention:
    def __init__(self, weights: Weights, block: str, config: TowerConfig) -> None:
        width, self._heads = config.hidden_size, config.num_attention_heads
        self._norm = Norm(weights, f"{block}.layer_norm1", config)
        parts = [weights.with_bias(f"{block}.self_attn.{one}_proj", width, width) for one in "qkv"]
        self._qkv = [torch.cat(alike) for alike in zip(*parts, strict=True)]
        self._out = weights.with_bias(f"{block}.self_attn.out_proj", width, width)

    def __call__(self, x: Tensor) -> Tensor:
        """(n, tokens, width) to what is added to it."""
        qkv = F.linear(self._norm(x), *self._qkv).unflatten(2, (3, self._heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value)
        return F.linear(mixed.transpose(1, 2).flatten(2), *self._out)


class Mlp:
    def __init__(self, weights: Weights, block: str, norm: str, config: TowerConfig) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        self._norm = Norm(weights, f"{block}.{norm}", config)
        self._up = weights.with_bias(f"{block}.mlp.fc1", inner, width)
        self._down = weights.with_bias(f"{block}.mlp.fc2", width, inner)
        self._activation = activation(config.hidden_act)
        # The fused GELU is the tanh approximation on CUDA only.
        self._is_fused = weights.device == "cuda" and config.hidden_act == "gelu_pytorch_tanh"

    def __call__(self, x: Tensor) -> Tensor:
        """(..., width) to what is added to it."""
        (weight, bias), rows = self._up, self._norm(x).flatten(0, -2)
        if self._is_fused:
            hidden = torch._addmm_activation(bias, rows, weight.T, use_gelu=True)
        else:
            hidden = self._activation(F.linear(rows, weight, bias))
        return F.linear(hidden, *self._down).view_as(x)


class Head:
    """Pools the tokens by attention with one fixed query.

    The query is folded into the keys' weights, and the values are projected after averaging. The
    keys' bias adds the same to every score, so it is left out.
    """

    def __init__(self, weights: Weights, name: str, config: TowerConfig) -> None:
        width, heads = config.hidden_size, config.num_attention_heads
        projections = weights.read(f"{name}.attention.in_proj_weight", 3 * width, width)
        biases = weights.read(f"{name}.attention.in_proj_bias", 3 * width).view(3, heads, -1)
        to_query, to_key, to_value = projections.view(3, heads, -1, width)
        probe = weights.read(f"{name}.probe", 1, 1, width).flatten().float()
        query = ((to_query * probe).sum(dim=2) + biases[0]) / (width / heads) ** 0.5
        # (heads, width)
        self._scoring = (query[:, :, None] * to_key).sum(dim=1).to(weights.dtype)
        self._to_value, self._value_bias = to_value.clone(), biases[2]
        self._out = weights.with_bias(f"{name}.attention.out_proj", width, width)
        self._mlp = Mlp(weights, name, "layernorm", config)

    def __call__(self, tokens: Tensor) -> Tensor:
        """(n, tokens, width) to (n, width) in float32, of unit length."""
        shares = F.linear(tokens, self._scoring).mT.float().softmax(dim=2).to(tokens.dtype)
        values = torch.einsum("nhw,hvw->nhv", shares @ tokens, self._to_value) + self._value_bias
        x = F.linear(values.flatten(1), *self._out)
        return F.normalize((x + self._mlp(x)).float(), dim=1)
