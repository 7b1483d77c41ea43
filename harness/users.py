"""Users of the test's own MinIO, with fewer rights than its root, or with temporary keys."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from unittest import mock

from minio import MinioAdmin
from minio.credentials import StaticProvider

EVERYTHING = {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}


def user_with(servers, statements):
    """Returns the settings that make a process this user."""
    admin, user, secret = _admin(servers), uuid.uuid4().hex[:16], uuid.uuid4().hex
    admin.user_add(user, secret)
    admin.policy_add(user, policy={"Version": "2012-10-17", "Statement": statements})
    admin.policy_set(user, user=user)
    return {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": secret}


def user_without(servers, action, resource):
    return user_with(
        servers,
        [
            EVERYTHING,
            {"Effect": "Deny", "Action": [action], "Resource": [f"arn:aws:s3:::{resource}"]},
        ],
    )


class Role:
    """Temporary keys from MinIO's STS, which boto3 gets from a `credential_process`."""

    def __init__(self, fleet):
        self._fleet = fleet
        self._file = fleet.folder / "keys.json"
        self._user = None
        config = fleet.folder / "aws-config"
        config.write_text(f"[default]\ncredential_process = cat '{self._file}'\n")
        self.settings = {
            "AWS_CONFIG_FILE": config,
            "AWS_ACCESS_KEY_ID": "",
            "AWS_SECRET_ACCESS_KEY": "",
        }
        self.rotate()

    def rotate(self):
        """Issue new keys. The old ones end now, with their user, as STS's last 15 minutes."""
        servers = self._fleet.servers
        user = user_with(servers, [EVERYTHING])
        with mock.patch.dict(self._fleet.variables, user):
            sts = self._fleet.client("sts", f"http://{servers.stack.address('minio')}")
        reply = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")
        # So soon that boto3 asks again before each request.
        ends = datetime.now(UTC) + timedelta(minutes=5)
        keys = reply["Credentials"] | {"Version": 1, "Expiration": ends.isoformat()}
        self._file.write_text(json.dumps(keys))
        if self._user:
            _admin(servers).user_remove(self._user)
        self._user = user["AWS_ACCESS_KEY_ID"]


def _admin(servers):
    stack = servers.stack
    return MinioAdmin(
        endpoint=stack.address("minio"),
        credentials=StaticProvider(stack.access_key, stack.secret_key),
        secure=False,
    )
