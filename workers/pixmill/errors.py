"""Errors that a user must fix, and transient ones that are worth retrying."""


class PixmillError(Exception):
    """Something that the user must fix. The message is one line, and says what."""


class Unavailable(PixmillError):
    """Storage cannot be used right now. No image is at fault, and a retry may work."""


class BadRequest(PixmillError):
    """The request is invalid, whatever the buckets hold."""


def describe_error(error: Exception) -> str:
    """A message for the user. A Redis that is full, read-only or unable to save still replies."""
    from redis import RedisError, ResponseError

    if isinstance(error, ResponseError):
        return f"Redis refuses: {str(error).rstrip('.')}. `pixmill doctor` says how to fix it."
    return "Cannot reach Redis." if isinstance(error, RedisError) else str(error)
