"""The two buckets and Redis, as every process and command reaches them."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from redis import RedisError, ResponseError
from redis.exceptions import AuthenticationError

from pixmill.errors import PixmillError, redis_cause
from pixmill.results.config import Config, new_config
from pixmill.results.config_store import ConfigStore
from pixmill.results.records import Records
from pixmill.settings import Settings
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger
from pixmill.state.server import connect
from pixmill.state.worker_registry import WorkerRegistry
from pixmill.storage import Bucket

if TYPE_CHECKING:
    from pixmill.results.model_store import ModelStore


class App:
    def __init__(self, settings: Settings) -> None:
        if not (settings.redis_url and settings.image_bucket and settings.results_bucket):
            raise PixmillError(
                "With PIXMILL_REDIS_URL, set PIXMILL_IMAGE_BUCKET and PIXMILL_RESULTS_BUCKET too."
            )
        if settings.image_bucket == settings.results_bucket:
            raise PixmillError(
                "PIXMILL_RESULTS_BUCKET must not be the image bucket: "
                "Pixmill would feed on its own output."
            )
        self.settings = settings
        self.redis_url = settings.redis_url
        self.redis = connect(settings.redis_url)
        self.namespace = f"pixmill:{settings.image_bucket}:{settings.results_bucket}:"
        self.ledger = Ledger(self.redis, self.namespace)
        self.workers = WorkerRegistry(self.redis, self.namespace)
        self.index_queue = IndexQueue(self.redis, self.namespace, lease=settings.lease_seconds)

    # Storage is reached on first use: `pixmill status` needs only Redis, and must be quick.

    @cached_property
    def _buckets(self) -> list[Bucket]:
        from pixmill.storage.opening import open_buckets

        return open_buckets(str(self.settings.image_bucket), str(self.settings.results_bucket))

    @property
    def images(self) -> Bucket:
        return self._buckets[0]

    @property
    def results(self) -> Bucket:
        return self._buckets[1]

    @cached_property
    def records(self) -> Records:
        return Records(self.images, self.results, lambda key: self.config().intake.covers(key))

    @cached_property
    def configs(self) -> ConfigStore:
        return ConfigStore(self.images, self.results)

    @cached_property
    def model_store(self) -> "ModelStore":
        from pixmill.results.model_store import ModelStore

        return ModelStore(self.results)

    def check(self, *, ledger_only: bool = False) -> None:
        """Raise a clear error unless Redis and both buckets answer.

        With `ledger_only`, a ledger that a dispatcher has set up will do.
        """
        self.check_redis()
        if not (ledger_only and self.ledger.models_digest()):
            self.images.now()
            self.results.now()

    def check_redis(self) -> None:
        address = urlsplit(self.redis_url).netloc.rpartition("@")[2]
        try:
            self.redis.ping()
        except AuthenticationError as error:
            raise PixmillError(
                f"Redis at {address} refuses the password in PIXMILL_REDIS_URL."
            ) from error
        except RedisError as error:
            if redis_cause(error):
                return  # It still serves reads, and a write says what is wrong.
            why = error if isinstance(error, ResponseError) else type(error).__name__
            raise PixmillError(
                f"Cannot reach Redis at {address} ({why}). "
                "Check that it runs, and PIXMILL_REDIS_URL."
            ) from error

    def redis_memory(self) -> tuple[int, int | None]:
        """Bytes in use, and the most there can be, if Redis tells."""
        info: Any = self.redis.info("memory")
        return info["used_memory"], info.get("maxmemory") or info.get("total_system_memory")

    def configure(self, edit: Callable[[Config], Config] = lambda config: config) -> Config:
        """Change the stored config, creating it if need be, and tell the fleet."""
        copy = self.ledger.config()
        floor = copy.revision if copy else 0
        config = self.configs.change(edit, first=self.first_config, floor=floor)
        self.ledger.mirror(config)
        return config

    def config(self) -> Config:
        """The one that the fleet works by. This changes nothing."""
        return self.ledger.config() or self.stored_config()

    def stored_config(self) -> Config:
        """Or the one that would be stored first. This changes nothing."""
        return self.configs.read() or self.first_config()

    def first_config(self) -> Config:
        # Redis's copy is there only if the stored one was deleted under a running fleet.
        return self.ledger.config() or new_config(self.settings, since=self.images.now())
