"""Users of the test's own MinIO, with fewer rights than its root."""

import uuid

from minio import MinioAdmin
from minio.credentials import StaticProvider


def user_with(servers, statements):
    """Returns the settings that make a process this user."""
    stack, user, secret = servers.stack, uuid.uuid4().hex[:16], uuid.uuid4().hex
    admin = MinioAdmin(
        endpoint=stack.address("minio"),
        credentials=StaticProvider(stack.access_key, stack.secret_key),
        secure=False,
    )
    admin.user_add(user, secret)
    admin.policy_add(user, policy={"Version": "2012-10-17", "Statement": statements})
    admin.policy_set(user, user=user)
    return {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": secret}


def user_without(servers, action, resource):
    return user_with(
        servers,
        [
            {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]},
            {"Effect": "Deny", "Action": [action], "Resource": [f"arn:aws:s3:::{resource}"]},
        ],
    )
