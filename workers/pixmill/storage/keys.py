"""Where an image's record is kept in the results bucket."""

import hashlib
import os
import re

MAX_KEY_BYTES = 1024
MAX_SEGMENT_BYTES = 255
SUFFIX = ".json"
# Most keys, which need no closer check.
_ORDINARY = re.compile(r"\w[\w .()+,-]*(?:/\w[\w .()+,-]*)*", re.ASCII)


def as_key(name: str) -> str:
    """A key is UTF-8, which a file's name or a command's argument need not be."""
    return os.fsencode(name).decode(errors="replace")


def mirrored_prefix(bucket: str) -> str:
    return f"records/{bucket}/"


def hashed_prefix(bucket: str) -> str:
    # No bucket's name starts with an underscore.
    return f"records/_hashed/{bucket}/"


def record_key(bucket: str, key: str) -> str:
    mirrored = f"{mirrored_prefix(bucket)}{key}{SUFFIX}"
    if _is_safe(key, mirrored):
        return mirrored
    return f"{hashed_prefix(bucket)}{hashlib.sha256(key.encode()).hexdigest()}{SUFFIX}"


def image_key(bucket: str, name: str) -> str | None:
    """The image that the record `name` mirrors. None for a hashed name, or for any other object."""
    key = name.removeprefix(mirrored_prefix(bucket)).removesuffix(SUFFIX)
    return key if key and record_key(bucket, key) == name else None


def is_plain(key: str) -> bool:
    """Whether S3 servers, MinIO being the strictest, store and list `key` as it is."""
    return bool(len(key) <= MAX_SEGMENT_BYTES and _ORDINARY.fullmatch(key)) or (
        len(key.encode()) <= MAX_KEY_BYTES
        and all(len(segment.encode()) <= MAX_SEGMENT_BYTES for segment in key.split("/"))
        and all(segment.strip() not in ("", ".", "..") for segment in re.split(r"[/\\]", key))
        and not re.search(r"[\x00-\x1f\x7f]", key)
    )


def _is_safe(key: str, mirrored: str) -> bool:
    return (
        is_plain(key)
        and is_plain(mirrored)
        # MinIO leaves `a.json/b` out of listings once the record `a.json` exists.
        and f"{SUFFIX}/" not in key
    )
