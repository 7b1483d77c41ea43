"""A model as a stage runs it, whatever its role and wherever it comes from."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from pixmill.pipeline.batch import Item
from pixmill.results.config import Models
from pixmill.results.records import Embedding
from pixmill.results.vectors import decode_vector
from pixmill.training.catalog import blank_input
from pixmill_models.roles import Input, Model
from pixmill_models.runtime.memory import in_parts

Timing = Callable[[], AbstractContextManager[object]]
# For each input, the parts of a record that the model gives.
Call = Callable[[Sequence[Input]], Iterable[Sequence[Any]]]
Run = Callable[[Sequence[Input]], Sequence[Sequence[Any]]]
# The parts of a record for an image that is not simply given to the model, or None for one that is.
Special = Callable[["Network", Item, Run], Sequence[Any] | None]

# One thread runs all of a process's models, so none of them has to be thread-safe.
_model_thread = ThreadPoolExecutor(1, "models")
# Batches share it in slices of this length or one call, so that a new upload waits little.
SLICE_SECONDS = 0.05


class Network:
    def __init__(
        self,
        model: Model,
        call: Call,
        models: Models,
        *,
        threads: int,
        step: str = "infer",
        batch_size: int | None = None,
        special: Special | None = None,
    ) -> None:
        """Raises if the model loads but cannot run. `step` labels its time in the metrics."""
        self.name = model.name
        # None if it takes the vector of the `backbone`.
        self.square = model.square
        self.backbone = models.backbone.name
        self.batch_size: int = batch_size or getattr(model, "batch_size", 1)
        self.takes_tensors: bool = getattr(model, "takes_tensors", False)
        self.step = step
        self.special = special
        self._call = call
        self._blank = blank_input(model, models)
        if torch := sys.modules.get("torch"):
            _model_thread.submit(torch.set_num_threads, threads).result()
        vectors = (one.vector for one in self.try_out() if isinstance(one, Embedding))
        # The length of its vectors, or None if it gives none.
        self.width: int | None = next((len(decode_vector(one)) for one in vectors), None)

    def run(
        self, inputs: Sequence[Any], *, timing: Timing = nullcontext, until: float = math.inf
    ) -> list[Sequence[Any]]:
        """Each call of the model is within a `timing()`. Past `until`, the rest are left out."""
        if self.square and not self.takes_tensors:
            inputs = [one if isinstance(one, np.ndarray) else one.cpu().numpy() for one in inputs]
        results: list[Sequence[Any]] = []
        while len(results) < len(inputs) and not (results and time.monotonic() > until):
            results += _model_thread.submit(self._run_some, inputs[len(results) :], timing).result()
        return results

    def try_out(self) -> Sequence[Any]:
        """Raises if it is the model or the device that is at fault, and no image."""
        return self.run([self._blank])[0]

    def _run_some(self, inputs: Sequence[Input], timing: Timing) -> list[Sequence[Any]]:
        results: list[Sequence[Any]] = []
        until = time.monotonic() + SLICE_SECONDS
        for at in range(0, len(inputs), self.batch_size):
            some = inputs[at : at + self.batch_size]
            with timing():
                results += in_parts(self._call, some)
            if len(results) != at + len(some):
                raise ValueError(f"{self.name} did not give one result for each image.")
            if time.monotonic() > until:
                break
        return results


def alone(call: Callable[[Any, Sequence[Input]], Iterable[Any]], model: Model) -> Call:
    """For a model that gives one part of a record."""
    return lambda inputs: zip(call(model, inputs))
