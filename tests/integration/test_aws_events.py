"""The routes of docs/aws.md from a bucket to its queue. moto stands in for AWS's services."""

import json
import sys

import pytest

from harness.rig import ROOT, Running, eventually
from pixmill.dispatcher.events import parse_events
from pixmill.dispatcher.inboxes import SqsInbox
from pixmill.doctor.events import check_wiring
from pixmill.local.home import Stack
from pixmill.local.servers import answers
from pixmill.storage.notifications import EVENTS, EXPIRATIONS

SHIPPED = ROOT / "deploy/aws"


@pytest.fixture(scope="module")
def moto(module_fleet):
    address = Stack().with_free_ports().address("minio")
    host, port = address.split(":")
    command = [sys.executable, "-m", "moto.server", "-H", host, "-p", port]
    log = module_fleet.folder / "moto.log"
    module_fleet.processes.append(Running(command, module_fleet.variables, log))
    eventually(lambda: answers(address, "/moto-api/"))
    return f"http://{address}"


@pytest.fixture
def aws(servers, new_fleet, moto, monkeypatch):
    """A fleet with its buckets and a queue on moto."""
    with new_fleet(servers, events=False, AWS_ENDPOINT_URL=moto) as fleet:
        url = fleet.client("sqs").create_queue(QueueName=fleet.images)["QueueUrl"]
        fleet.set(sqs_url=url)
        for name, value in fleet.variables.items():
            monkeypatch.setenv(name, value)
        fleet.inbox = SqsInbox(url)
        yield fleet


def configure(fleet, **rules):
    fleet.s3.put_bucket_notification_configuration(
        Bucket=fleet.images, NotificationConfiguration=rules
    )


def warnings(fleet):
    app = fleet.app
    found = check_wiring(app.images, app.ledger, app.redis, fleet.variables["PIXMILL_SQS_URL"])
    return [f"{one.message} {one.remedy}" for one in found if one.level != "ok"]


def assert_an_upload_arrives(fleet):
    def changes():
        with fleet.inbox.receive() as messages:
            return [event.change for message in messages for event in parse_events(message)]

    fleet.put("a.jpg", b"x")
    assert [one.key for one in eventually(changes)] == ["a.jpg"]


@pytest.mark.parametrize(
    ("name", "service", "source"),
    [
        ("queue-policy.json", "s3", "arn:aws:s3:::IMAGE_BUCKET"),
        ("queue-policy-sns.json", "sns", "SOURCE_ARN"),
        ("queue-policy-eventbridge.json", "events", "SOURCE_ARN"),
    ],
)
def test_each_route_has_a_policy_that_admits_only_its_one_sender(name, service, source):
    (statement,) = json.loads((SHIPPED / name).read_text())["Statement"]
    assert statement["Principal"] == {"Service": f"{service}.amazonaws.com"}
    assert (statement["Action"], statement["Resource"]) == ("sqs:SendMessage", "QUEUE_ARN")
    assert statement["Condition"]["ArnEquals"] == {"aws:SourceArn": source}
    assert f"deploy/aws/{name}" in (ROOT / "docs/aws.md").read_text()


@pytest.mark.full
def test_doctor_misses_lifecycle_deletions_in_an_earlier_rule_and_connect_adds_them(aws):
    earlier = {"Id": "pixmill", "QueueArn": aws.inbox.arn(), "Events": EVENTS}
    configure(aws, QueueConfigurations=[earlier])
    (warning,) = warnings(aws)
    assert EXPIRATIONS in warning

    assert aws.json("connect")["added"] is True

    rules = aws.s3.get_bucket_notification_configuration(Bucket=aws.images)
    assert rules["QueueConfigurations"] == [earlier | {"Events": [*EVENTS, EXPIRATIONS]}]
    assert warnings(aws) == []
    assert_an_upload_arrives(aws)


@pytest.mark.full
def test_events_arrive_through_sns(aws):
    sns = aws.client("sns")
    topic = sns.create_topic(Name=aws.images)["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=aws.inbox.arn())
    configure(aws, TopicConfigurations=[{"TopicArn": topic, "Events": EVENTS}])
    (warning,) = warnings(aws)
    assert topic in warning
    assert_an_upload_arrives(aws)


@pytest.mark.full
def test_events_arrive_through_eventbridge_by_the_shipped_pattern(aws):
    bridge = aws.client("events")
    pattern = (SHIPPED / "event-pattern.json").read_text().replace("IMAGE_BUCKET", aws.images)
    bridge.put_rule(Name="pixmill", EventPattern=pattern)
    bridge.put_targets(Rule="pixmill", Targets=[{"Id": "pixmill", "Arn": aws.inbox.arn()}])
    configure(aws, EventBridgeConfiguration={})
    assert_an_upload_arrives(aws)
