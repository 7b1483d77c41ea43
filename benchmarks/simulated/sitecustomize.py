"""Loaded by Python itself into a benchmark's workers: the backbone waits instead of computing.

With DECODE_SECONDS_IN, each process also notes the CPU time of each decode in that folder.
"""

import os
import time
from typing import Any

if '"queue":"analyze"' in os.environ.get("PIXMILL_POOL", ""):
    import numpy as np

    from pixmill_models.networks.siglip import int8, vector_width

    class Waiting:
        batch_size = 1

        def __init__(self, checkpoint: Any, *, threads: int | None = None) -> None:
            self.name, self.square = checkpoint.name, int8.input_square(checkpoint)
            self._width, self._chance = vector_width(checkpoint), np.random.default_rng(0)

        def embed(self, pixels: list[np.ndarray]) -> np.ndarray:
            time.sleep(float(os.environ["BACKBONE_SECONDS"]) * len(pixels))
            return self._chance.standard_normal((len(pixels), self._width), np.float32)

    int8.Int8Siglip = Waiting

    if folder := os.environ.get("DECODE_SECONDS_IN"):
        from pixmill.pipeline.job import Job

        real_decode = Job._decode
        file = os.open(f"{folder}/{os.getpid()}", os.O_CREAT | os.O_WRONLY | os.O_APPEND)

        def timed_decode(*arguments: Any) -> Any:
            started = time.thread_time()
            pixels = real_decode(*arguments)
            os.write(file, b"%f " % (time.thread_time() - started))
            return pixels

        Job._decode = timed_decode
