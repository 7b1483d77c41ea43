"""Admitting 100,000 and 1,000,000 keys from a listing, which a proxy in front of MinIO fakes."""

import hashlib
import time
from argparse import Namespace
from urllib.parse import parse_qs

from benchmarks.bench import new_fleet, peak_bytes
from harness.proxy import Proxy
from harness.rig import eventually

ITEM = (
    "<Contents><Key>archive/{0:03}/IMG_{1:07}.jpg</Key><ETag>&quot;{2}&quot;</ETag><Size>2000000</Size>"
    "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
)


def page(query: str, size: int) -> bytes:
    asked = parse_qs(query)
    start = int(asked.get("continuation-token", [0])[0])
    end = min(size, start + int(asked.get("max-keys", [1000])[0]))
    etags = (hashlib.md5(str(n).encode()).hexdigest() for n in range(start, end))
    items = "".join(ITEM.format(n // 1000, n, etag) for n, etag in enumerate(etags, start))
    more = f"<IsTruncated>{str(end < size).lower()}</IsTruncated>"
    token = f"<NextContinuationToken>{end}</NextContinuationToken>"
    return f"<ListBucketResult>{more}{token}{items}</ListBucketResult>".encode()


def measure(size: int) -> None:
    with new_fleet() as fleet, Proxy(fleet.servers.stack.address("minio"), keep=False) as proxy:
        app = fleet.app
        proxy.meddle = lambda one: one.path == f"/{fleet.images}" and (200, page(one.query, size))
        app.configure(lambda old: old.with_intake(scanned=old.intake.scanned_with("")))
        empty, started = app.redis.info("memory")["used_memory"], time.monotonic()
        dispatcher, waits = fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url), []

        def has_ended() -> bool:
            asked = time.monotonic()
            status = fleet.status()
            waits.append(time.monotonic() - asked)
            return not status.catching_up

        eventually(has_ended, seconds=1800)
        seconds, asked = time.monotonic() - started, time.monotonic()
        assert fleet.json("status")["pending"] == size
        command = time.monotonic() - asked
        each = (app.redis.info("memory")["used_memory"] - empty) / size
        print(
            f"  {size:9,} keys: {seconds:.0f} s, dispatcher {peak_bytes(dispatcher) / 1e6:.0f} MB, "
            f"Redis {each:.0f} bytes an image. Status meanwhile took at most "
            f"{1000 * max(waits):.0f} ms, and `pixmill status` afterwards {command:.2f} s",
            flush=True,
        )


def run(options: Namespace) -> None:
    for size in (100_000, 1_000_000):
        measure(round(options.share * size))
