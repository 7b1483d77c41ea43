"""The default captioner, which writes one sentence about a picture."""

from pixmill_models.backbone import Precision
from pixmill_models.checkpoints import CAPTIONERS, SMOLVLM, Checkpoint
from pixmill_models.roles import Captioner
from pixmill_models.runtime.devices import DeviceChoice, choose_device
from pixmill_models.text import prompts


def load_captioner(
    checkpoint: Checkpoint = SMOLVLM,
    *,
    prompt: str = prompts.CAPTION,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> Captioner:
    """Half precision on a GPU. On a CPU it sees in int8, unless `fp32` is asked for."""
    checkpoint.require(CAPTIONERS)
    from pixmill_models.networks.smolvlm import SmolVlm

    chosen = choose_device(device)
    int8 = chosen == "cpu" and precision == "auto"
    return SmolVlm(checkpoint, prompt=prompt, device=chosen, int8=int8, threads=threads)
