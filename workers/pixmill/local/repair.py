"""What in the results bucket can keep the stack from starting, and `up --repair`, which mends it.

A repair can change the models in use or the images that are read, so it waits for a person.
"""

import shutil
import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from pixmill.app import App
from pixmill.errors import PixmillError, Unavailable
from pixmill.local.home import RESULTS_BUCKET, Home
from pixmill.results.config import Choice, Config, Intake, Models, default_models
from pixmill.results.config_store import DamagedConfig
from pixmill.results.model_store import ModelStore, revision_prefix
from pixmill.storage import Missing
from pixmill.training.catalog import load_choice
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role
from pixmill_models.training.cards import Trained

REPAIR = "`pixmill up --repair`"
# A prefix that no image has.
NO_KEY = "pixmill-includes-nothing/"
# The fields of `Models` that a user chooses, in the user's words.
CHOICES = {
    "backbone": "the backbone",
    "words": "the words",
    "captioner": "the captioner",
    "captions": "whether captions are on",
    "chosen": "what `pixmill models use` chose",
}


def require_config(home: Home, app: App) -> None:
    if not (problem := _config_problem(home, app)):
        return
    remedy = (
        "puts back the copy that Redis has"
        if app.ledger.config()
        else "keeps what can be read of it, resets the rest, and starts paused"
    )
    raise PixmillError(f"{problem} {REPAIR} {remedy}.")


def repair_config(home: Home, app: App) -> Iterator[str]:
    """Yields what it did."""
    if not _config_problem(home, app):
        return
    folder = home.bucket(RESULTS_BUCKET) / app.configs.key
    if body := _remains(app, folder):
        kept = home.damaged / f"config-{time.strftime('%Y%m%d-%H%M%S')}.json"
        kept.write_bytes(body)
        yield f"The damaged config is kept in {kept}."
    # MinIO will neither replace nor delete an object whose file is damaged.
    shutil.rmtree(folder, ignore_errors=True)
    if app.ledger.config():
        app.configure()
        yield "The config was restored from the copy in Redis. Nothing was reset."
        return
    models, lost = readable_models(body)
    # Or it would redo results with other models, and show images that were excluded.
    intake = Intake(since=app.images.now(), paused=True, include=[NO_KEY])
    app.configure(lambda _: Config(models=models, intake=intake))
    reset = ", ".join([*lost, "PIXMILL_INCLUDE", "PIXMILL_EXCLUDE", "the limit"])
    yield f"Redis has no copy of the config, so these were reset: {reset}."
    yield (
        "The stack is paused, and shows no image until you run `PIXMILL_INCLUDE='[]' pixmill up`, "
        "with your prefixes and other choices if you had any. Then run `pixmill resume`, "
        "and `pixmill scan` for images that have no record."
    )


def _config_problem(home: Home, app: App) -> str | None:
    try:
        stored = app.configs.read()
    except DamagedConfig as error:
        return error.problem
    except Unavailable as error:
        if not _is_damaged_file(error):
            raise
        return f"The file of {app.configs.address} is damaged."
    # `App.first_config` takes Redis's copy in place of a missing config.
    is_lost = not stored and not app.ledger.config() and home.is_set_up()
    return f"{app.configs.address} is missing." if is_lost else None


def _is_damaged_file(error: Unavailable) -> bool:
    """MinIO's replies for an object whose file is cut short or overwritten, as by a power cut."""
    return "(SlowDownRead)" in str(error) or "(InternalError)" in str(error)


def _remains(app: App, folder: Path) -> bytes:
    """What is left of the config. MinIO keeps a small object at the end of its metadata's file."""
    try:
        return app.results.read(app.configs.key)[1]
    except Missing:
        return b""
    except Unavailable:
        content = (folder / "xl.meta").read_bytes()
        return content[max(content.find(b'{"format"'), 0) :]


def readable_models(body: bytes) -> tuple[Models, list[str]]:
    """The models of a config that ends early, and the choices that had to take their defaults."""
    defaults = default_models()
    try:
        config: Any = from_json(body.rstrip(b"\0"), allow_partial=True)
        fields = list(config["models"].items())
        # The field at which it ends may be incomplete.
        whole = dict(fields if "intake" in config else fields[:-1])
        # Only later fields are lost. An earlier one that it lacks was added by a later release.
        later = takewhile(lambda field: field not in whole, reversed(Models.model_fields))
        models = Models.model_validate(defaults.model_dump(include=set(later)) | whole)
    except (ValueError, LookupError, TypeError, AttributeError):
        whole, models = {}, defaults
    return models, [choice for field, choice in CHOICES.items() if field not in whole]


def require_models(model_store: ModelStore, models: Models) -> None:
    for role, choice, problem in _unusable(model_store, models):
        remedy = (
            "puts it back from this machine's cache"
            if _cached(model_store, choice)
            else f"switches to the default {role}, which replaces its results"
        )
        raise PixmillError(
            f"The {role} in use, '{choice.name}', cannot be loaded. {problem} {REPAIR} {remedy}."
        )


def repair_models(home: Home, app: App, models: Models) -> Iterator[str]:
    """Yields what it did."""
    dropped: dict[Role, Choice | None] = {}
    for role, choice, _ in _unusable(app.model_store, models):
        if trained := _cached(app.model_store, choice):
            prefix = revision_prefix(choice.name, trained.card.revision)
            shutil.rmtree(home.bucket(RESULTS_BUCKET) / prefix, ignore_errors=True)
            app.model_store.restore(trained)
            yield f"The {role} '{choice.name}' was put back from this machine's cache."
        else:
            dropped[role] = None
            yield f"The {role} is now default-{role}, in place of '{choice.name}'."
    if dropped:
        app.configure(lambda old: old.with_models(**dict(old.models.with_choices(dropped))))


def _cached(model_store: ModelStore, choice: Choice) -> Trained | None:
    return model_store.cached(choice.revision) if choice.revision else None


def _unusable(model_store: ModelStore, models: Models) -> Iterator[tuple[Role, Choice, str]]:
    """The chosen models that a worker would need and could not load, each with the reason."""
    for role, choice in models.chosen.items():
        if role is Role.CAPTIONER and not models.captions:
            continue
        try:
            if choice.revision:
                model_store.load(choice.name, choice.revision)
            else:
                load_choice(None, choice, "cpu")
        except (Missing, ModelError) as error:
            # Without its advice, which needs a running stack.
            yield role, choice, f"{str(error).partition('. ')[0].rstrip('.')}."
        except Unavailable as error:
            if not _is_damaged_file(error):
                raise
            yield role, choice, "One of its files is damaged."
