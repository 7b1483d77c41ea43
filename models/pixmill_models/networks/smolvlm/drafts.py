"""The captions being written, as buffers on the device, and the steps that extend them.

Every row has the same prompt, so all rows are at the same place and there is no padding for a
neighbour to change. `begin` and `go_on` never consult the CPU, so each can be a CUDA graph.
"""

import numpy as np
import torch
from torch import Tensor

from pixmill_models.networks.smolvlm import FEWEST_TOKENS, MAX_TOKENS
from pixmill_models.networks.smolvlm.description import Description
from pixmill_models.networks.smolvlm.endings import Tokens
from pixmill_models.networks.smolvlm.llama import LanguageModel


class Drafts:
    """Each caption starts with the likeliest of `first_tokens`, if there are any."""

    def __init__(
        self, llama: LanguageModel, model: Description, first_tokens: list[int], *, rows: int
    ) -> None:
        self._llama, self._device = llama, llama.embeddings.device
        prompt = torch.tensor(model.prompt, device=self._device)
        self._prompt = llama.embeddings[prompt]
        self._image_places = (prompt == model.image_token).nonzero().flatten()
        self._is_end = prompt.new_zeros(llama.config.vocabulary, dtype=torch.bool)
        self._is_end[model.end_tokens] = True
        self._cannot_open = torch.full_like(self._is_end, bool(first_tokens))
        self._cannot_open[first_tokens] = False
        self._cache = self._prompt.new_zeros(llama.cache_shape(rows))
        # (rows, image tokens, width), to be filled before `begin`.
        self.images = self._prompt.new_zeros(rows, len(self._image_places), llama.config.width)
        # (rows, tokens), with room for the last steps to run past the limit.
        self.tokens = prompt.new_zeros(rows, MAX_TOKENS + 1)
        # The column of `tokens` that was written last.
        self._last = prompt.new_zeros(1)

    def begin(self, size: int) -> None:
        """Read the prompts of the first `size` rows, and write a token."""
        start = len(self._prompt)
        x = self._prompt.repeat(size, 1, 1).index_copy_(1, self._image_places, self.images[:size])
        # The mask would not hide a NaN that an earlier image left there.
        self._cache[:, :size, :, start:].zero_()
        self._last.zero_()
        logits = self._llama(x, torch.arange(start, device=self._device), self._cache[:, :size])
        self._choose(logits.masked_fill_(self._cannot_open, -torch.inf))

    def go_on(self, size: int, *, steps: int) -> None:
        """Write `steps` more tokens in each of the first `size` rows."""
        for _ in range(steps):
            x = self._llama.embeddings[self.tokens[:size].index_select(1, self._last)]
            place = len(self._prompt) + self._last
            self._last += 1
            self._choose(self._llama(x, place, self._cache[:, :size]))

    def move(self, sources: Tokens, targets: Tokens) -> None:
        """Copy these rows over those."""
        source, target = torch.from_numpy(np.stack([sources, targets])).to(self._device)
        self.tokens[target] = self.tokens[source]
        # A few layers at a time, as each move goes through a copy.
        for layers in self._cache.chunk(4):
            layers[:, target] = layers[:, source]

    def _choose(self, logits: Tensor) -> None:
        logits.masked_fill_(self._is_end & (self._last < FEWEST_TOKENS), -torch.inf)
        self.tokens[: len(logits)].index_copy_(1, self._last, logits.argmax(dim=1, keepdim=True))
