"""What a worker's processes measure. Each writes to files that its worker adds up and serves."""

from prometheus_client import Counter, Histogram, Summary

from pixmill.stages import Stage

STEPS = ("check", "fetch", "decode", "infer", "write")

STEP_SECONDS = Histogram(
    "pixmill_step_seconds",
    "Seconds in one step for one image; for `infer`, in one call of the network.",
    ["stage", "step"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
BATCH_SIZE = Histogram(
    "pixmill_batch_size",
    "Images in a batch.",
    ["stage"],
    buckets=[2**power for power in range(12)],
)
BATCH_FILL = Summary(
    "pixmill_batch_fill_ratio", "A batch's images, over the most it could have taken.", ["stage"]
)
UPLOAD_TO_RECORD = Histogram(
    "pixmill_upload_to_record_seconds",
    "Seconds from a new upload until a stage's result is in its record.",
    ["stage"],
    buckets=(0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 24 * 3600),
)
READ_BYTES = Counter("pixmill_read_bytes", "Bytes read from the image bucket.", ["stage"])
STORAGE_ERRORS = Counter(
    "pixmill_storage_errors", "Images postponed because storage failed.", ["stage"]
)


class _Steps(dict[str, Histogram]):
    def __init__(self, stage: Stage) -> None:
        super().__init__({step: STEP_SECONDS.labels(stage, step) for step in STEPS})
        self._stage = stage

    def __missing__(self, step: str) -> Histogram:
        return self.setdefault(step, STEP_SECONDS.labels(self._stage, step))


class StageMetrics:
    """One stage's series. They exist from the start, or `rate` would miss their first increase."""

    def __init__(self, stage: Stage) -> None:
        self.steps = _Steps(stage)
        self.batch_size = BATCH_SIZE.labels(stage)
        self.batch_fill = BATCH_FILL.labels(stage)
        self.upload_to_record = UPLOAD_TO_RECORD.labels(stage)
        self.read_bytes = READ_BYTES.labels(stage)
        self.storage_errors = STORAGE_ERRORS.labels(stage)
