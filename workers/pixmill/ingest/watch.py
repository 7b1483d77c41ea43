"""Following particular images through the stages."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pixmill.stages import Stage
from pixmill.state.entries import Entry
from pixmill.state.ledger import Ledger

# Images are processed in order, so only this many of the earliest in each stage are polled.
WINDOW = 1000


class StageTracker:
    def __init__(self, ledger: Ledger, stages: Sequence[Stage]) -> None:
        self._ledger = ledger
        self._stages = list(stages)
        self._added: set[str] = set()
        # Dictionaries, as sets that keep their order.
        self._in: dict[Stage, dict[str, None]] = {stage: {} for stage in stages}

    def add(self, key: str) -> None:
        if key not in self._added:
            self._added.add(key)
            self._in[self._stages[0]][key] = None

    def left(self, stage: Stage) -> int:
        """How many have yet to finish `stage`."""
        return sum(len(self._in[one]) for one in self._stages[: self._stages.index(stage) + 1])

    def advance(self) -> Iterator[tuple[str, Stage]]:
        """Each key that has finished or failed a stage since the last call."""
        for index, stage in enumerate(self._stages):
            keys = list(islice(self._in[stage], WINDOW))
            for key, entry in zip(keys, self._ledger.entries(keys), strict=True):
                if self._is_through(key, entry, stage):
                    del self._in[stage][key]
                    for following in self._stages[index + 1 : index + 2]:
                        self._in[following][key] = None
                    yield key, stage

    def _is_through(self, key: str, entry: Entry | None, stage: Stage) -> bool:
        if entry is None:
            # It was deleted, unless Redis was wiped and a listing is about to bring it back.
            return self._ledger.last_listing()[0] and self._ledger.entries([key]) == [None]
        order = list(Stage)
        return not entry.is_pending or order.index(entry.stage) > order.index(stage)
