"""Whether the two buckets allow what Pixmill does with them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from pixmill.doctor.findings import Findings, ok, problem, suggesting, warning
from pixmill.errors import PixmillError
from pixmill.ingest.intake import covered_pages
from pixmill.results.config import Intake
from pixmill.results.config_store import ConfigStore
from pixmill.settings import Settings
from pixmill.storage import Bucket, Conflict, Missing, Refused
from pixmill_models.formats import named_like_image

# How many images to try reading. Access counts as denied only if all are refused.
SAMPLES = 5


def check_images(images: Bucket, configs: ConfigStore, settings: Settings) -> Findings:
    with suggesting(_reaching("PIXMILL_IMAGE_BUCKET")):
        images.now()
        pages = islice(covered_pages(images, _intake(configs, settings)), 3)
        listed = (one for page in pages for one in page)
        named = (one.key for one in listed if named_like_image(one.key) and one.size)
        keys = list(islice(named, SAMPLES))
    refusals = [refusal for key in keys if (refusal := _refusal_to_read(images, key))]
    if refusals:
        is_denied = sum(one.code != "archived" for one in refusals) == len(keys)
        yield (problem if is_denied else warning)(
            f"{len(refusals)} of {len(keys)} images cannot be read. {refusals[0]}",
            "Allow s3:GetObject on its objects, and kms:Decrypt if they have a KMS key. "
            "Restore any that are archived.",
        )
    else:
        what = "listed and read" if keys else "listed. No image was found to try reading"
        yield ok(f"'{images.name}' can be {what}.")


def check_results(results: Bucket, configs: ConfigStore) -> Findings:
    with suggesting(_reaching("PIXMILL_RESULTS_BUCKET")):
        results.now()
    with _probe(results) as (key, _), suggesting("Allow s3:GetObject on its objects."):
        results.read(key)
    with suggesting("Do that, and run `pixmill doctor` again."):
        configs.read()
    yield ok(f"'{results.name}' can be listed, read, written and deleted from.")


def check_conditional_writes(results: Bucket) -> Findings:
    with _probe(results) as (key, first):
        with suggesting("Use storage that supports If-Match on a PUT."):
            results.write(key, b"second", replacing=first)
        ignored = []
        for header, replacing in (("If-None-Match", None), ("If-Match", first)):
            with suppress(Conflict):
                results.write(key, header.encode(), replacing=replacing)
                ignored.append(header)
    if ignored:
        yield problem(
            f"Storage ignores {' and '.join(ignored)} on a PUT, which can corrupt records.",
            "Keep the results bucket on storage that honours both, as S3, MinIO and SeaweedFS do, "
            "with no proxy that drops those headers.",
        )
    else:
        yield ok("Storage honours If-None-Match and If-Match.")


@contextmanager
def _probe(results: Bucket) -> Iterator[tuple[str, str]]:
    """The key and ETag of an object that is deleted when the block ends."""
    key = f"doctor/{uuid.uuid4().hex}"
    with suggesting("Allow s3:PutObject on its objects. It must support If-None-Match too."):
        etag = results.write(key, b"first", replacing=None, content_type="text/plain")
    try:
        yield key, etag
    finally:
        with suggesting("Allow s3:DeleteObject on its objects, and delete those under doctor/."):
            results.delete(key)


def _intake(configs: ConfigStore, settings: Settings) -> Intake:
    """If the config cannot be read, another check says so."""
    with suppress(PixmillError):
        if config := configs.read():
            return config.intake
    return Intake(since=0, include=settings.include or [], exclude=settings.exclude or [])


def _refusal_to_read(images: Bucket, key: str) -> Refused | None:
    try:
        with suppress(Missing), images.open(key, first=1) as (_, body):
            body.read()
    except Refused as error:
        return error
    return None


def _reaching(setting: str) -> str:
    return f"Check {setting}, AWS_ENDPOINT_URL and the keys, and allow s3:ListBucket on it."
