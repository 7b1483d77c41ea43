"""The errors that an image can meet in a batch, and those that become a failure in its record."""

from pixmill.errors import PixmillError
from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.plan import Needs
from pixmill.results.records import CRASHED, Failure
from pixmill.settings import Settings
from pixmill.stages import Stage
from pixmill.state.entries import Priority
from pixmill.storage import Refused
from pixmill_models.formats import BadImage


class NotAnImage(PixmillError):
    """The object is not an image, and is not named like one."""


class Crashed(Exception):
    """The image has used up its tries."""

    def __init__(self, settings: Settings, how: str | None = None) -> None:
        how = how or f"crashed its process, or held it for over {settings.time_limit} s,"
        super().__init__(f"This image {how} when tried alone ({settings.attempts} tries).")


# Any other error makes its image a suspect, which is tried alone.
EXPECTED = (BadImage, Crashed, PixmillError)


def crash_failure(stage: Stage, error: Crashed) -> Failure:
    return Failure(stage=stage, code=CRASHED, message=str(error))


def failure_of(batch: Batch, needs: Needs, item: Item) -> Failure | None:
    """The failure to record for the image's error. None if it is not to blame, or not yet."""
    error, entry, settings = item.error, item.entry, batch.settings
    is_last_try = entry.priority is Priority.SUSPECT and entry.tries + 1 == settings.attempts
    if isinstance(error, BadImage | Refused):
        failure = Failure(stage=needs.stage, code=error.code, message=str(error))
    elif isinstance(error, Crashed):
        failure = crash_failure(needs.stage, error)
    elif error and is_last_try and not isinstance(error, EXPECTED):
        batch.log(item, "raised an error.", error=error)
        failure = crash_failure(needs.stage, Crashed(settings, f"raised {error!r:.200}"))
    else:
        return None
    # A bad file is no model's fault, unless earlier models could use the same file.
    if failure.code == CRASHED or (item.record and item.record.embeddings):
        return failure.model_copy(update={"models": needs.models.replaceable(needs.stage)})
    return failure


def log_failure(batch: Batch, item: Item, failure: Failure) -> None:
    batch.log(item, f"failed ({failure.code}): {failure.message}", code=failure.code)
