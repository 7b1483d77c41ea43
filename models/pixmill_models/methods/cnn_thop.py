"""CNN-THOP: a small network from random weights, with a threshold for each label.

After Cao Jianfang, Zhao Aidi and Zhang Zibang, "Application of convolutional neural network with
threshold optimization in image annotation". Departures:

- Thresholds come from held-out images, not the test set, and leave 0.5 only on clear evidence.
- Images are augmented as they are used, after the split: flips, shifts and zooms.
- The dense layer has batch norm too, and the rate decays along a cosine.
- It trains for tens of epochs and stops early, not for 500, and its gradients are clipped.
- The weights are averaged over the last epoch, and an image is scored with its mirror image.
"""

import math

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.tensors import channels_last, restored, to_input, weights_of
from pixmill_models.pixels import Pixels, Square
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.training import run as base
from pixmill_models.training.cards import Card, Weights
from pixmill_models.training.loop import TrainingSpec, descend, learn
from pixmill_models.training.run import Indices, Learned, Run, in_batches
from pixmill_models.training.thresholds import (
    most_tags,
    per_label_thresholds,
    score_margins,
    tags_from,
)

SQUARE = Square(side=100, resample=Image.Resampling.BILINEAR)
CHANNELS = (32, 64, 128, 256)
DENSE = 512
BATCH_SIZE = 32
# The paper's 0.1, 0.2 ... 0.8, as logits.
GRID = [math.log(tenths / (10 - tenths)) for tenths in range(1, 9)]
SHRINKAGE = 2.0


class Options(base.Options):
    epochs: PositiveInt = 30
    batch_norm: bool = True


class CnnThop(nn.Sequential):
    """(n, 3, 100, 100) to (n, labels) logits."""

    def __init__(self, labels: int, *, batch_norm: bool) -> None:
        super().__init__()
        entering = 3
        for channels in CHANNELS:
            for _ in range(2):
                self.append(nn.Conv2d(entering, channels, 3, padding=1, bias=not batch_norm))
                self.append(nn.BatchNorm2d(channels) if batch_norm else nn.Identity())
                self.append(nn.ReLU(inplace=True))
                entering = channels
            self.append(nn.MaxPool2d(2))
        self.extend([nn.Flatten(), nn.Dropout(0.5)])
        self.append(nn.Linear(entering * (SQUARE.side // 2 ** len(CHANNELS)) ** 2, DENSE))
        self.append(nn.BatchNorm1d(DENSE) if batch_norm else nn.Identity())
        self.extend([nn.ReLU(), nn.Dropout(0.5), nn.Linear(DENSE, labels)])
        # Without batch norm, the signal would fade on its way through torch's default weights.
        for layer in () if batch_norm else self:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def with_mirror(self, images: Tensor) -> Tensor:
        logits: Tensor = self(torch.cat([images, images.flip(3)]))
        return logits.unflatten(0, (2, -1)).mean(dim=0)


def form(options: Options, device: Device) -> Square:
    return SQUARE


def checkpoints(options: Options, backbone: Checkpoint) -> list[Checkpoint]:
    return []


def train(run: Run, options: Options) -> Learned:
    torch.manual_seed(run.seed)
    device, (learning, held) = run.context.device, run.split()
    network = channels_last(CnnThop(len(run.labels), batch_norm=options.batch_norm).to(device))
    optimizer = torch.optim.SGD(
        network.parameters(), lr=0.01, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True
    )

    def loss(logits: Tensor, rows: Indices) -> Tensor:
        truth = torch.from_numpy(run.truth[rows]).to(logits)
        return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum") / len(rows)

    def step(rows: Indices) -> None:
        images = _augmented(to_input(run.inputs[rows], device=device))
        descend(optimizer, loss(network(images), rows), most_norm=5)

    def held_logits(scored: CnnThop) -> Tensor:
        images = (to_input(run.inputs[rows], device=device) for rows in in_batches(held))
        return torch.cat([scored.with_mirror(batch) for batch in images])

    spec = TrainingSpec(
        title="Training",
        network=network,
        optimizers=[optimizer],
        examples=learning,
        batch_size=BATCH_SIZE,
        epochs=options.epochs,
        patience=12,
        step=step,
        score=lambda scored: -loss(held_logits(scored), held).item(),
        averaging=1,
    )
    history = learn(run, spec)
    with torch.no_grad():
        logits, truth = held_logits(network).cpu().numpy(), run.truth[held]
    thresholds = per_label_thresholds(logits, truth, shared=0, shrinkage=SHRINKAGE, candidates=GRID)
    most = most_tags(is_exclusive=run.is_exclusive)
    return Learned(
        weights=weights_of(network) | {"thresholds": thresholds},
        labels=run.labels,
        scores=score_margins(logits - thresholds, truth, most=most),
        details={"most_tags": most, "history": history},
    )


def _augmented(images: Tensor) -> Tensor:
    """Each flipped or not, and zoomed and shifted by up to a tenth."""
    n = len(images)
    zoom, flip = 0.9 + 0.2 * torch.rand(n), torch.randint(2, (n,)) * 2 - 1
    linear = torch.diag_embed(torch.stack([zoom * flip, zoom], dim=1))
    affine = torch.cat([linear, 0.4 * torch.rand(n, 2, 1) - 0.2], dim=2).to(images)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    # Interpolating would blur them, and real images would then be sharper than those trained on.
    return F.grid_sample(images, grid, "nearest", padding_mode="reflection", align_corners=False)


class Served:
    square = SQUARE

    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._card = card
        self._device = device
        self._thresholds = weights["thresholds"]
        network = CnnThop(len(card.labels), batch_norm=card.options["batch_norm"])
        self._network = channels_last(restored(network, weights, device))

    def tag(self, pixels: Pixels) -> list[Tag]:
        logits = self._network.with_mirror(to_input([pixels], device=self._device))[0].cpu().numpy()
        most = self._card.details["most_tags"]
        return tags_from(logits - self._thresholds, self._card.labels, most=most)
