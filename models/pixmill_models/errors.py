"""The error for a model that cannot be used as asked."""


class ModelError(Exception):
    """A checkpoint, device or word list is unusable. The message says which, in one line."""
