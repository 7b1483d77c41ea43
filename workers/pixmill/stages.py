"""The stages that an image passes through, in order, and the Celery queues that serve them."""

from enum import StrEnum


class Stage(StrEnum):
    ANALYZE = "analyze"
    CAPTION = "caption"


class Queue(StrEnum):
    """One queue for each stage, and one that takes their results to the search index."""

    ANALYZE = "analyze"
    CAPTION = "caption"
    INDEX = "index"
