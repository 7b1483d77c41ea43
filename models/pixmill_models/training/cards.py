"""A trained model as it is stored: safetensors, and a JSON card that says what they are."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role, require_backbone

# Covers the card, and the names, shapes and meaning of each method's weights.
FORMAT = 1
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# The fields that, with the weights, determine a model's results and so its revision.
_DIGEST_FIELDS = ("method", "labels", "backbone", "options", "details")

Weights = dict[str, NDArray[Any]]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Data(BaseModel):
    # A digest of the images' bytes and their labels or captions, in any order.
    digest: str
    images: int


class Card(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    name: str
    method: str
    role: Role
    # A digest of the weights and of the fields that decide the results.
    revision: str = ""
    # A tagger's labels, an embedder's classes or a captioner's vocabulary.
    labels: list[str]
    # The backbone whose vectors it takes. None if it takes pixels.
    backbone: str | None
    options: dict[str, Any]
    # What else the method learned or chose.
    details: dict[str, Any]
    data: Data
    # On images that were held out of training.
    scores: dict[str, float]
    created: str

    @property
    def model(self) -> str:
        """The name that its results carry."""
        return f"{self.method}:{self.name}@{self.revision[:12]}"

    def require_backbone(self, in_use: str) -> None:
        require_backbone(self.name, made_for=self.backbone, in_use=in_use)

    def revision_with(self, weights: bytes) -> str:
        fields = json.dumps([getattr(self, field) for field in _DIGEST_FIELDS], sort_keys=True)
        digest = hashlib.sha256(weights)
        digest.update(fields.encode())
        return digest.hexdigest()

    @classmethod
    def parse(cls, text: bytes, *, where: str) -> Self:
        try:
            if json.loads(text)["format"] > FORMAT:
                raise ModelError(f"{where} was written by a newer Pixmill. Upgrade this one.")
            return cls.model_validate_json(text)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"{where} is damaged: it is not a model's card. "
                "Restore it, or train the model again with --overwrite."
            ) from error


@dataclass(frozen=True)
class Trained:
    card: Card
    safetensors: bytes

    def __post_init__(self) -> None:
        if self.card.revision_with(self.safetensors) != self.card.revision:
            raise ModelError(
                f"The weights of '{self.card.name}' are not those that its card names. "
                "Restore them, or train the model again under another name."
            )

    @classmethod
    def sealed(cls, card: Card, weights: Weights) -> Self:
        """Serialise the weights, and fill in the card's revision."""
        # safetensors writes an array's memory as it is laid out, whatever its strides.
        data = safetensors.numpy.save({name: one.copy("C") for name, one in weights.items()})
        return cls(card.model_copy(update={"revision": card.revision_with(data)}), data)

    def weights(self) -> Weights:
        return safetensors.numpy.load(self.safetensors)
