"""A vector as a record holds it: base64 of little-endian float16."""

import base64

import numpy as np
from numpy.typing import NDArray

from pixmill_models.runtime.vector_cache import STORED


def encode_vector(vector: NDArray[np.float32]) -> str:
    return base64.b64encode(vector.astype(STORED).tobytes()).decode()


def decode_vector(text: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text, validate=True), STORED).astype(np.float32)
