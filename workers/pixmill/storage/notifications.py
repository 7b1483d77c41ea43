"""A bucket's notification configuration: what its rules report, and adding ours to them."""

import re
from collections.abc import Iterator
from typing import Any

from pixmill.storage.objects import EventRule

EVENTS = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]
# AWS reports a lifecycle rule's deletions only under this name, which MinIO rejects.
EXPIRATIONS = "s3:LifecycleExpiration:*"
_EACH_EXPIRATION = {"s3:LifecycleExpiration:Delete", "s3:LifecycleExpiration:DeleteMarkerCreated"}


def event_rules(configuration: Any) -> list[EventRule]:
    rules = [
        EventRule(
            target=target,
            is_whole=set(EVENTS) <= set(rule["Events"]) and not _is_filtered(rule),
            lacks_expirations=_is_on_aws(target) and not _gets_expirations(configuration, target),
        )
        for target, rule in _rules(configuration)
    ]
    bridge = EventRule(target="EventBridge", is_whole=True, lacks_expirations=False)
    return [*rules, bridge] if "EventBridgeConfiguration" in configuration else rules


def subscribe(configuration: Any, arn: str) -> bool:
    """Add the queue's rule to `configuration`, or complete it. Returns whether that changed it."""
    queues = configuration.setdefault("QueueConfigurations", [])
    found = [one for one in queues if one["QueueArn"] == arn and set(EVENTS) <= set(one["Events"])]
    ours = found[0] if found else {"Id": "pixmill", "QueueArn": arn, "Events": [*EVENTS]}
    if not found:
        queues.append(ours)
    # S3 would refuse the whole configuration if two rules asked for the same event.
    is_taken = any(_expirations(rule) for _, rule in _rules(configuration) if rule is not ours)
    if not _is_on_aws(arn) or is_taken or _gets_expirations(configuration, arn):
        return not found
    ours["Events"] = [*(one for one in ours["Events"] if one not in _EACH_EXPIRATION), EXPIRATIONS]
    return True


def _rules(configuration: Any) -> Iterator[tuple[str, Any]]:
    for kind in ("Queue", "Topic", "LambdaFunction"):
        for rule in configuration.get(f"{kind}Configurations", []):
            yield rule[f"{kind}Arn"], rule


def _is_on_aws(arn: str) -> bool:
    """Ceph's targets start with `arn:aws:` too, but name no account by its number."""
    return bool(re.match(r"arn:aws[a-z-]*:\w+:[\w-]*:\d+:", arn))


def _expirations(rule: Any) -> set[str]:
    events = set(rule["Events"])
    return _EACH_EXPIRATION if EXPIRATIONS in events else _EACH_EXPIRATION & events


def _gets_expirations(configuration: Any, arn: str) -> bool:
    its_rules = (rule for target, rule in _rules(configuration) if target == arn)
    return {name for rule in its_rules for name in _expirations(rule)} == _EACH_EXPIRATION


def _is_filtered(rule: Any) -> bool:
    filters = rule.get("Filter", {}).get("Key", {}).get("FilterRules", [])
    return any(one.get("Value") for one in filters)
