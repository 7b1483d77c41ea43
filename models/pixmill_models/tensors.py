"""Loading torch networks, and moving pictures to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.errors import ModelError
from pixmill_models.pixels import Pixels


def load_network(
    kind: Any, checkpoint: Checkpoint, *, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> Any:
    """Load `checkpoint` into the transformers class `kind`, which may be one tower of it."""
    # transformers lists every weight of the other tower as unexpected, at length.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network, report = load_part(
        kind, checkpoint, dtype=dtype, use_safetensors=True, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ModelError(f"{checkpoint.source} lacks the weight {min(report['missing_keys'])}.")
    return network.to(device).eval().requires_grad_(False)


def load_part(kind: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """The network, tokenizer or processor of the transformers class `kind`."""
    folder = checkpoint.folder()
    try:
        return kind.from_pretrained(folder, **options)
    except Exception as error:  # transformers meets a damaged file with any type of exception
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load {checkpoint.source}: {reason}") from error


def to_input(pixels: Sequence[Pixels], *, device: str, dtype: torch.dtype) -> torch.Tensor:
    """n of (side, side, 3) bytes to (n, 3, side, side) in -1..1, as SigLIP and SmolVLM take it.

    The bytes cross to a GPU from pinned memory, and only there become floats.
    """
    staged = torch.empty(
        (len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=device == "cuda"
    )
    np.stack(pixels, out=staged.numpy())
    moved = staged.to(device, non_blocking=True)
    return (moved.permute(0, 3, 1, 2) / 127.5 - 1).to(dtype).contiguous()
