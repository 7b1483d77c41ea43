"""Moving decoded pixels to a device. Everything in preprocessing that is CUDA's alone is here."""

import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixmill_models.networks.cuda import wait_for_device
from pixmill_models.runtime.devices import Device

_this_thread = threading.local()


class Staging:
    """Two pinned buffers that take turns: the CPU fills one while the other is being copied.

    Only committed bytes are sent, so what a failed decode or an earlier picture left in a buffer
    never reaches the device. Call `send`, `upload` and `wait` inside `on_stream`.
    """

    def __init__(self, device: Device, capacity: int) -> None:
        # Of each buffer, in bytes.
        self.capacity = capacity
        self._device = device
        self._is_cuda = device == "cuda"
        if self._is_cuda and not hasattr(_this_thread, "stream"):
            _this_thread.stream = torch.cuda.Stream()
        self.stream = _this_thread.stream if self._is_cuda else None
        self.release()

    def release(self) -> None:
        """Give the buffers back to torch, which reuses pinned memory only once it is copied."""
        self._buffer: Tensor | None = None
        self._array = np.empty(0, np.uint8)
        self._used = 0
        # The buffer that was sent last, and the event that marks the end of its copy.
        self._sent: tuple[Tensor, torch.cuda.Event | None] | None = None

    def has_room(self, size: int) -> bool:
        return self._used + size <= self.capacity

    def reserve(self, size: int) -> NDArray[np.uint8]:
        """The next `size` bytes. They hold old data, and are offered again unless committed."""
        if self._buffer is None:
            self._fill_next(self._new_buffer())
        return self._array[self._used : self._used + size]

    def commit(self, size: int) -> None:
        self._used += size

    def send(self) -> Tensor:
        """Start to copy the committed bytes, and return the flat tensor that they will be in."""
        assert self._buffer is not None
        moved = self._buffer[: self._used].to(self._device, non_blocking=True, copy=True)
        earlier, self._sent = self._sent, (self._buffer, self._record_event())
        self._buffer, self._used = None, 0
        if earlier:
            buffer, copied = earlier
            if copied:
                copied.synchronize()  # queued a whole buffer ago, so this seldom has to sleep
            self._fill_next(buffer)
        return moved

    def upload(self, array: NDArray[np.uint8]) -> Tensor:
        """Copy a small array. From memory that is not pinned, the copy would spin a core."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self._device, non_blocking=True) if self._is_cuda else tensor

    def on_stream(self) -> AbstractContextManager[object]:
        """Queue work on the stream of the thread that made this object."""
        return torch.cuda.stream(self.stream) if self._is_cuda else nullcontext()

    def wait(self) -> None:
        wait_for_device(self._device)

    def _new_buffer(self) -> Tensor:
        return torch.empty(self.capacity, dtype=torch.uint8, pin_memory=self._is_cuda)

    def _fill_next(self, buffer: Tensor) -> None:
        self._buffer, self._array = buffer, buffer.numpy()

    def _record_event(self) -> torch.cuda.Event | None:
        if not self._is_cuda:
            return None
        event = torch.cuda.Event(blocking=True)
        event.record()
        return event
