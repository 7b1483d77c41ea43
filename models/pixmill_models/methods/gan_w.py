"""GAN-W: a generator draws word vectors for an image, and the words nearest to them get votes.

After Shui Liucheng, Liu Weizhong and Feng Zhuoming, on image annotation with a generative
adversarial network and Word2vec. Departures:

- The condition is the backbone's vector, unless the paper's Inception-ResNetV2 is asked for.
- The critic also takes the product of its image and word features, and its fakes include real
  words with the wrong image. Both teach it sooner that the image matters.
- Word2Vec reads each image's labels twice over, and its vectors are centred.
- The gradient penalty is one-sided, and the weights are averaged over the last two epochs.
- The condition has dropout, the generator's output has unit length, and AdamW decays the weights.
- Rare labels are drawn more often, which weighs them in the loss.
- The threshold comes from held-out images, and a word with many examples may get its own.
- Every image gets the same 128 noise vectors, so that its tags are the same each time.
"""

import importlib
from dataclasses import asdict
from functools import partial
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from pixmill_models.checkpoints import INCEPTION, Checkpoint
from pixmill_models.inputs import Extractor
from pixmill_models.methods.word_table import WIDTH, WordTable
from pixmill_models.networks.tensors import Standard, restored, weights_of
from pixmill_models.pixels import Vectors
from pixmill_models.roles import Embedder, Input, Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.tagger import MAX_TAGS
from pixmill_models.training import run as base
from pixmill_models.training.cards import Card, Weights
from pixmill_models.training.loop import TrainingSpec, descend, learn
from pixmill_models.training.run import Indices, Learned, Run, in_batches
from pixmill_models.training.thresholds import (
    Scores,
    most_tags,
    per_label_thresholds,
    score_margins,
    shared_threshold,
    tags_from,
)

NOISE = 100
HIDDEN = 256
DRAWS, NEAREST = 128, 5
BATCH_SIZE = 128
CRITIC_STEPS = 2
PENALTY = 10
RATE = 1e-3
DROPOUT = 0.2
# An example's weight is its label's count to this power.
RARITY = -0.65
# The share of the fakes that are real words with the wrong image.
WRONG = 0.4
SHRINKAGE = 2.0


class Options(base.Options):
    epochs: PositiveInt = 12
    condition: Literal["vector", "inception"] = "vector"


class Dense(nn.Module):
    """Both networks: map each input and concatenate, twice over; then the output layer."""

    def __init__(self, width: int, other: int, out: int) -> None:
        super().__init__()
        self.image = nn.Linear(width, 2 * HIDDEN)
        self.other = nn.Linear(other, HIDDEN)
        self.joined = nn.Linear(2 * HIDDEN, 2 * HIDDEN)
        self.out = nn.Linear(3 * HIDDEN, out)

    def maps(self, image: Tensor, other: Tensor) -> list[Tensor]:
        """From (..., width) and (..., other), which broadcast: three of (..., HIDDEN)."""
        first, second = F.leaky_relu(self.image(image), 0.2).chunk(2, dim=-1)
        return list(torch.broadcast_tensors(first, second, F.leaky_relu(self.other(other), 0.2)))

    def output(self, first: Tensor, second: Tensor, other: Tensor) -> Tensor:
        joined = F.leaky_relu(self.joined(torch.cat([first, other], dim=-1)), 0.2)
        result: Tensor = self.out(torch.cat([second, joined], dim=-1))
        return result


class Generator(Dense):
    def __init__(self, width: int) -> None:
        super().__init__(width, NOISE, WIDTH)
        self.standard = Standard(width)
        self.noise = nn.Buffer(torch.randn(DRAWS, NOISE))

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        return F.normalize(self.output(*self.maps(image, noise)), dim=-1)

    @torch.no_grad()
    def votes(self, vectors: Vectors, words: Tensor, *, draws: int = DRAWS) -> Scores:
        """(n, width) to (n, words): the logarithm of one more than each word's votes."""
        images = self.standard(torch.from_numpy(vectors).to(words))
        cosines = self(images[:, None], self.noise[:draws]) @ words.T
        similarity, nearest = cosines.topk(min(NEAREST, len(words)))
        votes = torch.zeros_like(cosines).scatter(2, nearest, similarity.relu()).sum(dim=1)
        return (votes * DRAWS / draws).log1p().cpu().numpy()


class Critic(Dense):
    def __init__(self, width: int) -> None:
        super().__init__(width, WIDTH, 1)

    def forward(self, image: Tensor, word: Tensor) -> Tensor:
        first, second, mapped = self.maps(image, word)
        score = self.output(first, second, mapped)[..., 0]
        return score + (second * mapped).mean(dim=-1) * HIDDEN**0.5


def critic_loss(critic: Critic, images: Tensor, real: Tensor, fake: Tensor) -> Tensor:
    """The Wasserstein loss, and a penalty for a slope above 1 between real and fake words."""
    fake = torch.where(torch.rand_like(real[:, :1]) < WRONG, real.roll(1, dims=0), fake)
    real_score, fake_score = critic(images, torch.stack([real, fake])).mean(dim=1)
    between = real.lerp(fake, torch.rand_like(real[:, :1])).requires_grad_()
    (slope,) = torch.autograd.grad(critic(images, between).sum(), between, create_graph=True)
    loss: Tensor = (
        fake_score - real_score + PENALTY * (slope.norm(dim=1) - 1).relu().square().mean()
    )
    return loss


