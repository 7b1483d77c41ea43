"""Choosing between the CPU and a GPU."""

import ctypes
import sys
from contextlib import suppress
from typing import Literal

from pixmill_models.errors import ModelError

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]


def choose_device(asked: DeviceChoice = "auto") -> Device:
    """Resolve `auto`, and refuse CUDA where there is none."""
    if asked == "cpu":
        return "cpu"
    if asked not in ("auto", "cuda"):
        raise ModelError(f"The device must be auto, cpu or cuda, not '{asked}'.")
    if has_nvidia_driver():
        import torch

        # A GPU that is too old or too new for this build of torch is "available" all the same.
        with suppress(RuntimeError):
            if torch.cuda.is_available() and torch.ones(1, device="cuda").add(1).item():
                return "cuda"
    if asked == "cuda":
        raise ModelError("CUDA was asked for, but there is no usable GPU. Use auto or cpu.")
    return "cpu"


def has_nvidia_driver() -> bool:
    """Without the driver there is no need to spend seconds importing torch to ask it."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
