"""Buckets. Only this package knows boto3's S3 client and obstore."""

from pixmill.storage.bucket import Bucket, WaitOut
from pixmill.storage.errors import Conflict, Missing, RefusalCode, Refused, Unlisted
from pixmill.storage.objects import Access, Body, EventRule, Version, read_body

__all__ = [
    "Access",
    "Body",
    "Bucket",
    "Conflict",
    "EventRule",
    "Missing",
    "RefusalCode",
    "Refused",
    "Unlisted",
    "Version",
    "WaitOut",
    "read_body",
]
