"""A stage with its models loaded: what it needs in a record, and the networks that compute it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from pixmill.pipeline.batch import Item
from pixmill.pipeline.network import Network
from pixmill.pipeline.plan import Needs
from pixmill.results.model_store import ModelStore
from pixmill_models.backbone import Precision
from pixmill_models.decoding.preprocessing import Preprocessor, new_preprocessor
from pixmill_models.pixels import Square
from pixmill_models.runtime.devices import Device


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """Where a process gets its models, and how it runs them."""

    model_store: ModelStore
    device: Device
    precision: Precision
    threads: int


class LoadedStage:
    def __init__(
        self, needs: Needs, networks: Sequence[Network], device: Device, *, describes: bool = False
    ) -> None:
        """`networks` run in order. One stage `describes`: it records the facts and fingerprint."""
        self.needs = needs
        self.models_digest = needs.models.models_digest
        self.networks = networks
        # Where squares are made, or None for Pillow on the CPU.
        self.tensor_device = device if networks[0].takes_tensors else None
        self._describes = describes
        self._squares: dict[tuple[str, ...], frozenset[Square]] = {}
        self._local = threading.local()

    def squares_for(self, item: Item) -> frozenset[Square]:
        """Empty if its plan needs no pixels."""
        run = tuple(item.plan.run if item.plan else ())
        if run not in self._squares:
            planned = (one.square for one in self.networks if one.name in run)
            self._squares[run] = frozenset(filter(None, planned))
        return self._squares[run]

    def preprocessor(self, squares: frozenset[Square], *, max_pixels: int) -> Preprocessor:
        """This thread's own, which keeps its buffers from batch to batch."""
        kept: dict[frozenset[Square], Preprocessor] = vars(self._local).setdefault("kept", {})
        if squares not in kept:
            kept[squares] = new_preprocessor(
                squares,
                device=self.tensor_device,
                fingerprints=self._describes,
                max_pixels=max_pixels,
            )
        return kept[squares]
