"""Reading and changing the config in the results bucket."""

import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from pixmill.errors import PixmillError
from pixmill.results.config import FORMAT, Config
from pixmill.results.records import Versioned
from pixmill.storage import Bucket, Conflict, Missing


class DamagedConfig(PixmillError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Restore it, or delete it while a dispatcher runs.")
        self.problem = problem


class ConfigStore:
    def __init__(self, images: Bucket, results: Bucket) -> None:
        self._results = results
        self.key = f"config/{images.name}.json"
        self.address = f"s3://{results.name}/{self.key}"

    def read(self) -> Config | None:
        return self._read()[0]

    def change(
        self, edit: Callable[[Config], Config], *, first: Callable[[], Config], floor: int = 0
    ) -> Config:
        """Apply `edit` to the stored config, or to `first()` if there is none, and store it.

        The write is conditional and retried, so no concurrent change is lost. A config with a
        revision below `floor` was restored from a backup, and gets a new revision.
        """
        while True:
            stored, etag = self._read()
            edited = edit(stored or first())
            if edited == stored and edited.revision >= floor:
                return edited
            revision = max(edited.revision + 1, floor + 1, time.time_ns() // 10**6)
            edited = edited.model_copy(update={"revision": revision})
            with suppress(Conflict):
                self._results.write(self.key, edited.model_dump_json().encode(), replacing=etag)
                return edited

    def _read(self) -> tuple[Config | None, str | None]:
        try:
            version, body = self._results.read(self.key)
            Versioned.require(body, most=FORMAT, name=self.address)
            return Config.model_validate_json(body), version.etag
        except Missing:
            return None, None
        except ValidationError as error:
            raise DamagedConfig(
                f"{self.address} is damaged: {error.errors()[0]['msg']}."
            ) from error
