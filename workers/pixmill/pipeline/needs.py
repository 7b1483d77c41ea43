"""What a record still needs, under the models in use and a person's orders."""

from typing import Any

from pixmill.results.config import Models
from pixmill.results.records import Failure, Record
from pixmill.stages import Stage
from pixmill.state.entries import Mode

# Vectors and tags, by the name of the model that made each.
Results = dict[str, Any]


def still_good(record: Record, models: Models, mode: Mode) -> Results:
    # A failure that blames no model, beside results, is that of a redo that is still owed.
    is_owed = record.error and record.failed_in(Stage.ANALYZE) and not record.error.models
    if is_owed or mode.redoes(Stage.ANALYZE) or not record.embedding_by(models.backbone.name):
        old = models.outgoing and record.embedding_by(models.outgoing.name)
        return {old.model: old} if old else {}
    tags = {record.tags.model: record.tags} if record.tags else {}
    return {**{one.model: one for one in record.embeddings or []}, **tags}


def standing_failure(record: Record, stage: Stage, models: Models, mode: Mode) -> Failure | None:
    """The record's failure in `stage`, unless a person or a switch of models calls for a try."""
    if not record.error or not record.failed_in(stage) or mode.retries(stage):
        return None
    return record.error if set(record.error.models) <= set(models.replaceable(stage)) else None


def needs_caption(record: Record, models: Models, mode: Mode) -> bool:
    if standing_failure(record, Stage.CAPTION, models, mode):
        return False
    is_current = record.caption is not None and record.caption.model == models.caption_model
    return mode.redoes(Stage.CAPTION) or record.error is not None or not is_current
