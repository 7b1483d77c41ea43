"""A word tagger's choice of tags in torch, in fixed shapes, so that it fits in a CUDA graph."""

import torch
from torch import Tensor

from pixmill_models.runtime.devices import Device
from pixmill_models.text.selection import WordTable, best_first, evidence_of, resembling


class DeviceTags:
    def __init__(self, table: WordTable, device: Device) -> None:
        self._rounds = table.rounds
        arrays = table.words, table.reference, table.lines, table.bonus
        self._words, self._reference, self._lines, self._bonus = (
            torch.from_numpy(one).to(device) for one in arrays
        )
        if table.likeness is None:
            # A product for each round, in float32: most GPUs are very slow in float64.
            words = resembling(self._words, self._bonus).float()
            self._likeness = lambda best: words[best] @ words.T
        else:
            likeness = torch.from_numpy(table.likeness).to(device)
            self._likeness = lambda best: likeness[best]

    def __call__(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """(n, width) to the best words' numbers and their evidence, (n, rounds) each."""
        evidence = evidence_of(vectors.half().double(), self._words, self._reference)
        evidence += self._bonus
        rows = torch.arange(len(vectors), device=vectors.device)
        picks = best_first(evidence, self._lines.expand_as(evidence), self._likeness, rows, torch)
        words, strengths = zip(*(next(picks) for _ in range(self._rounds)), strict=True)
        return torch.stack(words, dim=1), torch.stack(strengths, dim=1)
