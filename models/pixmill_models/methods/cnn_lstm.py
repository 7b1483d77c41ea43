"""CNN-LSTM: an LSTM writes a caption, word by word, from the image's one vector.

After Peng Jiaoli, Li Lingyun, Sun Xing, Luo Youlin and Xiao Boyuan, on generating image
descriptions with deep learning. Departures:

- The paper does not name its image network. Here it is the backbone, so no image is read again.
- The LSTM is given the vector at every step, not only at the first.
- The softmax shares the word embeddings, and the weights are averaged over the last epoch.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from pixmill_models.evaluation.measures.captions import score_captions
from pixmill_models.networks.tensors import Standard, restored, weights_of
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.text.sentences import sentence_of, words_of
from pixmill_models.training import run as base
from pixmill_models.training.cards import Card, Weights
from pixmill_models.training.loop import TrainingSpec, descend, learn
from pixmill_models.training.run import Indices, Learned, Run, in_batches

# The token that starts and ends a sentence, and the one for a rare word. Words come after them.
EDGE, RARE, FIRST_WORD = 0, 1, 2
EMBEDDING, HIDDEN = 256, 512
DROPOUT = 0.3
MOST_VOCABULARY = 10_000
MOST_WORDS = 40
BATCH_SIZE = 64
BEAMS = 3

State = tuple[Tensor, Tensor]


class Options(base.Options):
    epochs: PositiveInt = 10


class CnnLstm(nn.Module):
    def __init__(self, width: int, words: int) -> None:
        super().__init__()
        self.standard = Standard(width)
        self.image = nn.Linear(width, 2 * EMBEDDING + HIDDEN)
        self.embedding = nn.Embedding(FIRST_WORD + words, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, HIDDEN, batch_first=True)
        self.out = nn.Linear(HIDDEN, EMBEDDING)
        self.bias = nn.Parameter(torch.zeros(FIRST_WORD + words))
        self.dropout = nn.Dropout(DROPOUT)
        nn.init.normal_(self.embedding.weight, std=EMBEDDING**-0.5)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # Copying a network scatters the LSTM's weights, which cuDNN needs in one block.
        self.lstm.flatten_parameters()

    def look(self, vectors: Tensor) -> tuple[Tensor, State]:
        """(n, width) to what every step is told, (n, 1, 2 * EMBEDDING), and the first state."""
        seen = self.image(self.dropout(self.standard(vectors)))
        told, cell = seen[:, None, :-HIDDEN], seen[None, :, -HIDDEN:].contiguous()
        return told, (cell.tanh(), cell)

    def forward(self, tokens: Tensor, told: Tensor, state: State) -> tuple[Tensor, State]:
        """(n, length) to (n, length, EMBEDDING), from which `logits` tells each next token."""
        before, after = told.chunk(2, dim=2)
        entering = self.embedding(tokens) * EMBEDDING**0.5 + before
        hidden, state = self.lstm(self.dropout(entering), state)
        return self.out(self.dropout(hidden)) + after, state

    def logits(self, outputs: Tensor) -> Tensor:
        return F.linear(outputs, self.embedding.weight, self.bias)

    def beam_search(self, vectors: Tensor) -> list[list[int]]:
        """The likeliest tokens for each of (n, width). They end with EDGE, unless cut short."""
        n = len(vectors)
        told, state = self.look(vectors.repeat_interleave(BEAMS, dim=0))
        tokens = torch.full((n * BEAMS, 1), EDGE, device=vectors.device)
        totals = vectors.new_tensor([0] + [-math.inf] * (BEAMS - 1)).repeat(n)
        is_ended = torch.zeros_like(totals, dtype=torch.bool)
        while tokens.shape[1] <= MOST_WORDS and not is_ended[::BEAMS].all():
            outputs, state = self(tokens[:, -1:], told, state)
            chances = self.logits(outputs[:, 0]).log_softmax(dim=1)
            chances[:, RARE if tokens.shape[1] > 1 else [EDGE, RARE]] = -math.inf
            # A sentence that has ended keeps its place, at no further cost.
            chances[is_ended] = -math.inf
            chances[is_ended, EDGE] = 0
            best, places = (totals[:, None] + chances).view(n, -1).topk(BEAMS)
            first = BEAMS * torch.arange(n, device=vectors.device)[:, None]
            beams, words = (first + places // len(self.bias)).flatten(), places % len(self.bias)
            tokens = torch.cat([tokens[beams], words.view(-1, 1)], dim=1)
            totals, is_ended = best.flatten(), tokens[:, -1] == EDGE
            state = (state[0][:, beams], state[1][:, beams])
        return tokens[::BEAMS, 1:].tolist()


def write(network: CnnLstm, vocabulary: list[str], vectors: Sequence[Vectors]) -> list[str]:
    batch = torch.from_numpy(np.stack(vectors)).to(network.bias.device)
    return [
        sentence_of([vocabulary[t - FIRST_WORD] for t in row if t != EDGE], finished=EDGE in row)
        for row in network.beam_search(batch)
    ]


def vocabulary_of(captions: Sequence[str]) -> list[str]:
    """The words that are not rare, each as it is most often written inside a sentence."""
    sentences = [words_of(caption) for caption in captions]
    counts = Counter(word.lower() for words in sentences for word in words)
    inside = Counter(word for words in sentences for word in words[1:])
    spellings = {word.lower(): word for word, _ in reversed(inside.most_common())}
    least = min(4, 1 + len(captions) // 1000)
    common = counts.most_common(MOST_VOCABULARY)
    return [spellings.get(word, word) for word, count in common if count >= least]


def train(run: Run, options: Options) -> Learned:
    torch.manual_seed(run.seed)
    device, (learning, held) = run.context.device, run.split()
    vocabulary = vocabulary_of([caption for row in learning for caption in run.captions[row]])
    if not vocabulary:
        raise ModelError("The captions have no words to learn.")
    numbers = {word.lower(): number for number, word in enumerate(vocabulary, start=FIRST_WORD)}
    images = np.array([row for row, captions in enumerate(run.captions) for _ in captions])
    sentences = [
        [EDGE, *(numbers.get(word.lower(), RARE) for word in words_of(caption)[:MOST_WORDS]), EDGE]
        for captions in run.captions
        for caption in captions
    ]
    network = CnnLstm(run.inputs.shape[1], len(vocabulary))
    network.standard.fit(run.inputs[learning])
    optimizer = torch.optim.AdamW(
        network.to(device).parameters(), lr=2e-3, weight_decay=0.1, fused=True
    )

    def losses(scored: CnnLstm, rows: Indices) -> Tensor:
        """One for each token of the sentences."""
        rows = np.array(sorted(rows, key=lambda row: len(sentences[row])))
        outputs, targets = [], []
        # Short and long sentences go apart, so that little work goes on padding.
        for alike in filter(len, np.array_split(rows, [len(rows) * 3 // 4])):
            unpadded = [torch.tensor(sentences[row]) for row in alike]
            tokens = pad_sequence(unpadded, batch_first=True, padding_value=-1).to(device)
            seen = scored.look(torch.from_numpy(run.inputs[images[alike]]).to(device))
            is_real = tokens[:, 1:] >= 0
            outputs.append(scored(tokens[:, :-1].clamp(min=0), *seen)[0][is_real])
            targets.append(tokens[:, 1:][is_real])
        logits, wanted = scored.logits(torch.cat(outputs)), torch.cat(targets)
        return F.cross_entropy(logits, wanted, reduction="none")

    def score(scored: CnnLstm) -> float:
        batches = in_batches(np.flatnonzero(np.isin(images, held)))
        return -torch.cat([losses(scored, batch) for batch in batches]).mean().item()

    spec = TrainingSpec(
        title="Training",
        network=network,
        optimizers=[optimizer],
        examples=np.flatnonzero(np.isin(images, learning)),
        batch_size=BATCH_SIZE,
        epochs=options.epochs,
        patience=2,
        step=lambda rows: descend(optimizer, losses(network, rows).mean(), most_norm=1),
        score=score,
        averaging=1,
    )
    history = learn(run, spec)
    network.requires_grad_(False)
    batches = in_batches(held)
    written = [text for rows in batches for text in write(network, vocabulary, [*run.inputs[rows]])]
    return Learned(
        weights=weights_of(network),
        labels=vocabulary,
        scores=score_captions(written, [run.captions[row] for row in held]),
        details={"history": history},
    )


class Served:
    square = None
    batch_size = 32

    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._vocabulary = card.labels
        network = CnnLstm(len(weights["standard.mean"]), len(card.labels))
        self._network = restored(network, weights, device)

    def caption(self, vectors: Sequence[Vectors]) -> list[str]:
        return write(self._network, self._vocabulary, vectors)
