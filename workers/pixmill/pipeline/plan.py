"""What an image still needs, given its record, the models in use and what a person asked for.

Everything here is pure, and no other code decides these questions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pixmill.results.config import Models
from pixmill.results.records import Failure, Record
from pixmill.stages import Stage
from pixmill.state.entries import Mode, Outcome, State

# Vectors, tags and captions, by the name of the model that made each.
Results = Mapping[str, Any]


class Needs(Protocol):
    """What one stage puts in a record."""

    stage: Stage
    models: Models
    # The models whose results the record must have, and those to run only along with them.
    required: Sequence[str]
    optional: Sequence[str]
    # The stages that follow it.
    later: Sequence["Needs"]

    def reusable(self, record: Record, *, is_redo: bool) -> Results:
        """The results in `record` that need not be computed again."""
        ...

    def parts(self, results: Results) -> dict[str, Any]:
        """The fields of a record that has these results."""
        ...


@dataclass(frozen=True)
class Destination:
    """The ledger's next state for an image."""

    state: State
    stage: Stage
    failure: Failure | None = None


@dataclass(kw_only=True, slots=True)
class Plan:
    # The models to run, and the results to keep beside theirs.
    run: Sequence[str] = ()
    keep: Results = field(default_factory=dict)
    outcome: Outcome = Outcome.UNCHANGED
    # Set if there is nothing to write. Otherwise the new record decides.
    destination: Destination | None = None


def plan(needs: Needs, record: Record | None, mode: Mode) -> Plan:
    """`record` is None unless it describes the version of the image that the bucket holds now."""
    stage = needs.stage
    if stage is not Stage.ANALYZE and not _is_analyzed(record, needs.models):
        return Plan(destination=wait_for(Stage.ANALYZE, mode))
    if record and (failure := _standing_failure(needs, record, mode)):
        return Plan(destination=Destination(State.FAILED, stage, failure))

    keep = needs.reusable(record, is_redo=mode.redoes(stage)) if record else {}
    run = [name for name in needs.required if name not in keep]
    if record and not run and not record.failed_in(stage):
        if all(getattr(record, name) == part for name, part in needs.parts(keep).items()):
            return Plan(destination=destination(needs, record, mode))
        outcome = Outcome.TRIMMED if stage is Stage.ANALYZE else Outcome.RESTORED
        return Plan(keep=keep, outcome=outcome)
    if mode is Mode.VERIFY:
        return Plan(destination=wait_for(stage, mode))
    if not run:
        return Plan(keep=keep, outcome=Outcome.RESTORED)
    run += [name for name in needs.optional if name not in keep]
    return Plan(run=run, keep=keep, outcome=Outcome.DONE)


def destination(needs: Needs, record: Record, mode: Mode) -> Destination:
    """Where an image goes once `record` has all that this stage gives."""
    for later in needs.later:
        onward = plan(later, record, mode).destination or wait_for(later.stage, mode)
        if onward.state is not State.DONE:
            return onward
    return Destination(State.DONE, needs.stage)


def wait_for(stage: Stage, mode: Mode) -> Destination:
    """An image that is only being verified waits for a `scan` instead."""
    return Destination(State.CANCELLED if mode is Mode.VERIFY else State.WAITING, stage)


def _is_analyzed(record: Record | None, models: Models) -> bool:
    if record is None or record.failed_in(Stage.ANALYZE):
        return False
    return record.embedding_by(models.backbone.name) is not None


def _standing_failure(needs: Needs, record: Record, mode: Mode) -> Failure | None:
    """The record's failure in this stage, unless a person or a switch of models calls for a try."""
    if not record.error or not record.failed_in(needs.stage) or mode.retries(needs.stage):
        return None
    in_use = needs.models.replaceable(needs.stage)
    return record.error if set(record.error.models) <= set(in_use) else None
