import copy

import pytest

from pixmill.storage.notifications import EVENTS, EXPIRATIONS, event_rules, subscribe

QUEUE, OTHER = (f"arn:aws:sqs:eu-west-1:123456789012:{name}" for name in ("pixmill", "other"))
DELETE = "s3:LifecycleExpiration:Delete"


def queues(*rules):
    return {"QueueConfigurations": [{"QueueArn": arn, "Events": events} for arn, events in rules]}


@pytest.mark.parametrize(
    ("arn", "before", "after", "lacks"),
    [
        ("arn:minio:sqs::PIXMILL:redis", [], [EVENTS], False),
        (QUEUE, [], [[*EVENTS, EXPIRATIONS]], False),
        ("arn:aws-us-gov:sqs:us-gov-west-1:123456789012:q", [], [[*EVENTS, EXPIRATIONS]], False),
        (QUEUE, [(QUEUE, EVENTS)], [[*EVENTS, EXPIRATIONS]], False),
        (QUEUE, [(QUEUE, [*EVENTS, DELETE])], [[*EVENTS, EXPIRATIONS]], False),
        (QUEUE, [(QUEUE, [EXPIRATIONS])], [[EXPIRATIONS], EVENTS], False),
        # S3 refuses two rules for one event.
        (QUEUE, [(OTHER, [DELETE])], [[DELETE], EVENTS], True),
    ],
)
def test_only_a_queue_on_aws_is_subscribed_to_lifecycle_deletions(arn, before, after, lacks):
    configuration = copy.deepcopy(queues(*before))
    assert subscribe(configuration, arn) is True
    assert subscribe(configuration, arn) is False
    assert [rule["Events"] for rule in configuration["QueueConfigurations"]] == after
    assert event_rules(configuration)[-1].lacks_expirations is lacks
