"""`pixmill doctor`: each part of a set-up is tried, and each fault comes with its remedy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from redis import RedisError

from pixmill.app import App
from pixmill.doctor import buckets, events, fleet, machine, redis
from pixmill.doctor.findings import Finding, Findings, Problem, problem
from pixmill.errors import PixmillError


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    run: Callable[[App], Findings]
    # The checks that must have come to their end first.
    needs: tuple[str, ...] = ()


CHECKS = (
    Check(name="redis", run=redis.check),
    Check(name="image bucket", run=buckets.check_images),
    Check(name="results bucket", run=buckets.check_results),
    Check(name="conditional writes", run=buckets.check_conditions, needs=("results bucket",)),
    Check(name="events", run=events.check_wiring, needs=("redis", "image bucket")),
    Check(name="dispatcher", run=fleet.check_dispatcher, needs=("redis",)),
    Check(name="workers", run=fleet.check_workers, needs=("redis",)),
    Check(name="models", run=machine.check_models, needs=("results bucket",)),
    Check(name="device", run=machine.check_device),
)
UPLOAD = Check(name="upload", run=events.check_by_upload, needs=("image bucket", "dispatcher"))


def examine(app: App, *, upload: bool) -> Iterator[tuple[str, Finding]]:
    """Only with `upload` is anything written to the image bucket."""
    ended: set[str] = set()
    for check in (*CHECKS, UPLOAD) if upload else CHECKS:
        if lacking := [name for name in check.needs if name not in ended]:
            yield check.name, Finding(level="skipped", message=f"Mend '{lacking[0]}' first.")
            continue
        try:
            for finding in check.run(app):
                yield check.name, finding
            ended.add(check.name)
        except Problem as error:
            yield check.name, error.finding
        except (PixmillError, RedisError) as error:
            yield check.name, problem(str(error), "Mend that, and run `pixmill doctor` again.")
