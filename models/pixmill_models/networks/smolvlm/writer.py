"""Greedy writing for a batch, in a few fixed sizes that share one cache.

Once enough rows have ended the rest move up into a smaller size, so a few that ramble cost little.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from tokenizers import Tokenizer
from torch import Tensor

from pixmill_models.networks.cuda import Graphs, total_memory, wait_for_device
from pixmill_models.networks.shapes import size_for
from pixmill_models.networks.smolvlm.description import Description
from pixmill_models.networks.smolvlm.drafts import Drafts
from pixmill_models.networks.smolvlm.endings import Endings, Tokens
from pixmill_models.networks.smolvlm.llama import LanguageModel
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.memory import sizes_within

CPU_SIZES = (1, 2, 3, 4)
GPU_SIZES = (1, 8, 16, 32, 64, 128, 192, 256)
# For the cache and the working memory on a GPU. The largest size of the 500M model just fits.
MOST_BYTES, MOST_SHARE = 9 * 2**28, 1 / 10
# Tokens between two looks at the text, during which a GPU stands idle. It divides MAX_TOKENS.
GPU_STEPS = 4


class Writer:
    """All calls share its buffers, so the caller keeps them apart."""

    def __init__(
        self, llama: LanguageModel, model: Description, openings: Sequence[str], device: Device
    ) -> None:
        self._device, is_gpu = device, device == "cuda"
        self._sizes = _gpu_sizes(llama, len(model.prompt)) if is_gpu else CPU_SIZES
        self._steps = GPU_STEPS if is_gpu else 1
        self.batch_size = max(self._sizes)
        tokenizer = Tokenizer.from_str(model.tokenizer)
        self._endings = Endings(tokenizer, model.end_tokens, model.language.vocabulary)
        first_tokens = [_token_of(word, tokenizer) for word in openings]
        self._drafts = Drafts(llama, model, first_tokens, rows=self.batch_size)
        calls = {}
        for size in reversed(self._sizes):
            calls["begin", size] = partial(self._drafts.begin, size)
            calls["go on", size] = partial(self._drafts.go_on, size, steps=self._steps)
        self._graphs = Graphs(calls, self._device)

    @property
    def has_graphs(self) -> bool:
        return self._graphs.are_recorded

    def write(self, images: Iterable[Tensor]) -> list[str]:
        """From groups of (n, image tokens, width), with at most `batch_size` rows in all."""
        count = self._take(images)
        size, captions = size_for(count, self._sizes), [""] * count
        # For each row, the number of the image that it is still writing about, or -1.
        owners = np.pad(np.arange(count), (0, size - count), constant_values=-1)
        self._graphs.run(("begin", size))
        seen, written = 0, 1
        while (owners >= 0).any():
            owners = self._shrunk(owners)
            self._graphs.run(("go on", len(owners)))
            going, written = np.flatnonzero(owners >= 0), written + self._steps
            ended = self._endings.captions(self._read_tokens()[going, :written], seen=seen)
            for number, caption in ended.items():
                captions[owners[going[number]]] = caption
            owners[going[list(ended)]], seen = -1, written
        return captions

    def _take(self, images: Iterable[Tensor]) -> int:
        count = 0
        for group in images:
            self._drafts.images[count : count + len(group)] = group
            count += len(group)
        return count

    def _read_tokens(self) -> Tokens:
        tokens = self._drafts.tokens.to("cpu", non_blocking=True)
        wait_for_device(self._device)
        return tokens.numpy()

    def _shrunk(self, owners: Tokens) -> Tokens:
        """Move the rows that are still writing into the smallest size that holds them."""
        size = size_for(int((owners >= 0).sum()), self._sizes)
        sources = size + np.flatnonzero(owners[size:] >= 0)
        if len(sources):
            targets = np.flatnonzero(owners[:size] < 0)[: len(sources)]
            self._drafts.move(sources, targets)
            owners[targets] = owners[sources]
        return owners[:size]


def _token_of(word: str, tokenizer: Tokenizer) -> int:
    """An answer starts with a space, as the chat template ends in "Assistant:"."""
    tokens = tokenizer.encode(f" {word}", add_special_tokens=False).ids
    if len(tokens) != 1:
        raise ModelError(f"A caption cannot open with '{word}': it is not one token of the model.")
    return int(tokens[0])


def _gpu_sizes(llama: LanguageModel, prompt_length: int) -> list[int]:
    """By a row's cache, and what its prompt takes up at the widest point of a layer."""
    working = 4 * prompt_length * (llama.config.inner_width + llama.config.width)
    each = (math.prod(llama.cache_shape(1)) + working) * llama.embeddings.itemsize
    return sizes_within(GPU_SIZES, min(MOST_BYTES, MOST_SHARE * total_memory()), bytes_each=each)
