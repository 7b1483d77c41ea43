"""Loading a checkpoint's networks with transformers."""

from typing import Any

import torch
import transformers

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.runtime.errors import ModelError, first_line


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
        raise ModelError(f"Cannot load {checkpoint.source}: {first_line(error)}") from error
