"""A batch under way: threads fetch ahead of the network and write behind it."""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, wait
from functools import partial
from typing import Any, Self, TypeVar

from redis import RedisError

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.pipeline.job import Job
from pixmill.pipeline.metrics import STEP_SECONDS, STORAGE_ERRORS
from pixmill.pipeline.network import Network
from pixmill.results.config import Models
from pixmill.state.entries import Entry
from pixmill.worker.layout import Pool
from pixmill_models.roles import Input
from pixmill_models.runtime.memory import is_out_of_memory

Loaded = TypeVar("Loaded")
Result = TypeVar("Result")

# When storage has failed this many images, the rest of the batch is handed back untried.
OUTAGE = 3


class Batch:
    def __init__(
        self,
        app: App,
        pool: Pool,
        threads: Executor,
        *,
        name: str,
        entries: list[Entry],
        models: Models,
    ) -> None:
        self.name = name
        self._app = app
        self._pool = pool
        self._threads = threads
        # Read after the claim, so that it is no older. A wipe since then has ended the batch.
        config = app.ledger.config()
        self._jobs = (
            [Job(app, name, entry, config.intake, models) for entry in entries] if config else []
        )
        self._steps: list[Future[Any]] = []
        self._storage_errors = 0
        self._is_lost = False
        # A batch that is slower than the last ones were hands back what it has not begun.
        self._deadline = time.monotonic() + 2 * app.settings.batch_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        wait(self._steps)
        self._app.ledger.release(self.name)

    @property
    def settled(self) -> int:
        return sum(job.is_settled for job in self._jobs)

    def renew(self) -> None:
        if not self._app.ledger.renew(self.name, self._app.settings.lease_seconds):
            self._is_lost = True

    def ahead(
        self, load: Callable[[Job], Loaded | None], *, group_size: int
    ) -> Generator[dict[Job, Loaded], None, None]:
        """Load the images in threads, and yield groups of those that need a network."""

        def begin(job: Job) -> Loaded | None:
            return load(job) if job.begin() else None

        loading: deque[tuple[Job, Future[Loaded | None]]] = deque()
        waiting = deque(self._jobs)
        group: dict[Job, Loaded] = {}
        while not self._is_lost:
            while (
                waiting and len(loading) < group_size + self._pool.io_threads and self._may_begin()
            ):
                job = waiting.popleft()
                loading.append((job, self.behind(job, begin)))
            if not loading:
                break
            job, future = loading.popleft()
            if (loaded := future.result()) is not None:
                group[job] = loaded
            if len(group) == group_size:
                yield group
                group = {}
        if group and not self._is_lost:
            yield group

    def infer(self, network: Network[Result], inputs: dict[Job, Input]) -> dict[Job, Result]:
        """An image that makes a sound network raise is left out, and tried alone later."""
        if not inputs:
            return {}
        try:
            timing = STEP_SECONDS.labels(self._pool.stage, network.step).time
            return dict(zip(inputs, network.run(list(inputs.values()), timing), strict=True))
        except Exception as error:
            if is_out_of_memory(error):
                raise
        network.try_out()
        alone = {job: self._alone(job, partial(network.run, [inputs[job]])) for job in inputs}
        return {job: results[0] for job, results in alone.items() if results}

    def behind(
        self, job: Job, step: Callable[..., Result], *arguments: Any
    ) -> "Future[Result | None]":
        """Run `step(job, *arguments)` in a thread. Whatever goes wrong stays with that image."""
        future = self._threads.submit(self._alone, job, lambda: step(job, *arguments))
        self._steps.append(future)
        return future

    def _may_begin(self) -> bool:
        is_late = bool(self._steps) and time.monotonic() > self._deadline
        return not is_late and self._storage_errors < OUTAGE

    def _alone(self, job: Job, step: Callable[[], Result]) -> Result | None:
        try:
            return self._blaming(job, step)
        except RedisError as error:
            job.log(f"is left, with its batch. Cannot reach Redis: {error}")
            self._is_lost = True
            return None

    def _blaming(self, job: Job, step: Callable[[], Result]) -> Result | None:
        try:
            with job.settling_errors():
                return step()
        except Unavailable as error:
            job.log(f"is postponed: {error}")
            STORAGE_ERRORS.labels(self._pool.stage).inc()
            self._storage_errors += 1
            job.postpone()
        except RedisError:
            raise
        except Exception:
            job.log("raised an error.", traceback=True)
            job.suspect()
        return None
