"""The index's files, which are in the results bucket under index/<image bucket>/:

current.json    the format, and the name of the table in use
<name>.lance/   a table. A rebuild makes a new one, so searches keep working meanwhile
"""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lancedb
from pydantic import BaseModel, Field, ValidationError

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.index.rows import SCHEMA
from pixmill.results.records import Versioned
from pixmill.storage import Access, Missing, Version

FORMAT = 1
CURRENT = "current.json"

# lancedb's table, at one version.
Table = Any


class Current(BaseModel):
    format: int = FORMAT
    table: str = Field(pattern="^[0-9a-z-]+$")


class Index:
    def __init__(self, app: App) -> None:
        self._app = app
        self.prefix = f"index/{app.images.name}/"
        self._session = lancedb.Session(index_cache_size_bytes=app.settings.index_cache_bytes)
        self._connecting = threading.Lock()
        self._connection: tuple[Access, Any] | None = None

    def current(self) -> tuple[str | None, Version | None]:
        """The name of the table in use, and the version of the object that says so."""
        try:
            version, body = self._app.results.read(self.prefix + CURRENT)
            Versioned.require(body, most=FORMAT, name="The index")
            return Current.model_validate_json(body).table, version
        except Missing:
            return None, None
        except ValidationError:
            return None, version

    def open(self) -> Table | None:
        """A snapshot of the table in use, or None if there is none. Later writes do not show."""
        name, _ = self.current()
        try:
            with translating():
                return self._database().open_table(name) if name else None
        except Unavailable:
            if next(self._app.results.pages(f"{self.prefix}{name}.lance/_versions/")):
                raise
            return None

    @contextmanager
    def searching(self) -> Iterator[Table | None]:
        """Open the table for queries. Yields None if there are no records, and so no table, yet."""
        table = self.open()
        if table is None and any(self._app.records.pages()):
            # Where workers start on demand, this starts one for the index queue.
            self._app.index_queue.mark_unverified()
            raise Unavailable(
                "There is no search index yet. A worker that serves the index queue builds it, "
                "and so does `pixmill reindex`."
            )
        with translating():
            yield table

    def create(self) -> Table:
        """An empty table, which no one reads until it is published."""
        with translating():
            return self._database().create_table(f"images-{uuid.uuid4().hex[:12]}", schema=SCHEMA)

    def publish(self, table: Table) -> None:
        """Make `table` the one in use. The caller must hold the write lock."""
        _, version = self.current()
        body = Current(table=table.name).model_dump_json().encode()
        self._app.index_queue.mark_unverified()
        self._app.results.write(
            self.prefix + CURRENT, body, replacing=version.etag if version else None
        )
        # Again, in case a comparison with the old table started in between.
        self._app.index_queue.mark_unverified()

    def dataset(self, table: Table) -> Any:
        """The table's latest version as a Lance dataset, which has the maintenance operations."""
        import lance

        uri = f"s3://{self._app.results.name}/{self.prefix}{table.name}.lance"
        return lance.dataset(uri, storage_options=_options(self._app.results.access()))

    def _database(self) -> Any:
        access = self._app.results.access()
        with self._connecting:
            # Temporary credentials rotate, and a connection keeps those that it was opened with.
            if self._connection is None or self._connection[0] != access:
                uri = f"s3://{self._app.results.name}/{self.prefix}".rstrip("/")
                options = _options(access)
                database = lancedb.connect(uri, storage_options=options, session=self._session)
                self._connection = access, database
            return self._connection[1]


@contextmanager
def translating() -> Iterator[None]:
    """Raise `Unavailable`: LanceDB uses the same types for an outage and for a damaged table."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise Unavailable(
            f"Cannot use the search index. If storage is healthy, `pixmill reindex` fixes it: "
            f"{error!s:.200}".partition("\n")[0]
        ) from error


def _options(access: Access) -> dict[str, str]:
    return access.options() | {
        "allow_http": "true",
        "connect_timeout": "3s",
        "client_max_retries": "1",
        "client_retry_timeout": "10",
    }
