"""Errors that a user must fix, and transient ones that are worth retrying."""


class PixmillError(Exception):
    """Something that the user must fix. The message is one line, and says what."""


class Unavailable(PixmillError):
    """Storage cannot be used right now. No image is at fault, and a retry may work."""


class BadRequest(PixmillError):
    """The request is invalid, whatever the buckets hold."""


# By the words of Redis's reply.
REDIS_CAUSES = {
    "maxmemory": "Redis is full, and accepts no work. Raise its maxmemory.",
    "No space left": "Redis's disk is full, so it accepts no work. Free some space there.",
    "MISCONF": "Redis cannot write to its disk, so it accepts no work. Is that disk full?",
    "read only replica": "Redis is a read-only replica. PIXMILL_REDIS_URL must name the primary.",
}


def redis_cause(error: Exception) -> str | None:
    """Why a Redis that answers refuses writes, if `error` says so."""
    return next((cause for words, cause in REDIS_CAUSES.items() if words in str(error)), None)


def describe_error(error: Exception) -> str:
    """A message for the user."""
    from redis import RedisError, ResponseError

    if not isinstance(error, RedisError):
        return str(error)
    if cause := redis_cause(error):
        return cause
    if isinstance(error, ResponseError):
        return f"Redis refuses: {str(error).rstrip('.')}. `pixmill doctor` says how to fix it."
    return "Cannot reach Redis."
