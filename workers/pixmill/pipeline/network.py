"""A model as a stage runs it, whatever its role and wherever it comes from."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Generic, TypeVar

from pixmill.results.config import Models
from pixmill.training.catalog import blank_input
from pixmill.worker.layout import Pool
from pixmill_models.pixels import Square
from pixmill_models.roles import Input, Model
from pixmill_models.runtime.memory import in_parts

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Network(Generic[Result]):
    name: str
    # None if it takes the backbone's vector.
    square: Square | None
    batch_size: int
    # What Prometheus counts its time under.
    step: str
    call: Callable[[Sequence[Input]], Iterable[Result]]
    blank: Input

    def run(
        self,
        inputs: Sequence[Input],
        timing: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> list[Result]:
        """Each call of the model is within a `timing()`."""
        results: list[Result] = []
        for at in range(0, len(inputs), self.batch_size):
            with timing():
                results += in_parts(self.call, inputs[at : at + self.batch_size])
        return results

    def try_out(self) -> None:
        """Raises if it is the model or the device that is at fault, and no image."""
        (_,) = self.run([self.blank])


def network_of(
    model: Model,
    call: Callable[[Sequence[Input]], Iterable[Result]],
    models: Models,
    pool: Pool,
    *,
    step: str = "infer",
) -> Network[Result]:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(pool.threads)
    network = Network(
        name=model.name,
        square=model.square,
        batch_size=getattr(model, "batch_size", 1),
        step=step,
        call=call,
        blank=blank_input(model, models),
    )
    # A network that loads but cannot run is a fault to report, not one to meet in each batch.
    network.try_out()
    return network
