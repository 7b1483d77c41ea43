"""The captioner writes one sentence about a picture."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

from pixmill_models import prompts
from pixmill_models.checkpoints import CAPTIONERS, SMOLVLM, Checkpoint
from pixmill_models.devices import DeviceChoice, choose_device
from pixmill_models.pixels import Pixels, Square


class Captioner(Protocol):
    # Names the weights and the prompt, not the device or precision.
    name: str
    square: Square
    # How many pictures to give `caption` at once.
    batch_size: int

    def caption(self, pixels: Sequence[Pixels]) -> list[str]:
        """A sentence for each (side, side, 3). None depends on the other pictures."""
        ...


def captioner_name(checkpoint: Checkpoint, prompt: str) -> str:
    return f"{checkpoint.name}+prompt:{hashlib.sha256(prompt.encode()).hexdigest()[:8]}"


def load_captioner(
    checkpoint: Checkpoint = SMOLVLM,
    *,
    prompt: str = prompts.CAPTION,
    device: DeviceChoice = "auto",
    threads: int | None = None,
) -> Captioner:
    """Load SmolVLM: fp32 on a CPU and half precision on a GPU."""
    checkpoint.require(CAPTIONERS)
    from pixmill_models.smolvlm import SmolVlm

    return SmolVlm(checkpoint, prompt=prompt, device=choose_device(device), threads=threads)
