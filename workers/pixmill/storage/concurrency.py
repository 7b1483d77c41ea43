"""Many requests at once, on the one event loop that a process keeps for storage."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 16
# For the requests that boto3 makes. As many as it keeps connections for.
THREADS = 64
_starting = threading.Lock()


def run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Wait for its result. Any thread may call this, but no coroutine of this loop."""
    with _starting:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def for_each(
    request: Callable[[Item], Awaitable[object]], items: Iterable[Item], *, at_once: int = AT_ONCE
) -> None:
    """An item is drawn only when its request can start, so a generator may stop early."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await request(item)

    async def work_together() -> list[BaseException | None]:
        return await asyncio.gather(*(work() for _ in range(at_once)), return_exceptions=True)

    for error in filter(None, run(work_together())):
        raise error


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # It wakes for a finished request with half the CPU of the standard loop.
    import uvloop

    loop = uvloop.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS, "boto3"))
    threading.Thread(target=loop.run_forever, name="Storage", daemon=True).start()
    return loop
