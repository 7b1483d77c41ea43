"""The Redis server itself: connecting to it, and what it refuses."""

import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from redis import ConnectionPool, Redis, RedisError, ResponseError
from redis.backoff import ExponentialBackoff
from redis.connection import Connection, SSLConnection, parse_url
from redis.exceptions import ConnectionError
from redis.retry import Retry

from pixmill.errors import PixmillError

# Longer than the longest blocking command.
TIMEOUT_SECONDS = 5
# The errors with which a Redis refuses every write: full, unable to save, or a replica.
REFUSALS = ("OOM", "MISCONF", "READONLY", "NOREPLICAS")
# What a replica answers to a write, and to a command that was blocked when it became one.
DEMOTED = ("read only replica", "master -> replica")
# A larger log is left to Redis, as a rewrite then takes a long time and much memory.
MOST_LOG_BYTES = 256 * 2**20


class NotPrimary(ConnectionError):
    """A connection error, so that the command is tried again on a new connection."""


class PrimaryConnection(Connection):
    """Closes when its server has become a replica, so that the next one finds the primary."""

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().read_response(*arguments, **options)
        except ResponseError as error:
            # By its text, as Redis 6 wraps the error of a script.
            if not any(words in str(error) for words in DEMOTED):
                raise
            self.disconnect()  # type: ignore[no-untyped-call]
            raise NotPrimary(str(error)) from error


class TlsPrimaryConnection(PrimaryConnection, SSLConnection):
    pass


def connect(url: str) -> Redis:
    given = _options(url)
    options: dict[str, Any] = {"socket_connect_timeout": 3, **given} | {
        "connection_class": TlsPrimaryConnection if _is_tls(url) else PrimaryConnection,
        "decode_responses": True,
        "socket_timeout": max(given.get("socket_timeout", 0), TIMEOUT_SECONDS),
        "retry": Retry(ExponentialBackoff(cap=0.5, base=0.1), 1),
    }
    try:
        pool = ConnectionPool(**options)
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, ValueError, RedisError) as error:
        raise PixmillError(f"Bad setting PIXMILL_REDIS_URL: a bad option ({error}).") from error
    return Redis.from_pool(pool)


def broker_settings(url: str) -> dict[str, Any]:
    """The same server, user and database for Celery, which reads a URL's options differently."""
    options = _options(url)
    user, password = (quote(options.get(name) or "", safe="") for name in ("username", "password"))
    host = options.get("host", "localhost")
    address = f"{f'[{host}]' if ':' in host else host}:{options.get('port', 6379)}"
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    return {
        "broker_url": f"redis://{user}:{password}@{address}/{options.get('db', 0)}",
        "broker_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED} | tls if _is_tls(url) else None,
    }


def try_writing(redis: Redis, namespace: str) -> None:
    """Raises if Redis refuses writes. It stores nothing, as that key never exists."""
    redis.set(f"{namespace}never", "", xx=True)


def history(redis: Redis) -> tuple[object, ...]:
    """Changes whenever the server is another, or has refused anyone a write."""
    pipeline: Any = redis.pipeline(transaction=False)
    server, errors = pipeline.info("server").info("errorstats").execute()
    return server.get("run_id"), *(errors.get(f"errorstat_{name}") for name in REFUSALS)


def rewrite_log(redis: Redis) -> None:
    """Have an append-only file forget deleted keys. A hosted Redis refuses, and has none."""
    info: Any = redis.info("persistence")
    if info.get("aof_enabled") and info.get("aof_current_size", 0) <= MOST_LOG_BYTES:
        with suppress(ResponseError):
            redis.bgrewriteaof()


def _is_tls(url: str) -> bool:
    return url.startswith("rediss://")


def _options(url: str) -> dict[str, Any]:
    try:
        return dict(parse_url(url))
    except ValueError as error:
        raise PixmillError("Bad setting PIXMILL_REDIS_URL: it is not a valid address.") from error
