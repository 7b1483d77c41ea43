"""Whether the image bucket's events reach the dispatcher."""

import re
import time
import uuid

from redis import Redis

from pixmill.dispatcher.inboxes import SqsInbox
from pixmill.doctor.findings import Findings, Problem, ok, problem, suggesting, warning
from pixmill.errors import Unavailable
from pixmill.results.config import Configure
from pixmill.state.entries import Priority
from pixmill.state.ledger import Ledger
from pixmill.storage import Bucket, EventRule
from pixmill.storage.notifications import EXPIRATIONS

EVENT_SECONDS = 20
CONNECT = (
    "For MinIO, give it a Redis target and run `pixmill connect arn:minio:sqs::PIXMILL:redis`. "
    "For AWS, set PIXMILL_SQS_URL and run `pixmill connect`."
)
DELIVERY = (
    "For MinIO, check its MINIO_NOTIFY_REDIS_* settings against PIXMILL_REDIS_URL and "
    "PIXMILL_EVENTS_KEY. For AWS, check the queue's policy and the dispatcher's log."
)


def check_wiring(images: Bucket, ledger: Ledger, redis: Redis, sqs_url: str | None) -> Findings:
    arn = None
    if sqs_url:
        with suggesting("Check PIXMILL_SQS_URL, and allow sqs:GetQueueAttributes on the queue."):
            arn = SqsInbox(sqs_url).arn()
    try:
        yield from _check_rules(redis, images.event_rules(), arn)
    except Unavailable as error:
        yield warning(
            f"The bucket's notification rules cannot be read. {error}",
            "Allow s3:GetBucketNotification, or try them with `pixmill doctor --upload`.",
        )
    tallies = ledger.tallies()
    if tallies["events"]:
        yield ok(f"{tallies['events']:,} events have arrived so far.")
    if tallies["unheard"] > 1:
        yield warning("Listings keep finding new objects that no event reported.", DELIVERY)


def _check_rules(redis: Redis, rules: list[EventRule], arn: str | None) -> Findings:
    ours = [one for one in rules if one.target == arn or one.target.endswith(":redis")]
    relays = [one for one in rules if one.target == "EventBridge" or ":sns:" in one.target]
    database = redis.connection_pool.connection_kwargs.get("db", 0)
    # Only the dispatcher needs PIXMILL_SQS_URL.
    queues = [one for one in rules if not arn and re.match(r"arn:aws.*:sqs:", one.target)]
    if not ours and (relays := queues + relays):
        yield ok(f"Events go to {relays[0].target}. `--upload` checks that they arrive.")
        yield from _check_expirations(relays)
    elif not ours:
        yield warning("No rule sends events here, so a new image waits for a listing.", CONNECT)
    elif database and not arn:
        yield problem(
            f"MinIO sends events to Redis's database 0, and Pixmill uses {database}.",
            "End PIXMILL_REDIS_URL with /0, everywhere.",
        )
    elif not any(one.is_whole for one in ours):
        yield warning(
            f"The rule for {ours[0].target} leaves out some keys, writes or deletions.",
            "Those wait for a listing. To have them all, remove it and run `pixmill connect`.",
        )
    else:
        yield ok(f"Writes and deletions are sent to {ours[0].target}.")
        yield from _check_expirations(ours)


def _check_expirations(rules: list[EventRule]) -> Findings:
    if all(one.lacks_expirations for one in rules):
        yield warning(
            f"{rules[0].target} is not told of the images that a lifecycle rule deletes, "
            "so their records wait for a listing.",
            f"Its rule needs {EXPIRATIONS}, which `pixmill connect` adds to a queue's. "
            "If another rule has that event already, send the events through EventBridge.",
        )


def check_by_upload(images: Bucket, ledger: Ledger, configure: Configure) -> Findings:
    """Upload a text file, which gets no record, and wait for its event."""
    intake, name = configure().intake, f"pixmill-doctor-{uuid.uuid4().hex[:8]}.txt"
    key = next(filter(intake.covers, (root + name for root in intake.prefixes_under(""))), None)
    if key is None:
        raise Problem("Every key is excluded.", "Change PIXMILL_INCLUDE or PIXMILL_EXCLUDE.")
    with suggesting("Allow s3:PutObject on its objects, or leave out --upload."):
        images.write(key, b"Safe to delete.\n", replacing=None, content_type="text/plain")
    try:
        seconds = _wait_for_event(ledger, key)
        if seconds is None:
            yield problem(f"An upload's event did not arrive in {EVENT_SECONDS} s.", DELIVERY)
        else:
            yield ok(f"An upload's event arrived in {seconds:.1f} s.")
    finally:
        with suggesting(f"Delete s3://{images.name}/{key} yourself."):
            images.delete(key)


def _wait_for_event(ledger: Ledger, key: str) -> float | None:
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < EVENT_SECONDS:
        (entry,) = ledger.entries([key])
        # Only an event gives this priority: a listing's finds get another.
        if entry and entry.priority is Priority.LIVE:
            return seconds
        time.sleep(0.05)
    return None
