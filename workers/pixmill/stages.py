"""The stages that an image passes through, in order. Each has a Celery queue of its own."""

from enum import StrEnum


class Stage(StrEnum):
    ANALYZE = "analyze"
    CAPTION = "caption"
