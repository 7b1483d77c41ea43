"""The length of each model's vectors, which workers note in the results bucket as they load it."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from pydantic import BaseModel, PositiveInt, ValidationError

from pixmill.storage import Bucket, Conflict, Missing
from pixmill.storage.concurrency import run

FORMAT = 1
# A model that no worker has loaded yet is asked about again after this long.
RETRY_SECONDS = 10


class Noted(BaseModel):
    format: int = FORMAT
    widths: dict[str, PositiveInt] = {}


class Widths:
    def __init__(self, images: Bucket, results: Bucket) -> None:
        self._results = results
        self._name = f"widths/{images.name}.json"
        self._known: dict[str, int] = {}
        self._read_at = -math.inf
        self._reading = asyncio.Lock()

    def read(self) -> Mapping[str, int]:
        run(self._read())
        return self._known

    async def including(self, models: Collection[str]) -> Mapping[str, int]:
        """Those that are known. Storage is asked only if one of `models` is not."""
        if not all(model in self._known for model in models):
            async with self._reading:
                if time.monotonic() - self._read_at > RETRY_SECONDS:
                    await self._read()
        return self._known

    def note(self, widths: Mapping[str, int]) -> None:
        while widths:
            etag = run(self._read())
            if widths.items() <= self._known.items():
                return
            body = Noted(widths={**self._known, **widths}).model_dump_json().encode()
            with suppress(Conflict):
                self._results.write(self._name, body, replacing=etag)

    async def _read(self) -> str | None:
        """Returns the object's ETag. A damaged one is as good as none: workers write it again."""
        etag, noted = None, Noted()
        with suppress(Missing, ValidationError):
            version, body = await self._results.read_async(self._name)
            etag = version.etag
            noted = Noted.model_validate_json(bytes(body or b""))
        self._known, self._read_at = noted.widths, time.monotonic()
        return etag
