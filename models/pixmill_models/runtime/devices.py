"""Choosing between the CPU and a GPU."""

import ctypes
import logging
import os
import sys
from dataclasses import dataclass
from typing import Literal

from pixmill_models.runtime.errors import ModelError, first_line

log = logging.getLogger(__name__)

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]

NO_GPU = "CUDA was asked for, but there is no usable GPU. Use auto or cpu."


@dataclass(frozen=True, kw_only=True)
class Gpu:
    # As CUDA_VISIBLE_DEVICES names it.
    name: str
    uuid: str
    memory: int


def find_gpus(asked: DeviceChoice = "auto") -> list[Gpu]:
    """Every one that this process may use. None if the choice comes to the CPU."""
    if (asked == "cpu" or not has_nvidia_driver()) and choose_device(asked) == "cpu":
        return []
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    found = [torch.cuda.get_device_properties(number) for number in range(count)]
    names = visible.split(",") if visible else map(str, range(len(found)))
    gpus = [
        Gpu(name=name.strip(), uuid=f"GPU-{one.uuid}", memory=one.total_memory)
        for number, (name, one) in enumerate(zip(names, found, strict=False))
        if _is_usable(f"cuda:{number}")
    ]
    if asked == "cuda" and not gpus:
        raise ModelError(NO_GPU)
    return gpus


def choose_device(asked: DeviceChoice = "auto") -> Device:
    """Resolve `auto`, and refuse CUDA where there is none."""
    if asked == "cpu":
        return "cpu"
    if asked not in ("auto", "cuda"):
        raise ModelError(f"The device must be auto, cpu or cuda, not '{asked}'.")
    if has_nvidia_driver() and _is_usable("cuda"):
        return "cuda"
    if asked == "cuda":
        raise ModelError(NO_GPU)
    return "cpu"


def _is_usable(device: str) -> bool:
    import torch

    # A GPU that is too old or too new for this build of torch is "available" all the same.
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device=device).add(1).item())
    except RuntimeError as error:
        log.warning("Cannot use %s: %s", device, first_line(error))
        return False


def has_nvidia_driver() -> bool:
    """Without the driver there is no need to spend seconds importing torch to ask it."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
