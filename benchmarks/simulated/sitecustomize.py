"""Loaded by Python itself into a benchmark's workers: the networks wait instead of computing.

With DECODE_SECONDS_IN, each process also notes the CPU time of each decode in that folder.
"""

import os
import time
from types import SimpleNamespace
from typing import Any


def simulate_backbone(seconds: float) -> None:
    import numpy as np

    from pixmill_models.networks.siglip import input_square, int8, vector_width

    class Waiting:
        batch_size = 1

        def __init__(self, checkpoint: Any, *, threads: int | None = None) -> None:
            self.name, self.square = checkpoint.name, input_square(checkpoint)
            self._width, self._chance = vector_width(checkpoint), np.random.default_rng(0)

        def embed(self, pixels: list[np.ndarray]) -> np.ndarray:
            if seconds:
                time.sleep(seconds * len(pixels))
            return self._chance.standard_normal((len(pixels), self._width), np.float32)

    int8.Int8Siglip = Waiting


def simulate_captioner() -> None:
    from PIL import Image

    from pixmill_models import captioner
    from pixmill_models.pixels import Square
    from pixmill_models.runtime.names import captioner_name

    captioner.load_captioner = lambda checkpoint, *, prompt, openings, **_: SimpleNamespace(
        name=captioner_name(checkpoint, prompt, openings),
        square=Square(side=512, resample=Image.Resampling.LANCZOS),
        batch_size=4,
        caption=lambda pixels: ["A caption that took no time."] * len(pixels),
    )


def time_decoding(folder: str) -> None:
    from pixmill_models.decoding.preprocessing import PillowPreprocessor

    real = PillowPreprocessor.add
    file = os.open(f"{folder}/{os.getpid()}", os.O_CREAT | os.O_WRONLY | os.O_APPEND)

    def add(*arguments: Any) -> None:
        started = time.thread_time()
        real(*arguments)
        os.write(file, b"%f " % (time.thread_time() - started))

    PillowPreprocessor.add = add


if '"queue":"analyze"' in os.environ.get("PIXMILL_POOL", ""):
    simulate_backbone(float(os.environ["BACKBONE_SECONDS"]))
    if "DECODE_SECONDS_IN" in os.environ:
        time_decoding(os.environ["DECODE_SECONDS_IN"])
if '"queue":"caption"' in os.environ.get("PIXMILL_POOL", ""):
    simulate_captioner()
