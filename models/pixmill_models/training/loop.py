"""The training loop: a cosine schedule, early stopping, and resuming after any interruption."""

import copy
import json
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from pixmill_models.networks.tensors import Network
from pixmill_models.runtime.cache import replacing
from pixmill_models.runtime.errors import ModelError
from pixmill_models.training.run import Indices, Run

# An epoch passes over a small set several times, to make at least this many steps.
MIN_STEPS = 16
WARM_UP = 0.03


@dataclass(frozen=True, kw_only=True)
class TrainingSpec(Generic[Network]):
    # Names this network's checkpoint file and progress bar. A run may train several networks.
    title: str
    network: Network
    optimizers: Sequence[Optimizer]
    # What the batches are drawn from.
    examples: Indices
    batch_size: int
    epochs: int
    # Training stops after this many epochs without a better score.
    patience: int
    # Learns from one batch. Its random numbers must come from torch.
    step: Callable[[Indices], None]
    # Scores a network on held-out images: higher is better.
    score: Callable[[Network], float]
    # If set, score and keep a moving average of the weights over this many epochs.
    averaging: float = 0

    @property
    def passes(self) -> int:
        return math.ceil(MIN_STEPS / self._batches)

    @property
    def steps(self) -> int:
        """The number of steps in one epoch."""
        return self.passes * self._batches

    @property
    def _batches(self) -> int:
        return math.ceil(len(self.examples) / self.batch_size)

    def batches(self) -> Iterator[Indices]:
        for _ in range(self.passes):
            shuffled = self.examples[torch.randperm(len(self.examples)).numpy()]
            yield from np.array_split(shuffled, self._batches)


def descend(optimizer: Optimizer, loss: Tensor, *, most_norm: float | None = None) -> None:
    optimizer.zero_grad()
    loss.backward()
    if most_norm:
        weights = [one for group in optimizer.param_groups for one in group["params"]]
        nn.utils.clip_grad_norm_(weights, most_norm)
    optimizer.step()


def learn(run: Run, spec: TrainingSpec[Network]) -> list[float]:
    """Train `spec.network`, leave it at its best epoch, and return each epoch's score.

    Each epoch has its own seed, so resumed training ends exactly as uninterrupted training would.
    """
    network, path = spec.network, run.folder / f"{spec.title}.safetensors"
    scored = copy.deepcopy(network) if spec.averaging else network
    best = copy.deepcopy(network)
    networks = {"network": network, "best": best} | ({"mean": scored} if spec.averaging else {})
    rates = [(group, group["lr"]) for one in spec.optimizers for group in one.param_groups]
    history = _resume(path, networks, spec.optimizers) if path.exists() else []
    if history and not _is_over(history, spec):
        run.context.remark(f"{spec.title}: resuming after epoch {len(history)}.")

    total = spec.epochs * spec.steps
    while not _is_over(history, spec):
        torch.manual_seed(zlib.crc32(f"{run.seed} {spec.title} {len(history)}".encode()))
        network.train()
        for done, batch in enumerate(spec.batches(), start=len(history) * spec.steps + 1):
            for group, rate in rates:
                group["lr"] = rate * _schedule(done, total)
            spec.step(batch)
            if spec.averaging:
                _update_average(
                    scored, network, max(1 / (spec.averaging * spec.steps), 5 / (done + 4))
                )
            run.context.progress(spec.title, done, total)
        with torch.no_grad():
            history.append(spec.score(scored.eval()))
        if not math.isfinite(history[-1]):
            raise ModelError(f"Training diverged in epoch {len(history)}. Try another --seed.")
        if history[-1] == max(history):
            best.load_state_dict(scored.state_dict())
        _save(path, networks, spec.optimizers, history)
    network.load_state_dict(best.state_dict())
    network.eval()
    return history


def _is_over(history: list[float], spec: TrainingSpec[Network]) -> bool:
    since_best = len(history) - 1 - int(np.argmax(history)) if history else 0
    return len(history) >= spec.epochs or since_best >= spec.patience


def _schedule(done: int, total: int) -> float:
    return min(1, done / (WARM_UP * total)) * (1 + math.cos(math.pi * (done - 1) / total)) / 2


def _update_average(mean: nn.Module, network: nn.Module, share: float) -> None:
    for old, new in zip(mean.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, min(1, share))


def _save(
    path: Path, networks: dict[str, Network], optimizers: Sequence[Optimizer], history: list[float]
) -> None:
    tensors = {
        f"{role}/{name}": tensor
        for role, network in networks.items()
        for name, tensor in network.state_dict().items()
    }
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": tensor for name, tensor in state.items()}
    with replacing(path) as draft:
        whole = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(whole, draft, {"history": json.dumps(history)})


def _resume(
    path: Path, networks: dict[str, Network], optimizers: Sequence[Optimizer]
) -> list[float]:
    with safe_open(path, "pt") as file:
        for role, network in networks.items():
            names = network.state_dict()
            network.load_state_dict({name: file.get_tensor(f"{role}/{name}") for name in names})
        for number, optimizer in enumerate(optimizers):
            weights = [one for group in optimizer.param_groups for one in group["params"]]
            for key in filter(lambda key: key.startswith(f"{number}/"), file.keys()):
                _, index, name = key.split("/")
                weight, saved = weights[int(index)], file.get_tensor(key)
                # In the weight's own layout, which a fused optimizer assumes.
                like = torch.empty_like(weight) if saved.shape == weight.shape else saved
                optimizer.state[weight][name] = like.to(weight.device).copy_(saved)
        history: list[float] = json.loads(file.metadata()["history"])
    return history
