"""Whether the search index opens. It has an S3 client of its own, which can fail by itself."""

from pixmill.doctor.findings import Findings, ok, suggesting, warning
from pixmill.index.namespace import BucketNamespace
from pixmill.index.store import Index, translating
from pixmill.results.records import Records
from pixmill.storage import Bucket

CLIENT = (
    "The index's client does not read AWS_CA_BUNDLE: add a private certificate authority to the "
    "system's store, or name it in SSL_CERT_FILE. Allow s3:ListBucket under index/."
)
REINDEX = "Run `pixmill reindex`, which needs no model."


def check(index: Index, results: Bucket, records: Records) -> Findings:
    with suggesting(CLIENT):
        BucketNamespace(results, index.prefix).require_reachable()
    with suggesting(f"Allow s3:GetObject under index/. If it is allowed: {REINDEX}"), translating():
        if (table := index.open()) is not None:
            table.search().limit(1).to_arrow()
            yield ok(f"It opens, and its rows can be read: {table.count_rows():,} in all.")
            return
    if any(records.pages()):
        yield warning("There are records, but no index yet.", f"A worker builds it. Or: {REINDEX}")
    else:
        yield ok("Its client reaches storage. There is nothing to index yet.")
