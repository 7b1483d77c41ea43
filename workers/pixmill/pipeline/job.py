"""One image in one batch: reading its record and its bytes, writing, and telling the ledger."""

import base64
import hashlib
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from redis import RedisError

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.pipeline.fetch import NotAnImage, fetched
from pixmill.pipeline.metrics import STEP_SECONDS, UPLOAD_TO_RECORD
from pixmill.pipeline.needs import needs_caption
from pixmill.results.config import Intake, Models
from pixmill.results.records import CRASHED, Failure, ImageFacts, Record, Source, Stored, Superseded
from pixmill.stages import Stage
from pixmill.state.entries import Entry, Mode, Outcome, Priority, State, record_mark
from pixmill.state.ledger import Completion
from pixmill.storage import Missing, Refused, Unlisted, Version
from pixmill_models.decoding import Picture, decode
from pixmill_models.decoding.plain import PlainJpeg, plain_jpeg
from pixmill_models.duplicates.fingerprints import fingerprint
from pixmill_models.formats import BadImage
from pixmill_models.pixels import Pixels, Square

log = logging.getLogger(__name__)

POSTPONE_SECONDS = 2
LONGEST_POSTPONEMENT = 30
# If writing that an image crashed goes wrong this often too, only the ledger says so.
FAILURE_WRITES = 5


