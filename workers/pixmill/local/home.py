"""A local stack's folder, with its ports and passwords."""

import os
import secrets
import shlex
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pixmill.errors import PixmillError
from pixmill_models.runtime.cache import replacing

IMAGE_BUCKET = "images"
RESULTS_BUCKET = "results"
SERVICES = ("redis", "minio", "prometheus", "dispatcher", "web", "grafana")
# All that Pixmill puts in a home. A wipe deletes these, and nothing else.
CONTENTS = (
    "stack.json",
    "minio-data",
    "redis-data",
    "prometheus-data",
    "grafana-data",
    "stack-damaged",
    "stack-logs",
    "stack-run",
)
# Variables that `Stack.variables` does not set, and that would misdirect a client.
CONFLICTING = ("AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "PIXMILL_EVENTS_KEY", "PIXMILL_SQS_URL")


def _secret() -> str:
    return secrets.token_hex(16)


class Stack(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = 1
    # Every process of the stack has this and the home in its environment, so that `down` finds it.
    id: str = Field(default_factory=_secret)
    access_key: str = Field(default_factory=lambda: f"pixmill{secrets.token_hex(6)}")
    secret_key: str = Field(default_factory=_secret, repr=False)
    redis_password: str = Field(default_factory=_secret, repr=False)
    # The version of Pixmill that last started it. The first release stored none.
    release: str | None = None
    # Whether it has had its buckets and a config. If one is then missing, it was lost.
    is_set_up: bool = False
    # None until the stack first starts.
    web_token: str | None = Field(None, repr=False)
    ports: dict[str, int] = {}

    def address(self, service: str) -> str:
        return f"127.0.0.1:{self.ports[service]}"

    def sign_in_url(self) -> str:
        """Opens the web page and signs a browser in. A browser never sends the part after #."""
        return f"http://{self.address('web')}/#token={quote(self.web_token or '', safe='')}"

    def variables(self) -> dict[str, str]:
        """What a client needs to reach the stack."""
        login = f"pixmill:{quote(self.web_token, safe='')}@" if self.web_token else ""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.address('minio')}",
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PIXMILL_REDIS_URL": f"redis://:{self.redis_password}@{self.address('redis')}/0",
            "PIXMILL_IMAGE_BUCKET": IMAGE_BUCKET,
            "PIXMILL_RESULTS_BUCKET": RESULTS_BUCKET,
            **{
                f"PIXMILL_{service.upper()}_URL": f"http://{user}{self.address(service)}"
                for service, user in (("prometheus", ""), ("web", login))
                if service in self.ports
            },
        }

    def enter(self) -> None:
        """Point this process and its children at the stack, and away from any real account."""
        for name in list(os.environ):
            if name.startswith("AWS_") or name in CONFLICTING:
                del os.environ[name]
        os.environ.update(self.variables())
        os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if "127.0.0.1" not in unproxied and unproxied != "*":
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{unproxied}".rstrip(",")

    @property
    def is_this_release(self) -> bool:
        return self.release == version("pixmill")

    def for_start(self, *, web_token: str | None, is_set_up: bool) -> "Stack":
        """As this release starts it. The token is the user's, the last one, or else a new one."""
        token = web_token or self.web_token or _secret()
        changes = {"release": version("pixmill"), "web_token": token, "is_set_up": is_set_up}
        return self.model_copy(update=changes)

    def with_free_ports(
        self, services: Sequence[str] = SERVICES, *, web_port: int | None = None
    ) -> "Stack":
        """Keep each port that is still free, so that an earlier `pixmill env` stays valid."""
        wanted, ports = self.ports | ({"web": web_port} if web_port else {}), {}
        with ExitStack() as held:
            # The page is first, so that the port that a user chose goes to no other service.
            for service in sorted(services, key=lambda service: service != "web"):
                try:
                    listener = socket.create_server(("127.0.0.1", wanted.get(service, 0)))
                except OSError:
                    listener = socket.create_server(("127.0.0.1", 0))
                ports[service] = held.enter_context(listener).getsockname()[1]
        return self.model_copy(update={"ports": ports})


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / "stack-logs"
        # Files that a repair has replaced.
        self.damaged = path / "stack-damaged"
        self.run = path / "stack-run"
        # Held by the stack's supervisor for as long as it lives.
        self.supervisor_lock = self.run / "supervisor.lock"
        # Shared by every `pixmill run` under way.
        self.runs_lock = self.run / "runs.lock"
        # Held while a command starts or stops the stack.
        self.switch_lock = self.run / "switch.lock"
        # Exists once the buckets and the config are ready for the dispatcher and the worker.
        self.configured = self.run / "configured"
        # Exists while the stack is up only for `pixmill run`.
        self.temporary = self.run / "temporary"
        # Exists while the stack is up only for runs that want no captions.
        self.analyze_only = self.run / "analyze-only"
        # Lines that the supervisor leaves for the command that started it to print.
        self.notices = self.run / "notices"

    def data(self, server: str) -> Path:
        return self.path / f"{server}-data"

    def bucket(self, name: str) -> Path:
        """MinIO keeps each object in a folder under this, which is named by its key."""
        return self.data("minio") / name

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in CONTENTS[1:]:
                (self.path / name).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise PixmillError(
                f"Cannot use {self.path} as PIXMILL_HOME: {error.strerror}."
            ) from error

    def read(self) -> Stack | None:
        path = self.path / "stack.json"
        try:
            return Stack.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise PixmillError(
                f"{path} is damaged. Run `pixmill down` and delete it: it holds no image or record."
            ) from error

    def write(self, stack: Stack) -> None:
        with replacing(self.path / "stack.json") as draft:
            draft.touch(mode=0o600)
            with draft.open("w") as file:
                print(stack.model_dump_json(indent=2), file=file, flush=True)
                os.fsync(file)

    def is_set_up(self) -> bool:
        """Whether the stack has had its buckets and a config. No dispatcher starts before that."""
        stack = self.read()
        has_dispatched = any(self.logs.glob("dispatcher.*"))
        return bool(stack and stack.is_set_up) or self.configured.exists() or has_dispatched

    def require_buckets(self) -> None:
        """An empty bucket in place of a lost one would look as if all in it had been deleted."""
        holds = {IMAGE_BUCKET: "your images", RESULTS_BUCKET: "the records, index and models"}
        missing = {
            folder: content
            for bucket, content in holds.items()
            if not (folder := self.bucket(bucket)).is_dir()
        }
        if missing and self.is_set_up():
            named = " and ".join(f"{folder} ({content})" for folder, content in missing.items())
            raise PixmillError(
                f"Cannot find {named}. Put back what is missing, or mount its disk. If it is lost "
                f"for good, this goes on without it: mkdir {shlex.join(map(str, missing))}"
            )

    def contents(self) -> list[Path]:
        return [path for name in CONTENTS if (path := self.path / name).exists()]

    def size(self) -> int:
        total = 0
        for file in (file for path in self.contents() for file in (path, *path.rglob("*"))):
            with suppress(FileNotFoundError):  # a running server's files come and go
                total += file.lstat().st_size
        return total
