"""Running a network on a batch that may not fit the GPU's memory."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)
Input = TypeVar("Input")
Output = TypeVar("Output")


def is_out_of_memory(error: BaseException) -> bool:
    # By name and words: CUDA's libraries each report it in their own way.
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(sign in str(error) for sign in ("out of memory", "ALLOC_FAILED"))
    )


def sizes_within(sizes: Sequence[int], budget: float, *, bytes_each: int) -> list[int]:
    """The batch sizes that fit in `budget` bytes. One image is always allowed."""
    return [size for size in sizes if size * bytes_each <= budget] or [1]


def in_parts(
    network: Callable[[Sequence[Input]], Iterable[Output]], inputs: Sequence[Input]
) -> list[Output]:
    """`network(inputs)`, halving them for as long as memory runs out."""
    try:
        return list(network(inputs))
    except Exception as error:
        if len(inputs) == 1 or not is_out_of_memory(error):
            raise
    # Out here the traceback is gone, and with it the tensors that its frames kept alive.
    log.warning("Out of memory with %d images. Trying them in halves.", len(inputs))
    half = len(inputs) // 2
    return in_parts(network, inputs[:half]) + in_parts(network, inputs[half:])
