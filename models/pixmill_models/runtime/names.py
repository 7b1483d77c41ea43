"""What models are called. Commands that only report import this, so it imports no numpy."""

import hashlib
from collections.abc import Sequence
from enum import StrEnum

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.runtime.errors import ModelError


class Role(StrEnum):
    TAGGER = "tagger"
    EMBEDDER = "embedder"
    CAPTIONER = "captioner"


def captioner_name(checkpoint: Checkpoint, prompt: str, openings: Sequence[str] = ()) -> str:
    asked = "\0".join([prompt, *openings])
    return f"{checkpoint.name}+prompt:{hashlib.sha256(asked.encode()).hexdigest()[:8]}"


def require_backbone(name: str, *, made_for: str | None, in_use: str) -> None:
    if made_for not in (None, in_use):
        raise ModelError(
            f"'{name}' was made for the backbone {made_for}, and cannot run on {in_use}. "
            "Train it again, or use that backbone."
        )
