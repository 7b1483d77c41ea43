"""The default captioner, which writes one sentence about a picture."""

from collections.abc import Sequence
from typing import Protocol

from pixmill_models.backbone import Precision
from pixmill_models.checkpoints import CAPTIONERS, SMOLVLM, Checkpoint
from pixmill_models.roles import Captioner
from pixmill_models.runtime.devices import DeviceChoice, choose_device
from pixmill_models.text import prompts


class DefaultCaptioner(Captioner, Protocol):
    # Whether a picture may also be a torch tensor on the captioner's device.
    takes_tensors: bool


def load_captioner(
    checkpoint: Checkpoint = SMOLVLM,
    *,
    prompt: str | None = None,
    openings: Sequence[str] = prompts.OPENINGS,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> DefaultCaptioner:
    """Unless `fp32` is asked for, it is in half precision on a GPU, and in int8 on a CPU.

    With no `prompt` it takes the best one for `checkpoint`. Every caption starts with one of the
    words in `openings`, unless that is empty.
    """
    checkpoint.require(CAPTIONERS)
    from pixmill_models.networks.smolvlm.captioner import SmolVlm

    prompt = prompts.caption_prompt(checkpoint) if prompt is None else prompt
    chosen, exact = choose_device(device), precision == "fp32"
    return SmolVlm(
        checkpoint, prompt=prompt, openings=openings, device=chosen, exact=exact, threads=threads
    )