class Job:
    def __init__(self, app: App, batch: str, entry: Entry, intake: Intake, models: Models) -> None:
        self.key = entry.key
        self.mode = entry.mode
        self.is_settled = False
        self._app = app
        self._batch = batch
        self._entry = entry
        self._intake = intake
        self._models = models
        self._stage = entry.stage
        self._is_adding = False
        self._stored = Stored()
        self._version: Version | None = None
        self._sha256: str | None = None
        # The parts of a record that decoding gives.
        self.facts: dict[str, Any] = {}

    def begin(self) -> bool:
        """Count the try of an image that is under suspicion. Returns whether to work on it."""
        settings, entry = self._app.settings, self._entry
        if not self._intake.covers(self.key):
            self._settle(State.GONE, self._stage, Outcome.UNCHANGED)
            return False
        if entry.priority is Priority.SUSPECT:
            self._app.ledger.attempt(self._batch, self.key)
        if entry.tries < settings.attempts:
            return True
        failure = self._crash(f"crashed its process, or held it for over {settings.time_limit} s,")
        if entry.tries >= settings.attempts + FAILURE_WRITES:
            self._log_failure(failure)
            self.stay_failed(failure, Outcome.FAILED)
            return False
        self._stored = self._app.records.read(self.key)
        self._version = self._app.images.version(self.key)
        if self._version.etag != entry.etag:
            raise Superseded(f"{self.key} has bytes that have not been tried.")
        self._fail(failure)
        return False

    def current_record(self) -> Record | None:
        """The image's record, if that describes the bytes which the bucket holds now."""
        with self._timing("check"):
            self._stored = self._app.records.read(self.key)
            if self._stored.record or self.mode is Mode.VERIFY:
                self._version = self._app.images.version(self.key)
        seen = self._version
        if self.mode is Mode.VERIFY and seen and self._intake.wants(self.key, seen.modified):
            self.mode = Mode.WORK
        return self._matching_record()

    def load(self, squares: Collection[Square], *, adding: bool) -> dict[Square, Pixels]:
        """Fetch and decode the image, once for all the networks that need it.

        When `adding` to what its record holds, no other version of the image will do.
        """
        with self._fetched(adding) as data:
            return self._decode(data, squares)

    def load_for_device(self, square: Square, *, adding: bool) -> PlainJpeg | Pixels:
        """As `load`, but a JPEG that the device can decode is left to it."""
        with self._fetched(adding) as data:
            jpeg = plain_jpeg(data, max_pixels=self._app.settings.max_pixels)
            return jpeg or self._decode(data, [square])[square]

    def load_again(self, squares: Collection[Square]) -> dict[Square, Pixels]:
        return self.load(squares, adding=self._is_adding)

    def describe(self, picture: Picture | PlainJpeg, fingerprint: bytes) -> None:
        image = ImageFacts(
            format=picture.format,
            width=picture.width,
            height=picture.height,
            taken_at=picture.taken_at,
        )
        self.facts = {"image": image, "fingerprint": base64.b64encode(fingerprint).decode()}

    def write(self, **parts: Any) -> Record:
        version = self._version = self._version or self._app.images.version(self.key)
        source = Source(
            bucket=self._app.images.name,
            key=self.key,
            etag=version.etag,
            bytes=version.size,
            sha256=self._sha256,
            modified=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(version.modified)),
        )
        with self._timing("write"):
            self._stored = self._app.records.write(
                source, self._stage, parts, over=self._stored, still_ours=self._is_held
            )
        assert self._stored.record
        return self._stored.record

    def pass_on(self, record: Record, outcome: Outcome) -> None:
        """Send the image to the next stage that `record` needs, or finish it."""
        if self._stage is Stage.ANALYZE and self._models.captions:
            if needs_caption(record, self._models, self.mode):
                return self.wait_for(Stage.CAPTION, outcome)
            if record.error:
                return self.stay_failed(record.error, outcome)
        return self._settle(State.DONE, self._stage, outcome)

    def wait_for(self, stage: Stage, outcome: Outcome = Outcome.UNCHANGED) -> None:
        self._settle(State.CANCELLED if self.mode is Mode.VERIFY else State.WAITING, stage, outcome)

    def stay_failed(self, failure: Failure, outcome: Outcome = Outcome.UNCHANGED) -> None:
        self._settle(State.FAILED, Stage(failure.stage), outcome, failure)

    def log(self, what: str, *, traceback: bool = False, **fields: str) -> None:
        fields |= {"key": self.key, "batch": self._batch, "stage": self._stage}
        level = logging.ERROR if traceback else logging.WARNING
        arguments = (self.key, self._batch, what)
        log.log(level, "%r of batch %s %s", *arguments, exc_info=traceback, extra=fields)

    def suspect(self) -> None:
        self._app.ledger.suspect(self._batch, self.key)

    def postpone(self) -> None:
        stalls = self._entry.stalls
        seconds = min(POSTPONE_SECONDS * 2.0 ** min(stalls, 10), LONGEST_POSTPONEMENT)
        self._app.ledger.postpone(self._batch, self.key, seconds, to_back=stalls > 0)

    @contextmanager
    def settling_errors(self) -> Iterator[None]:
        """Settle the image if the block finds it bad, gone, changed, or not an image at all."""
        try:
            try:
                yield
            except (BadImage, Refused) as error:
                self._fail(Failure(stage=self._stage, code=error.code, message=str(error)))
            except (PixmillError, NotAnImage, RedisError):
                raise
            except Exception as error:
                if not self._is_last_try():
                    raise
                self.log("raised an error.", traceback=True)
                self._fail(self._crash(f"raised {error!r:.200}"))
        except Missing as error:
            record = self._stored.record
            if isinstance(error, Unlisted) and record and record.embeddings:
                # A listing's word is too weak to delete results on.
                self._settle(State.GONE, self._stage, Outcome.UNCHANGED)
            else:
                outcome = Outcome.DELETED if self._stored.etag else Outcome.UNCHANGED
                self._drop_record(State.GONE, outcome)
        except NotAnImage:
            self._drop_record(State.SKIPPED, Outcome.SKIPPED)
        except Superseded:
            self.wait_for(Stage.ANALYZE)

    def _decode(self, data: bytes, squares: Collection[Square]) -> dict[Square, Pixels]:
        with self._timing("decode"):
            side = max(square.side for square in squares)
            picture = decode(data, side=side, max_pixels=self._app.settings.max_pixels)
            self.describe(picture, fingerprint(picture.pixels))
            return {square: square.fit(picture) for square in squares}

    @contextmanager
    def _fetched(self, adding: bool) -> Iterator[bytes]:
        self._is_adding = adding
        with fetched(self._app, self._stage, self.key, self._saw) as data:
            self._sha256 = hashlib.sha256(data).hexdigest()
            yield data

    def _fail(self, failure: Failure) -> None:
        self._log_failure(failure)
        # A fault of the file is no model's, unless the file had served every earlier one.
        record = self._matching_record()
        if failure.code == CRASHED or (record and record.embeddings):
            failure = failure.model_copy(update={"models": self._models.replaceable(self._stage)})
        self.write(error=failure)
        self.stay_failed(failure, Outcome.FAILED)

    def _log_failure(self, failure: Failure) -> None:
        self.log(f"failed ({failure.code}): {failure.message}", code=failure.code)

    def _drop_record(self, state: State, outcome: Outcome) -> None:
        if self._stored.etag and self._is_held():
            self._app.records.delete(self.key)
            self._stored = Stored()
        self._settle(state, self._stage, outcome)

    def _settle(
        self, state: State, stage: Stage, outcome: Outcome, failure: Failure | None = None
    ) -> None:
        completion = Completion(
            state=state,
            stage=stage,
            outcome=outcome,
            etag=self._version.etag if self._version else self._entry.etag,
            record=record_mark(self._stored.etag),
            failure=failure,
        )
        age = self._app.ledger.complete(self._batch, self.key, completion)
        self.is_settled = True
        if age is None:
            # Too late: what we wrote or deleted may have crossed the next holder's work.
            if outcome is not Outcome.UNCHANGED:
                self._app.ledger.revisit([self.key], Mode.VERIFY)
        elif outcome is Outcome.DONE and self._entry.priority is Priority.LIVE:
            UPLOAD_TO_RECORD.labels(self._stage).observe(age)

    def _saw(self, version: Version) -> None:
        self._version = version
        if self._is_adding and not self._matching_record():
            raise Superseded(f"{self.key} has changed.")

    def _matching_record(self) -> Record | None:
        record, version = self._stored.record, self._version
        return record if record and version and record.source.etag == version.etag else None

    def _is_last_try(self) -> bool:
        entry = self._entry
        return entry.priority is Priority.SUSPECT and entry.tries + 1 == self._app.settings.attempts

    def _crash(self, how: str) -> Failure:
        message = f"This image {how} when tried alone ({self._app.settings.attempts} tries)."
        return Failure(stage=self._stage, code=CRASHED, message=message)

    def _is_held(self) -> bool:
        return self._app.ledger.holds(self._batch, self.key)

    def _timing(self, step: str) -> AbstractContextManager[object]:
        return STEP_SECONDS.labels(self._stage, step).time()
