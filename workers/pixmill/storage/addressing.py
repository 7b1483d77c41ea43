"""Where boto3 finds a bucket, so that obstore and Lance can ask at the same place.

The address depends on the endpoint, the addressing style, FIPS, dual-stack, the bucket's name and
any redirect to its region. So it is taken from a request that worked, and not derived again.
"""

from typing import TYPE_CHECKING, Any

from pixmill.storage.objects import Address

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def find_address(client: "S3Client", bucket: str) -> Address:
    client.meta.events.register("after-call.s3.HeadBucket", _add_address, unique_id=__name__)
    reply: Any = client.head_bucket(Bucket=bucket)
    address: Address = reply["Address"]
    return address


def _add_address(http_response: Any, parsed: Any, context: Any, **_: Any) -> None:
    # Not the region that the reply names: a store other than AWS may refuse to be signed for that.
    region = context.get("signing", {}).get("region") or context["client_region"]
    parsed["Address"] = Address(url=http_response.url.rstrip("/"), region=region)
