"""`pixmill doctor`: checks each part of a deployment, and says how to fix each fault."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from redis import RedisError

from pixmill.app import App
from pixmill.doctor import buckets, events, fleet, index, machine, redis
from pixmill.doctor.findings import Finding, Findings, Problem, problem
from pixmill.errors import PixmillError
from pixmill.index.store import Index


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    run: Callable[[App], Findings]
    # The checks that must have run to completion first.
    needs: tuple[str, ...] = ()


CHECKS = (
    Check(name="redis", run=redis.check),
    Check(
        name="image bucket",
        run=lambda app: buckets.check_images(app.images, app.configs, app.settings),
    ),
    Check(name="results bucket", run=lambda app: buckets.check_results(app.results, app.configs)),
    Check(
        name="conditional writes",
        run=lambda app: buckets.check_conditional_writes(app.results),
        needs=("results bucket",),
    ),
    Check(
        name="index",
        run=lambda app: index.check(Index(app), app.results, app.records),
        needs=("results bucket",),
    ),
    Check(
        name="events",
        run=lambda app: events.check_wiring(
            app.images, app.ledger, app.redis, app.settings.sqs_url
        ),
        needs=("redis", "image bucket"),
    ),
    Check(
        name="dispatcher",
        run=lambda app: fleet.check_dispatcher(app.ledger, app.redis, app.namespace),
        needs=("redis",),
    ),
    Check(
        name="workers",
        run=lambda app: fleet.check_workers(app.ledger, app.workers, app.index_queue),
        needs=("redis",),
    ),
    Check(
        name="models",
        run=lambda app: machine.check_models(app.configs, app.model_store, app.settings),
        needs=("results bucket",),
    ),
    Check(name="device", run=lambda app: machine.check_device(app.settings)),
)
UPLOAD = Check(
    name="upload",
    run=lambda app: events.check_by_upload(app.images, app.ledger, app.configure),
    needs=("image bucket", "dispatcher"),
)


def run_checks(app: App, *, upload: bool) -> Iterator[tuple[str, Finding]]:
    """Only with `upload` is anything written to the image bucket."""
    ended: set[str] = set()
    for check in (*CHECKS, UPLOAD) if upload else CHECKS:
        if lacking := [name for name in check.needs if name not in ended]:
            yield check.name, Finding(level="skipped", message=f"Fix '{lacking[0]}' first.")
            continue
        try:
            for finding in check.run(app):
                yield check.name, finding
            ended.add(check.name)
        except Problem as error:
            yield check.name, error.finding
        except (PixmillError, RedisError) as error:
            yield check.name, problem(str(error), "Fix that, and run `pixmill doctor` again.")
