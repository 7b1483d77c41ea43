"""A vector as a record holds it: base64 of little-endian float16."""

import base64

import numpy as np
from numpy.typing import NDArray

from pixmill_models.runtime.vector_cache import STORED

# Far more than rounding to float16 can move a squared length of 1.
TOLERANCE = 0.1


def encode_vector(vector: NDArray[np.float32]) -> str:
    return base64.b64encode(vector.astype(STORED).tobytes()).decode()


def decode_vector(text: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(text, validate=True), STORED).astype(np.float32)


def check_vector(text: str, width: int | None) -> None:
    """Raise ValueError unless it is a unit vector, of `width` numbers if that is known."""
    vector = decode_vector(text)
    if len(vector) != (width or len(vector)):
        raise ValueError(f"a vector has {len(vector)} numbers, and its model gives {width}")
    if not np.isfinite(vector).all() or abs(vector @ vector - 1) > TOLERANCE:
        raise ValueError("a vector is not of unit length")
