"""Errors that a person can mend, and those that waiting mends."""


class PixmillError(Exception):
    """Something a person must put right. The message is one line, and says what."""


class Unavailable(PixmillError):
    """Storage cannot be used just now. No image is to blame, and trying later may work."""


class BadRequest(PixmillError):
    """What was asked for makes no sense, whatever the buckets hold."""


def describe_error(error: Exception) -> str:
    """For a person. A Redis that is full, read-only or unable to save is reached, and refuses."""
    from redis import RedisError, ResponseError

    if isinstance(error, ResponseError):
        return f"Redis refuses: {str(error).rstrip('.')}. `pixmill doctor` says what to mend."
    return "Cannot reach Redis." if isinstance(error, RedisError) else str(error)
