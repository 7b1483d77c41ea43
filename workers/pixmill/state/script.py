"""The one Lua script that changes the ledger and the index queue. Its files map the Redis keys."""

from pathlib import Path
from typing import Any

from pydantic_core import to_json
from redis import Redis

FILES = ("prelude.lua", "index_queue.lua", "ledger.lua", "batches.lua", "operations.lua")
SOURCE = "".join(Path(__file__).with_name(name).read_text() for name in FILES)


class Script:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._script = redis.register_script(SOURCE)
        self._keys = [namespace]

    def __call__(self, operation: str, *arguments: Any) -> Any:
        """Whatever is not text, bytes or a number goes as JSON."""
        plain = (
            one if isinstance(one, str | bytes | float | int) else to_json(one) for one in arguments
        )
        return self._script(keys=self._keys, args=[operation, *plain])
