"""Settings, read from `PIXMILL_*` variables. boto3 reads the `AWS_*` ones itself."""

import difflib
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pixmill.errors import PixmillError
from pixmill_models.formats import MAX_PIXELS
from pixmill_models.runtime.devices import DeviceChoice

PREFIX = "PIXMILL_"
# Variables of ours that are read elsewhere, or only printed.
OTHER_NAMES = ["CACHE", "PROMETHEUS_URL", "STACK_ID", "WEB_URL"]
# Choices for the whole fleet. One that is set replaces the stored one (see config.py).
FLEET_CHOICES = ("backbone", "captioner", "words", "captions", "include", "exclude")


def _prefixes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else [p.strip() for p in value.split(",")]


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except RuntimeError:
        raise ValueError("it names the home folder of no user") from None


def _redis_url(url: str) -> str:
    if not url.startswith(("redis://", "rediss://")):
        raise ValueError("it must start with redis:// or rediss://")
    return url


Prefixes = Annotated[
    list[Annotated[str, Field(min_length=1)]] | None, NoDecode, BeforeValidator(_prefixes)
]
BucketName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{2,254}$")]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class HomeSetting(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    home: Annotated[Path, AfterValidator(_absolute)] = Field(
        default_factory=lambda: platformdirs.user_data_path("pixmill")
    )


Chosen = TypeVar("Chosen", bound=HomeSetting)


class Settings(HomeSetting):
    """docs/settings.md says what each one does."""

    redis_url: Annotated[str, AfterValidator(_redis_url)] | None = Field(None, repr=False)
    image_bucket: BucketName | None = None
    results_bucket: BucketName | None = None
    events_key: str = "pixmill:events"
    sqs_url: str | None = None

    backbone: str | None = None
    captioner: str | None = None
    words: str | None = None
    captions: bool | None = None
    include: Prefixes = None
    exclude: Prefixes = None

    batch_size: PositiveInt = Field(256, le=2048)
    batch_wait: float = Field(0.2, ge=0)
    listing_interval: PositiveFloat = 300

    device: Annotated[DeviceChoice, Lower] = "auto"
    precision: Annotated[Literal["auto", "fp32"], Lower] = "auto"
    processes: PositiveInt | None = None
    batch_seconds: PositiveFloat = 3
    lease_seconds: float = Field(15, ge=1)
    time_limit: PositiveInt = 180
    grace_seconds: float = Field(20, ge=0)
    stall_seconds: float = Field(60, ge=3)
    attempts: PositiveInt = 3
    max_bytes: PositiveInt = 4 * 2**30
    max_pixels: PositiveInt = MAX_PIXELS

    log_format: Annotated[Literal["text", "json"], Lower] = "text"
    metrics_host: str = "127.0.0.1"
    metrics_port: int = Field(0, ge=0, le=65535)

    web_host: str = "127.0.0.1"
    web_port: int = Field(8465, ge=0, le=65535)
    web_token: str | None = Field(None, min_length=16, pattern="^[!-~]+$", repr=False)
    max_upload_bytes: PositiveInt = 256 * 2**20
    index_cache_bytes: PositiveInt = 2 * 2**30


def read_settings() -> Settings:
    _refuse_misspellings()
    return _validated(Settings)


def read_home() -> Path:
    """By itself, so that a bad setting of another kind never keeps a stack from stopping."""
    return _validated(HomeSetting).home


def _validated(kind: type[Chosen]) -> Chosen:
    try:
        return kind()
    except ValidationError as error:
        # Not the value, which may hold a password.
        problem = error.errors()[0]
        name = f"{PREFIX}{problem['loc'][0]}".upper()
        reason = problem["msg"].removeprefix("Value error, ")
        raise PixmillError(f"Bad setting {name}: {reason}.") from None


def _refuse_misspellings() -> None:
    known = [name.upper() for name in Settings.model_fields] + OTHER_NAMES
    for variable in os.environ:
        name = variable.removeprefix(PREFIX)
        if name != variable and name not in known:
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.82):
                raise PixmillError(f"{variable} is not a setting. Did you mean {PREFIX}{meant}?")
