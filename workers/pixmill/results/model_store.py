"""Trained models in the results bucket.

models/<name>/card.json                       the card of its latest revision
models/<name>/<revision>/card.json            each revision, which is never changed or deleted
models/<name>/<revision>/weights.safetensors
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pixmill.errors import PixmillError
from pixmill.storage import Bucket, Conflict, Missing
from pixmill_models.runtime.cache import built_once, cache_folder
from pixmill_models.runtime.errors import ModelError
from pixmill_models.training.cards import NAME, Card, Trained

PREFIX = "models/"
CARD, WEIGHTS = "card.json", "weights.safetensors"


class ModelStore:
    def __init__(self, results: Bucket) -> None:
        self._results = results

    def names(self) -> Iterator[str]:
        for page in self._results.pages(PREFIX):
            for version in page:
                name, _, rest = version.key.removeprefix(PREFIX).partition("/")
                if rest == CARD and NAME.fullmatch(name):
                    yield name

    def card(self, name: str) -> Card | None:
        """The card of the latest revision of `name`, or of `name@<start of a revision>`."""
        name, at, start = name.partition("@")
        if not NAME.fullmatch(name) or (at and not re.fullmatch("[0-9a-f]{6,64}", start)):
            return None
        key = f"{PREFIX}{name}/{CARD}"
        if at:
            found = next(self._results.pages(f"{PREFIX}{name}/{start}"))
            key = next((one.key for one in found if one.key.endswith(CARD)), "")
        try:
            return self._card(key) if key else None
        except Missing:
            return None

    def load(self, name: str, revision: str) -> Trained:
        """The weights are downloaded once for all the processes of a machine."""
        folder = revision_prefix(name, revision)
        card = self._card(folder + CARD)
        if card.revision != revision:
            raise ModelError(f"{self._address(folder + CARD)} is the card of another revision.")
        path = _in_cache(revision, "safetensors")
        built_once(path, lambda: self._results.read(folder + WEIGHTS)[1])
        try:
            trained = Trained(card, path.read_bytes())
        except ModelError:
            path.unlink(missing_ok=True)
            raise
        built_once(_in_cache(revision, "json"), lambda: _text(card))
        return trained

    def cached(self, revision: str) -> Trained | None:
        """A revision that this machine has loaded before, even if the bucket has lost it."""
        card, weights = _in_cache(revision, "json"), _in_cache(revision, "safetensors")
        try:
            return Trained(Card.parse(card.read_bytes(), where=str(card)), weights.read_bytes())
        except (FileNotFoundError, ModelError):
            return None

    def restore(self, trained: Trained) -> None:
        """Store a revision that was lost. It becomes the latest only if its name has none."""
        card = trained.card
        self._save_revision(trained)
        with suppress(Conflict):
            self._results.write(f"{PREFIX}{card.name}/{CARD}", _text(card), replacing=None)

    def save(self, trained: Trained, *, overwrite: bool) -> None:
        card = trained.card
        text, folder = _text(card), f"{PREFIX}{card.name}/"
        self._save_revision(trained)
        etag = None
        with suppress(Missing):
            etag = self._results.version(folder + CARD).etag if overwrite else None
        try:
            self._results.write(folder + CARD, text, replacing=etag)
        except Conflict:
            raise PixmillError(
                f"Another model took the name '{card.name}' meanwhile. The same command with "
                "another --name, or with --overwrite, stores this one without training it again."
            ) from None

    def _save_revision(self, trained: Trained) -> None:
        folder = revision_prefix(trained.card.name, trained.card.revision)
        with suppress(Conflict):
            self._results.write(
                folder + WEIGHTS,
                trained.safetensors,
                replacing=None,
                content_type="application/octet-stream",
            )
        with suppress(Conflict):
            self._results.write(folder + CARD, _text(trained.card), replacing=None)

    def _card(self, key: str) -> Card:
        return Card.parse(self._results.read(key)[1], where=self._address(key))

    def _address(self, key: str) -> str:
        return f"s3://{self._results.name}/{key}"


def revision_prefix(name: str, revision: str) -> str:
    return f"{PREFIX}{name}/{revision}/"


def _text(card: Card) -> bytes:
    return card.model_dump_json(indent=2).encode()


def _in_cache(revision: str, extension: str) -> Path:
    return cache_folder() / "trained" / f"{revision}.{extension}"
