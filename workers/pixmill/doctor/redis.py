"""Whether Redis can hold the ledger. This uses INFO, as hosted services refuse CONFIG."""

import uuid
from typing import Any

from redis import RedisError

from pixmill.app import App
from pixmill.doctor.findings import Findings, Problem, ok, problem, suggesting, warning
from pixmill.errors import redis_cause
from pixmill.stages import Stage

MIN_VERSION = (6, 2)
# The same threshold as the alert PixmillRedisNearlyFull.
MAX_MEMORY_SHARE = 0.85


def check(app: App) -> Findings:
    with suggesting(
        "PIXMILL_REDIS_URL is redis://:PASSWORD@HOST:PORT/0. For TLS it starts with rediss://, "
        "and ?ssl_ca_certs=FILE names a private authority."
    ):
        app.check_redis()
    info: Any = app.redis.info()
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < MIN_VERSION:
        raise Problem(f"Redis is at {version}.", "Upgrade it to 6.2 or newer.")
    if info.get("cluster_enabled"):
        raise Problem("Redis is in cluster mode.", "Use one that is not. It may have replicas.")
    _try_writing(app)
    yield ok(f"Redis {version} answers, takes writes and runs scripts.")

    if (policy := info.get("maxmemory_policy")) == "noeviction":
        yield ok("It evicts nothing.")
    else:
        yield problem(
            f"Its maxmemory-policy is {policy}, so it may drop parts of the ledger.",
            "Set `maxmemory-policy noeviction` in redis.conf, or in the parameter group.",
        )
    used, limit = app.redis_memory()
    if limit and used > MAX_MEMORY_SHARE * limit:
        yield warning(
            f"It uses {used / limit:.0%} of its memory, and accepts no images once it is full.",
            "Raise maxmemory, or give it a larger machine.",
        )


def _try_writing(app: App) -> None:
    try:
        app.redis.set(f"{app.namespace}doctor:{uuid.uuid4().hex}", "", px=1)
        app.ledger.claimable(Stage.ANALYZE)
    except RedisError as error:
        raise Problem(
            redis_cause(error) or f"Redis refuses a write or a script: {error}",
            "Pixmill needs a primary with memory and disk to spare, and the right to run scripts.",
        ) from error
