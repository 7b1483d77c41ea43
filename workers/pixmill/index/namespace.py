"""How Lance reaches the index's tables.

A table opened by its address keeps the keys of that moment, and a long job outlives temporary keys.
One opened through a namespace asks it for new keys as it runs.
"""

import time
import uuid

import lancedb
from lance_namespace import (
    DeclareTableRequest,
    DeclareTableResponse,
    DescribeTableRequest,
    DescribeTableResponse,
    LanceNamespace,
)
from lance_namespace.errors import TableNotFoundError

from pixmill.errors import Unavailable
from pixmill.storage import Bucket
from pixmill.storage.objects import ACCESS_SECONDS

CLIENT_OPTIONS = {
    "allow_http": "true",
    "connect_timeout": "3s",
    "client_max_retries": "1",
    "client_retry_timeout": "10",
}


class BucketNamespace(LanceNamespace):
    """The table `name` is the folder `<prefix><name>.lance`."""

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._id = uuid.uuid4().hex

    def namespace_id(self) -> str:
        return self._id

    def describe_table(self, request: DescribeTableRequest) -> DescribeTableResponse:
        return DescribeTableResponse(
            location=self._location(request.id), storage_options=self._options()
        )

    def declare_table(self, request: DeclareTableRequest) -> DeclareTableResponse:
        return DeclareTableResponse(
            location=self._location(request.id), storage_options=self._options()
        )

    def require_reachable(self) -> None:
        """Have Lance look for a table that is not there. Only storage can say that it is not."""
        try:
            lancedb.LanceNamespaceDBConnection(self).open_table("none")
        except TableNotFoundError:
            pass
        except (OSError, RuntimeError, ValueError) as error:
            raise Unavailable(f"Lance cannot reach storage: {error!s:.600}") from error

    def _location(self, table_id: list[str] | None) -> str:
        (name,) = table_id or []
        return f"s3://{self._bucket.name}/{self._prefix}{name}.lance"

    def _options(self) -> dict[str, str]:
        # Rounded, as Lance shares its connections only between tables with equal options.
        expires = (time.time() // ACCESS_SECONDS + 1) * ACCESS_SECONDS
        renewal = {"expires_at_millis": str(round(expires * 1000)), "refresh_offset_millis": "0"}
        return self._bucket.access().options() | CLIENT_OPTIONS | renewal
