"""From a file's bytes to the small, upright sRGB picture that a model is given."""

from pixmill_models.decoding.picture import Picture, decode

__all__ = ["Picture", "decode"]
