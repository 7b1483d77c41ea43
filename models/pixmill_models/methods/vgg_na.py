"""VGG-NA: a retrieval vector from VGG-16 with attention. VGG-N and VGG-16 are its baselines.

After Wei Yun and Yan Zhengyi, on image retrieval with an attention convolutional network.
Departures, which all three variants share where they apply:

- It starts from ImageNet's VGG-16, not from random weights. The added batch norm and attention
  change nothing at first: `1 + attention` is divided by the 1.5 at which it starts.
- Attention ends in a sigmoid, the mean pool is padded, and the pyramid has levels of 1 and 2.
- The classifier compares the vector with each class by cosine, as retrieval will.
- To suit a CPU, the defaults are 96 pixels, batches of 32, and three frozen blocks.
  `--size 224 --frozen-blocks 0` trains the whole network at the paper's size.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveInt
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from pixmill_models.checkpoints import VGG16, Checkpoint
from pixmill_models.evaluation.measures.retrieval import rank, score_rankings
from pixmill_models.networks.tensors import channels_last, restored, to_input, weights_of
from pixmill_models.pixels import Pixels, Square, Vectors
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.training import run as base
from pixmill_models.training.cards import Card, Weights
from pixmill_models.training.loop import TrainingSpec, descend, learn
from pixmill_models.training.run import Indices, Learned, Run, in_batches, on_disk

# Each block's channels, and how many convolutions it has.
BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
PYRAMID = (1, 2)
WIDTH = 1000
BATCH_SIZE = 32
# From a cosine to a logit.
LOGIT_SCALE = 10
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Variant = Literal["vgg-na", "vgg-n", "vgg-16"]


class Options(base.Options):
    epochs: PositiveInt = 4
    variant: Variant = "vgg-na"
    size: int = Field(96, ge=32, le=512)
    frozen_blocks: int = Field(3, ge=0, le=len(BLOCKS))


def three_pools(x: Tensor, dim: int, *, training: bool) -> Tensor:
    """The max, the mean and a stochastic pool of `x` >= 0 along `dim`, in a new second axis.

    Stochastic pooling draws a value with a chance in proportion to it, or gives its expectation.
    """
    total = x.sum(dim)
    if training:
        running = x.detach().cumsum(dim)
        drawn = (running < (torch.rand_like(total) * total).unsqueeze(dim)).sum(dim, keepdim=True)
        stochastic = x.gather(dim, drawn.clamp(max=x.shape[dim] - 1)).squeeze(dim)
    else:
        stochastic = x.square().sum(dim) / total.clamp(min=1e-12)
    return torch.stack([x.amax(dim), total / x.shape[dim], stochastic], dim=1)


class Attention(nn.Module):
    """Over the channels and then over the positions of (n, channels, height, width)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // 16)
        self.expand = nn.Linear(channels // 16, channels)
        self.spatial = nn.Conv2d(3, 1, 7, padding=3)
        for last in (*self.expand.parameters(), *self.spatial.parameters()):
            nn.init.zeros_(last)

    def forward(self, x: Tensor) -> Tensor:
        pooled = _normalized(three_pools(x.flatten(2), 2, training=self.training))
        channel: Tensor = self.expand(self.squeeze(pooled).relu()).sum(dim=1).sigmoid()
        x = x * ((1 + channel) / 1.5)[:, :, None, None]
        spatial: Tensor = self.spatial(
            _normalized(three_pools(x, 1, training=self.training))
        ).sigmoid()
        return x * ((1 + spatial) / 1.5)


def _normalized(pools: Tensor) -> Tensor:
    """Scale each pool to a mean of 1: VGG-16's features reach hundreds, and saturate a sigmoid."""
    return pools / (pools.mean(dim=tuple(range(2, pools.ndim)), keepdim=True) + 1e-6)


class Pyramid(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([F.adaptive_max_pool2d(x, level).flatten(1) for level in PYRAMID], dim=1)


def vgg(variant: Variant) -> nn.Sequential:
    """Five blocks and a top, from (n, 3, side, side) in ImageNet's scale to (n, WIDTH)."""
    network, entering, is_plain = nn.Sequential(), 3, variant == "vgg-16"
    for number, (channels, depth) in enumerate(BLOCKS, start=1):
        network.append(block := nn.Sequential())
        for _ in range(depth):
            block.append(nn.Conv2d(entering, channels, 3, padding=1))
            block.extend([nn.Identity() if is_plain else nn.BatchNorm2d(channels), nn.ReLU()])
            entering = channels
        if variant == "vgg-na":
            block.append(Attention(channels))
        mean_pool = nn.AvgPool2d(7, stride=2, padding=3, count_include_pad=False)
        block.append(nn.MaxPool2d(2) if is_plain or number < len(BLOCKS) else mean_pool)
    if is_plain:
        top = nn.Sequential(nn.AdaptiveAvgPool2d(7), nn.Flatten())
        top.extend([nn.Linear(entering * 7 * 7, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()])
        return network.append(top.append(nn.Linear(4096, WIDTH)))
    cells = sum(level**2 for level in PYRAMID)
    return network.append(nn.Sequential(Pyramid(), nn.Linear(entering * cells, WIDTH)))


@torch.no_grad()
def pretrained(variant: Variant, sample: Tensor) -> nn.Sequential:
    """With ImageNet's weights, and each batch norm set to pass images like `sample` unchanged."""
    network = vgg(variant)
    layers = list(network.modules())
    convolutions = [x for x in layers if isinstance(x, nn.Conv2d) and x.kernel_size == (3, 3)]
    names = [f"features.{n}" for n in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]
    known: dict[str, nn.Module] = dict(zip(names, convolutions, strict=True))
    if variant == "vgg-16":
        known |= {"pre_logits.fc1": layers[-5], "pre_logits.fc2": layers[-3]}
    with safe_open(VGG16.folder() / "model.safetensors", "pt") as file:
        for name, layer in known.items():
            for part, weight in layer.named_parameters():
                weight.copy_(file.get_tensor(f"{name}.{part}").view_as(weight))

    def undo(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        statistics = {"running_mean": mean, "running_var": variance}
        scale = {"bias": mean, "weight": (variance + norm.eps).sqrt()}
        norm.load_state_dict(norm.state_dict() | statistics | scale)

    hooks = [x.register_forward_pre_hook(undo) for x in layers if isinstance(x, nn.BatchNorm2d)]
    channels_last(network.to(sample.device)).eval()(sample)
    for hook in hooks:
        hook.remove()
    return network


def as_imagenet(pixels: Sequence[Pixels] | Pixels, device: Device) -> Tensor:
    images = (to_input(pixels, device=device) + 1) / 2
    mean, deviation = images.new_tensor([IMAGENET_MEAN, IMAGENET_DEVIATION])[:, :, None, None]
    return (images - mean) / deviation


def form(options: Options, device: Device) -> Square:
    return Square(side=options.size, resample=Image.Resampling.BILINEAR)


def checkpoints(options: Options, backbone: Checkpoint) -> list[Checkpoint]:
    return [VGG16]


def train(run: Run, options: Options) -> Learned:
    torch.manual_seed(run.seed)
    device, (learning, held) = run.context.device, run.split(together=2)
    if run.truth[held].sum(axis=0).max() < 2:
        raise ModelError(
            "Too few images share a label to hold two of them out. Give each class more."
        )
    network = pretrained(options.variant, as_imagenet(run.inputs[learning[:BATCH_SIZE]], device))
    early = _FrozenBlocks(run, network[: options.frozen_blocks])
    classes = nn.Linear(WIDTH, len(run.labels), bias=False, device=device)
    learner = nn.ModuleDict({"late": network[options.frozen_blocks :], "classes": classes})
    optimizer = torch.optim.SGD(
        learner.parameters(), lr=0.002, momentum=0.9, weight_decay=1e-4, fused=True
    )

    def step(rows: Indices) -> None:
        vectors = learner["late"](early.of(rows, mirrored=torch.randint(2, (len(rows),)).numpy()))
        logits = LOGIT_SCALE * F.normalize(vectors) @ F.normalize(classes.weight).T
        truth = F.normalize(torch.from_numpy(run.truth[rows]).to(logits), p=1)
        descend(optimizer, F.cross_entropy(logits, truth), most_norm=20)

    def held_map(scored: nn.ModuleDict) -> float:
        """Mean average precision, with each held-out image as a query among the others."""
        parts = [scored["late"](early.of(rows, mirrored=0 * rows)) for rows in in_batches(held)]
        vectors, truth = F.normalize(torch.cat(parts)).cpu().numpy(), run.truth[held]
        rankings = rank(vectors, truth, vectors, truth, itself=list(range(len(held))))
        return score_rankings(rankings)["map"]

    spec = TrainingSpec(
        title="Training",
        network=learner,
        optimizers=[optimizer],
        examples=learning,
        batch_size=BATCH_SIZE,
        epochs=options.epochs,
        patience=3,
        step=step,
        score=held_map,
    )
    history = learn(run, spec)
    return Learned(
        weights=weights_of(network),
        labels=run.labels,
        scores={"map": max(history)},
        details={"history": history},
    )


class _FrozenBlocks:
    """The frozen blocks' features for each image and its mirror image, computed once."""

    def __init__(self, run: Run, blocks: nn.Module) -> None:
        self._run = run
        self._blocks = blocks
        self._is_known = np.zeros((len(run.inputs), 2), bool)
        self._features = on_disk((*self._is_known.shape, *self._through([0], [0]).shape[1:]), "f2")

    def of(self, rows: Indices, *, mirrored: Indices) -> Tensor:
        if (is_new := ~self._is_known[rows, mirrored]).any():
            new = rows[is_new], mirrored[is_new]
            self._features[new], self._is_known[new] = self._through(*new).cpu().numpy(), True
        features = torch.from_numpy(self._features[rows, mirrored])
        return features.to(self._run.context.device, torch.float32)

    @torch.no_grad()
    def _through(self, rows: Sequence[int] | Indices, mirrored: Sequence[int] | Indices) -> Tensor:
        pixels = [
            self._run.inputs[row, :, :: -1 if is_mirrored else 1]
            for row, is_mirrored in zip(rows, mirrored, strict=True)
        ]
        features: Tensor = self._blocks(as_imagenet(pixels, self._run.context.device))
        return features


class Served:
    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        options = Options(**card.options)
        self.name = card.model
        self.square = form(options, device)
        self.batch_size = 128 if device == "cuda" else 8
        self._device = device
        with torch.device("meta"):
            network = vgg(options.variant)
        self._network = channels_last(restored(network, weights, device))

    def embed(self, pixels: Sequence[Pixels]) -> Vectors:
        return F.normalize(self._network(as_imagenet(pixels, self._device))).cpu().numpy()
