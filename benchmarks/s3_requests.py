"""S3 requests for a new image, with captions off and on.

The networks take no time. A proxy counts every request of the dispatcher, the workers and the
index, from the scan until the index has every record.
"""

from argparse import Namespace
from collections import Counter

from benchmarks.bench import new_fleet, put_all, scan_rate, simulated
from benchmarks.photos import web_jpegs
from harness.collection import indexed
from harness.proxy import Proxy, Request


def kind_of(request: Request) -> str:
    if "index/" in request.path or "index" in request.query:
        return "index"
    if ".jpg" not in request.path:
        return "other"
    return f"{request.method} {'record' if '/records/' in request.path else 'image'}"


def run(options: Namespace) -> None:
    count, jpegs = round(options.share * 6000), web_jpegs(options.images, 100)
    for queues in ("analyze,index", "analyze,caption,index"):
        with (
            new_fleet(captions="caption" in queues) as fleet,
            Proxy(fleet.servers.stack.address("minio")) as proxy,
        ):
            put_all(fleet, ((f"{n}.jpg", jpegs[n % len(jpegs)]) for n in range(count)))
            fleet.next_second()
            fleet.dispatcher(AWS_ENDPOINT_URL=proxy.url)
            fleet.worker(queues, **simulated(0), AWS_ENDPOINT_URL=proxy.url)
            indexed(fleet)
            proxy.requests.clear()
            scan_rate(fleet, "", count)
            indexed(fleet, done=count)
            kinds = Counter(map(kind_of, list(proxy.requests)))
        parts = ", ".join(f"{kind} {number / count:.3f}" for kind, number in kinds.most_common())
        print(f"  {queues:22} {kinds.total() / count:.3f} an image: {parts}", flush=True)
