"""SmolVLM's language model as plain tensors, with a cache of fixed size.

It computes what transformers' Llama does, in fewer kernels: one matrix gives queries, keys and
values, and one the gate and what it lets through.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from pixmill_models.networks.weights import Weights, activation

NAME, OUTPUT = "model.text_model", "lm_head.weight"


@dataclass(frozen=True, kw_only=True)
class LlamaConfig:
    vocabulary: int
    width: int
    inner_width: int
    layers: int
    heads: int
    # Several query heads may share a head of keys and values.
    key_heads: int
    head_width: int
    epsilon: float
    activation: str
    # Whether the embedding table also gives the logits.
    is_tied: bool
    # Of the rotary positions, in radians a token: one for each pair of a head's numbers.
    frequencies: list[float]
    rotary_scale: float


class LanguageModel(Protocol):
    """What writing needs of `Llama` and `Int8Llama`."""

    config: LlamaConfig
    # (vocabulary, width)
    embeddings: Tensor

    def cache_shape(self, rows: int) -> tuple[int, ...]:
        """(parts, rows, heads, places, head_width)"""
        ...

    def __call__(self, x: Tensor, places: Tensor, cache: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Positions:
    """What every layer needs to know of the tokens in one call."""

    # (tokens,)
    places: Tensor
    # (tokens, heads + 2 * key_heads, head_width). They leave the values' heads as they are.
    cos: Tensor
    sin: Tensor
    # (1, 1, 1, length): minus infinity beyond the last token.
    mask: Tensor


class Llama:
    """For sequences of up to `length` tokens."""

    def __init__(self, weights: Weights, config: LlamaConfig, *, length: int) -> None:
        self.config, self.length = config, length
        self.embeddings = embedding_table(weights, config)
        self._output = output_table(weights, config)
        self._layers = [Layer(weights, f"{NAME}.layers.{n}", config) for n in range(config.layers)]
        self._norm = weights.read(f"{NAME}.norm.weight", config.width)
        turns = _head_rotations(config, length)
        self._cos, self._sin = (one.to(self.embeddings) for one in turns)
        self._masks = self.embeddings.new_full((length, length), -torch.inf).triu(1)

    def cache_shape(self, rows: int) -> tuple[int, ...]:
        """In each layer and row, the keys' heads come first and then the values'."""
        config = self.config
        return (config.layers, rows, 2 * config.key_heads, self.length, config.head_width)

    def __call__(self, x: Tensor, places: Tensor, cache: Tensor) -> Tensor:
        """(n, tokens, width) to the next token's logits, (n, vocabulary). `x` is overwritten.

        It is either the start of the sequences, or one more token of each.
        """
        positions = Positions(
            places=places,
            cos=self._cos[places],
            sin=self._sin[places],
            mask=self._masks[places[-1:]][None, None],
        )
        for layer, own in zip(self._layers, cache, strict=True):
            layer(x, positions, own)
        last = F.rms_norm(x[:, -1], self._norm.shape, self._norm, self.config.epsilon)
        return F.linear(last, self._output)


class LayerWeights:
    """Matrices are (out, in)."""

    def __init__(self, weights: Weights, name: str, config: LlamaConfig) -> None:
        def read(part: str, *shape: int) -> Tensor:
            return weights.read(f"{name}.{part}.weight", *shape)

        width, inner = config.width, config.inner_width
        queries, keys = config.heads * config.head_width, config.key_heads * config.head_width
        sizes = {"q": queries, "k": keys, "v": keys}
        self.attention_norm = read("input_layernorm", width)
        self.qkv = torch.cat([read(f"self_attn.{x}_proj", sizes[x], width) for x in "qkv"])
        self.out = read("self_attn.o_proj", width, queries)
        self.mlp_norm = read("post_attention_layernorm", width)
        self.gate_up = torch.cat([read(f"mlp.{x}_proj", inner, width) for x in ("gate", "up")])
        self.down = read("mlp.down_proj", width, inner)


class Layer:
    def __init__(self, weights: Weights, name: str, config: LlamaConfig) -> None:
        self._config, self._activation = config, activation(config.activation)
        self._weights = LayerWeights(weights, name, config)

    def __call__(self, x: Tensor, positions: Positions, cache: Tensor) -> None:
        """Adds to (n, tokens, width) in place."""
        own, rows = self._weights, x.view(-1, self._config.width)
        qkv = F.linear(self._normed(x, own.attention_norm), own.qkv)
        rows.addmm_(self._attend(qkv, positions, cache).reshape(len(rows), -1), own.out.T)
        gate, up = F.linear(self._normed(rows, own.mlp_norm), own.gate_up).chunk(2, dim=1)
        rows.addmm_(self._activation(gate) * up, own.down.T)

    def _normed(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, self._config.epsilon)

    def _attend(self, qkv: Tensor, positions: Positions, cache: Tensor) -> Tensor:
        """The numbers of the result are in the order (n, tokens, heads, head_width)."""
        config = self._config
        x = qkv.unflatten(2, (-1, config.head_width))
        x = torch.addcmul(x * positions.cos, x.roll(config.head_width // 2, -1), positions.sin)
        query, new = x.transpose(1, 2).split([config.heads, 2 * config.key_heads], dim=1)
        cache.index_copy_(2, positions.places, new)
        if len(positions.places) > 1:
            keys, values = new.chunk(2, dim=1)
            mixed = F.scaled_dot_product_attention(
                query, keys, values, is_causal=True, enable_gqa=True
            )
            return mixed.transpose(1, 2)
        # The heads that share their keys become the rows of one query, which reads the keys once.
        query = query.reshape(len(query), config.key_heads, -1, config.head_width)
        keys, values = cache.chunk(2, dim=1)
        return F.scaled_dot_product_attention(query, keys, values, positions.mask)


def embedding_table(weights: Weights, config: LlamaConfig) -> Tensor:
    return weights.read(f"{NAME}.embed_tokens.weight", config.vocabulary, config.width)


def output_table(weights: Weights, config: LlamaConfig) -> Tensor:
    if config.is_tied and OUTPUT not in weights:
        return embedding_table(weights, config)
    return weights.read(OUTPUT, config.vocabulary, config.width)


def rotations(config: LlamaConfig, length: int) -> tuple[Tensor, Tensor]:
    """The cosines and sines of the rotary positions, (length, head_width / 2)."""
    angles = torch.arange(length)[:, None] * torch.tensor(config.frequencies)
    return angles.cos() * config.rotary_scale, angles.sin() * config.rotary_scale


def _head_rotations(config: LlamaConfig, length: int) -> tuple[Tensor, Tensor]:
    """`Positions.cos` and `Positions.sin` for every place."""
    half_cos, half_sin = (one[:, None] for one in rotations(config, length))
    shape = (length, config.heads + 2 * config.key_heads, config.head_width)
    cos, sin, turned = torch.ones(shape), torch.zeros(shape), config.heads + config.key_heads
    cos[:, :turned] = torch.cat([half_cos, half_cos], dim=2)
    sin[:, :turned] = torch.cat([-half_sin, half_sin], dim=2)
    return cos, sin
