"""The default captioner, which writes one sentence about a picture."""

import hashlib

from pixmill_models import prompts
from pixmill_models.checkpoints import CAPTIONERS, SMOLVLM, Checkpoint
from pixmill_models.devices import DeviceChoice, choose_device
from pixmill_models.roles import Captioner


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
