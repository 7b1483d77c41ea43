"""Training the heads of `tagger`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixmill_models.methods.word_thresholds import word_vectors
from pixmill_models.networks.tensors import Standard, weights_of
from pixmill_models.training.cards import Weights
from pixmill_models.training.loop import TrainingSpec, descend, learn
from pixmill_models.training.run import Indices, Run, in_batches

HIDDEN = 512
BATCH_SIZE = 128
RATE = 3e-3
DECAY = 2.0
DROPOUT_IN, DROPOUT_HIDDEN = 0.3, 0.5
# A label's positive weight is (negatives / positives) to this power, so that rare labels count.
RARITY = 0.55
HINT = 1.0


class Head(nn.Module):
    """`head.logits_of` in torch. Its direct path is the image's similarity to each label's name."""

    def __init__(self, standard: Standard, hints: Tensor, odds: Tensor) -> None:
        super().__init__()
        labels, width = hints.shape
        self.standard = standard
        self.hidden = nn.Linear(width, HIDDEN)
        self.out = nn.Linear(HIDDEN, labels)
        self.out.bias.data.copy_(-odds.log() * (1 - RARITY))
        self.hints = nn.Buffer(hints)
        # A label such as "sku-17" can learn to do without its name.
        self.trust = nn.Parameter(torch.full((labels, 1), HINT))

    def forward(self, vectors: Tensor) -> Tensor:
        standard = self.standard(vectors)
        hidden = self.hidden(F.dropout(standard, DROPOUT_IN, self.training)).relu()
        logits: Tensor = self.out(F.dropout(hidden, DROPOUT_HIDDEN, self.training))
        return logits + F.linear(standard, self.trust * self.hints)

    def as_served(self) -> Weights:
        weights = {name.removeprefix("standard."): one for name, one in weights_of(self).items()}
        weights["direct.weight"] = weights.pop("trust") * weights.pop("hints")
        return weights


def train_heads(run: Run, parts: Indices, *, epochs: int) -> list[Weights]:
    """One head for each part, which is held out of its training."""
    standard = Standard(run.inputs.shape[1])
    standard.fit(run.inputs)
    words = word_vectors(run).words
    # Scaled so that each label's hint has a deviation of 1 over these images.
    spread = np.maximum((run.inputs @ words.T).std(axis=0), 1e-3)
    hints = torch.from_numpy(words / spread[:, None]) * standard.deviation
    return [
        _train_head(run, standard, hints, parts == part, f"Head {part + 1}", epochs)
        for part in np.unique(parts)
    ]


def _train_head(
    run: Run, standard: Standard, hints: Tensor, is_held: np.ndarray, title: str, epochs: int
) -> Weights:
    torch.manual_seed(run.seed + int(is_held.argmax()))
    device, learning, held = run.context.device, np.flatnonzero(~is_held), np.flatnonzero(is_held)
    examples = torch.from_numpy(run.truth[learning].sum(axis=0))
    odds = (len(learning) - examples + 1) / (examples + 1)
    head, weight = Head(standard, hints, odds).to(device), odds.to(device) ** RARITY
    optimizer = torch.optim.AdamW(head.parameters(), lr=RATE, weight_decay=DECAY, fused=True)

    def loss(scored: Head, rows: Indices) -> Tensor:
        logits = scored(torch.from_numpy(run.inputs[rows]).to(device))
        truth = torch.from_numpy(run.truth[rows]).to(logits)
        return F.binary_cross_entropy_with_logits(logits, truth, pos_weight=weight, reduction="sum")

    spec = TrainingSpec(
        title=title,
        network=head,
        optimizers=[optimizer],
        examples=learning,
        batch_size=BATCH_SIZE,
        epochs=epochs,
        patience=3,
        step=lambda rows: descend(optimizer, loss(head, rows) / len(rows)),
        score=lambda scored: -sum(loss(scored, rows).item() for rows in in_batches(held, 1024)),
        averaging=1,
    )
    learn(run, spec)
    return head.as_served()
