"""Filling and listing buckets with obstore, which takes a fraction of boto3's CPU time."""

from collections.abc import Mapping

from obstore.store import S3Store


def open_store(variables: Mapping[str, str], bucket: str) -> S3Store:
    return S3Store(
        bucket,
        endpoint=variables["AWS_ENDPOINT_URL"],
        access_key_id=variables["AWS_ACCESS_KEY_ID"],
        secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        region=variables["AWS_DEFAULT_REGION"],
        unsigned_payload=True,
        client_options={"allow_http": True},
    )


def write_times(store: S3Store, prefix: str) -> dict[str, float]:
    """When each key under `prefix` was written, in seconds since the epoch."""
    return {one["path"]: one["last_modified"].timestamp() for one in store.list(prefix).collect()}
