"""Image decoding and the networks. Nothing here knows of Celery, Redis or S3."""

import os

# Pixmill sends nothing home. Both libraries read these once, when they are first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
