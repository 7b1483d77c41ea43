"""The index's files, which are in the results bucket under index/<image bucket>/:

current.json    the format, and the name of the table in use
<name>.lance/   a table. A rebuild makes a new one, so searches keep working meanwhile
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lancedb
from lance_namespace.errors import LanceNamespaceError
from pydantic import BaseModel, Field, ValidationError

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.index.namespace import BucketNamespace
from pixmill.index.rows import SCHEMA
from pixmill.results.records import Versioned
from pixmill.storage import Missing, Version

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
        # The bucket that it is an index of.
        self.images = app.images
        self.prefix = f"index/{app.images.name}/"
        self._namespace = BucketNamespace(app.results, self.prefix)
        session = lancedb.Session(index_cache_size_bytes=app.settings.index_cache_bytes)
        self._database = lancedb.LanceNamespaceDBConnection(self._namespace, session=session)
        # Lance closes its connections to storage when the last table that uses them is gone.
        self._last_opened: Table | None = None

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
                self._last_opened = table = self._database.open_table(name) if name else None
                return table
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
            return self._database.create_table(f"images-{uuid.uuid4().hex[:12]}", schema=SCHEMA)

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

        return lance.dataset(namespace_client=self._namespace, table_id=[table.name])


@contextmanager
def translating() -> Iterator[None]:
    """Raise `Unavailable`: LanceDB uses the same types for an outage and for a damaged table."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError, ValueError, LanceNamespaceError) as error:
        raise Unavailable(
            f"Cannot use the search index. If storage is healthy, `pixmill reindex` fixes it: "
            f"{error!s:.200}".partition("\n")[0]
        ) from error
