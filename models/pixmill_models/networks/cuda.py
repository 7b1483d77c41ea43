"""What only a CUDA device needs."""

import torch


def wait_for_device(device: str | torch.device) -> None:
    """Sleep until the work queued on this thread's current stream is done. No-op on a CPU.

    `synchronize()`, `.cpu()` and `.item()` also wait, but spin a core while they do.
    """
    if torch.device(device).type == "cuda":
        event = torch.cuda.Event(blocking=True)
        event.record(torch.cuda.current_stream(device))
        event.synchronize()