def form(options: Options, device: Device) -> Extractor | None:
    _require_gensim()
    if options.condition == "vector":
        return None
    return Extractor(name=INCEPTION.name, load=partial(_inception, device))


def _require_gensim() -> None:
    """Fail before anything is downloaded or any image is read."""
    importlib.import_module("pixmill_models.methods.word2vec")


def _inception(device: Device) -> Embedder:
    from pixmill_models.methods.inception import Inception

    return Inception(device)


def checkpoints(options: Options, backbone: Checkpoint) -> list[Checkpoint]:
    _require_gensim()
    return [backbone if options.condition == "vector" else INCEPTION]


def train(run: Run, options: Options) -> Learned:
    torch.manual_seed(run.seed)
    device, (learning, held) = run.context.device, run.split()
    sentences = [[run.labels[column] for column in np.flatnonzero(row)] for row in run.truth]
    # A one-word sentence for each label gives a vector even to those only in held-out images.
    alone = [[label] for label in run.labels]
    table = WordTable.trained(alone + [sentences[row] for row in learning], seed=run.seed)
    words = torch.from_numpy(table.directions()).to(device)

    generator, critic = Generator(run.inputs.shape[1]), Critic(run.inputs.shape[1])
    generator.standard.fit(run.inputs[learning])
    networks = nn.ModuleDict({"generator": generator, "critic": critic}).to(device)
    of_generator, of_critic = (
        torch.optim.AdamW(one.parameters(), RATE, (0.5, 0.9), weight_decay=0.05, fused=True)
        for one in (generator, critic)
    )
    rows, columns = np.nonzero(run.truth[learning])
    weights = np.bincount(columns)[columns] ** RARITY
    # Each example is repeated in proportion to its weight.
    ends = np.cumsum(weights) * (CRITIC_STEPS * len(weights) / weights.sum())
    pairs = np.searchsorted(ends, np.arange(0.5, CRITIC_STEPS * len(weights)))

    def step(batch: Indices) -> None:
        for part in filter(len, np.array_split(batch, CRITIC_STEPS)):
            vectors = torch.from_numpy(run.inputs[learning[rows[part]]]).to(device)
            images = F.dropout(generator.standard(vectors), DROPOUT)
            fake = generator(images, torch.randn(len(part), NOISE, device=device))
            descend(of_critic, critic_loss(critic, images, words[columns[part]], fake.detach()))
        critic.requires_grad_(False)
        descend(of_generator, -critic(images, fake).mean())
        critic.requires_grad_(True)

    most, truth = most_tags(is_exclusive=run.is_exclusive), run.truth[held]

    def held_votes(scored: nn.ModuleDict, draws: int) -> tuple[Scores, float]:
        drawing = scored["generator"]
        assert isinstance(drawing, Generator)
        parts = [drawing.votes(run.inputs[one], words, draws=draws) for one in in_batches(held)]
        votes = np.concatenate(parts)
        return votes, shared_threshold(votes, truth, most=most)

    def score(scored: nn.ModuleDict) -> float:
        votes, shared = held_votes(scored, DRAWS // 4)
        return score_margins(votes - shared, truth, most=most)["f1"]

    spec = TrainingSpec(
        title="Training",
        network=networks,
        optimizers=[of_generator, of_critic],
        examples=pairs,
        batch_size=CRITIC_STEPS * BATCH_SIZE,
        epochs=options.epochs,
        patience=5,
        step=step,
        score=score,
        averaging=2,
    )
    history = learn(run, spec)
    votes, shared = held_votes(networks, DRAWS)
    thresholds = vote_thresholds(votes, truth, shared=shared, shrinkage=SHRINKAGE)
    return Learned(
        weights=weights_of(generator) | table_weights(table) | {"thresholds": thresholds},
        labels=table.words,
        scores=score_margins(votes - thresholds, truth, most=most),
        details={"most_tags": most, "shared_threshold": shared, "history": history},
    )


def vote_thresholds(votes: Scores, truth: np.ndarray, *, shared: float, shrinkage: float) -> Scores:
    """Above 0, so that a word with no votes is never a tag."""
    return np.maximum(per_label_thresholds(votes, truth, shared=shared, shrinkage=shrinkage), 0.1)


def table_weights(table: WordTable) -> Weights:
    return {f"table.{name}": one for name, one in asdict(table).items() if name != "words"}


class Served:
    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._card = card
        self._thresholds = weights["thresholds"]
        layers = {name: weights[f"table.{name}"] for name in ("vectors", "contexts", "centre")}
        self.table = WordTable(words=card.labels, **layers)
        self._words = torch.from_numpy(self.table.directions()).to(device)
        self.generator = restored(Generator(len(weights["standard.mean"])), weights, device)
        self._inception = _inception(device) if card.options["condition"] == "inception" else None
        self.square = self._inception.square if self._inception else None

    def tag(self, image: Input) -> list[Tag]:
        vectors = self._inception.embed([image]) if self._inception else image[None].copy()
        margins = self.generator.votes(vectors, self._words)[0] - self._thresholds
        labels, details = self._card.labels, self._card.details
        # If the trained words exclude each other, they still do beside those that were added.
        old = len(labels) - sum(len(one["words"]) for one in details.get("added", []))
        margins[np.argsort(-margins[:old], kind="stable")[details["most_tags"] :]] = -np.inf
        return tags_from(margins, labels, most=MAX_TAGS)
