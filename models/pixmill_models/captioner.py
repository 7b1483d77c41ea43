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
    prompt: str = prompts.CAPTION,
    openings: Sequence[str] = (),
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> DefaultCaptioner:
    """Unless `fp32` is asked for, it is in half precision on a GPU, and in int8 on a CPU."""
    checkpoint.require(CAPTIONERS)
    from pixmill_models.networks.smolvlm.captioner import SmolVlm

    chosen, exact = choose_device(device), precision == "fp32"
    return SmolVlm(
        checkpoint, prompt=prompt, openings=openings, device=chosen, exact=exact, threads=threads
    )
