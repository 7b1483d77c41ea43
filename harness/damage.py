"""What people and programs do to buckets: spoiled records, backups, and changes with no event."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from pixmill.local.servers import EVENTS_ARN


def _with_vector(change):
    def spoil(record):
        embedding = record["embeddings"][0]
        vector = np.frombuffer(base64.b64decode(embedding["vector"]), "<f2")
        embedding["vector"] = base64.b64encode(np.array(change(vector), "<f2").tobytes()).decode()

    return spoil


SPOILERS = {
    "a short vector": _with_vector(lambda vector: [1]),
    "a long vector": _with_vector(lambda vector: [*vector, 0]),
    "a vector of zeros": _with_vector(np.zeros_like),
    "a vector that outranks all": _with_vector(lambda vector: vector * 100),
    "a vector of NaN": _with_vector(lambda vector: vector * np.nan),
    "bad base64": lambda record: record["embeddings"][0].update(vector="no base64!"),
    "a bad fingerprint": lambda record: record.update(fingerprint="é"),
    "another key": lambda record: record["source"].update(key="elsewhere.jpg"),
    "a huge size": lambda record: record["source"].update(bytes=10**30),
    "a score of NaN": lambda record: record["tags"].update(items=[{"label": "a", "score": np.nan}]),
    "no size": lambda record: record.pop("image"),
    "no source": lambda record: record.pop("source"),
}


def spoiled(record, kind):
    """The bytes of a finished record, damaged in one way. `record` is changed."""
    SPOILERS[kind](record)
    return json.dumps(record).encode()


def back_up(fleet, bucket, prefix="", *, keys=None):
    backup = {}

    def read(key):
        with suppress(fleet.s3.exceptions.NoSuchKey):
            backup[key] = fleet.s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    _for_each(read, fleet.listing(bucket, prefix) if keys is None else keys)
    return backup


def restore(fleet, bucket, backup):
    _for_each(lambda key: fleet.s3.put_object(Bucket=bucket, Key=key, Body=backup[key]), backup)


def empty(fleet, bucket, prefix=""):
    _for_each(
        lambda key: fleet.s3.delete_object(Bucket=bucket, Key=key), fleet.listing(bucket, prefix)
    )


@contextmanager
def no_events(fleet):
    fleet.s3.put_bucket_notification_configuration(
        Bucket=fleet.images, NotificationConfiguration={}
    )
    yield
    fleet.app.images.send_events_to(EVENTS_ARN)


def _for_each(call, keys):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, keys))
